"""The rules that hold for every graph, whatever its operators."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from difftest.graph.case import Graph
from difftest.graph.dtype import DTYPES, OTHER
from difftest.graph.tensor import Tensor


@dataclass(frozen=True)
class Problem:
    """Something that is wrong with a graph, and the tensor or node that it concerns."""

    message: str
    tensor: str | None = None
    node: str | None = None
    op: str | None = None
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        places = [f"node {self.node!r} ({self.op})"] if self.node else []
        places += [f"tensor {self.tensor!r}"] if self.tensor else []
        return f"{', '.join(places) or 'graph'}: {self.message}"


INCOMPLETE = Problem("needs at least one input, one node and one output")


def wiring_problems(graph: Graph) -> Iterator[Problem]:
    """Check that every tensor is declared, written once, and written before it is read."""
    if not (graph.inputs and graph.outputs and graph.nodes):
        yield INCOMPLETE
    known = {name for name, tensor in graph.tensors.items() if tensor.data is not None}

    def write(names: tuple[str, ...]) -> Iterator[Problem]:
        for name in names:
            if name not in graph.tensors:
                yield Problem("is not declared", name)
            elif name in known:
                yield Problem("is written twice", name)
            known.add(name)

    yield from write(graph.inputs)
    for node in graph.nodes:
        if not node.outputs:
            yield Problem(f"has a {node.op} with no output")
            continue
        for name in node.inputs:
            if name not in known:
                yield Problem("is read before anything writes it", name, node.name, node.op)
        yield from write(node.outputs)
    for name in graph.outputs:
        if name not in known:
            yield Problem("is an output, but nothing writes it", name)


def tensor_faults(tensor: Tensor) -> Iterator[str]:
    """Check a tensor's type, shape, data and quantization. Each message follows the tensor's name."""
    if tensor.dtype not in DTYPES:
        yield f"has the unknown type {tensor.dtype!r}"
        return
    if any(length < 0 for length in tensor.shape):
        yield f"has the shape {list(tensor.shape)}"
    if (
        tensor.data is not None
        and tensor.dtype != OTHER
        and (tensor.data.shape != tensor.shape or tensor.data.dtype != tensor.storage)
    ):
        yield "holds data of another shape or type than it declares"
    quantization = tensor.quantization
    if quantization is None:
        return
    if not tensor.type.is_integer:
        yield f"is {tensor.dtype}, but has a scale"
        return
    axis = quantization.axis
    if not quantization.scale:
        yield "has no scale"
    elif quantization.block < 0:
        yield "has a negative block size"
    elif axis is not None and not 0 <= axis < len(tensor.shape):
        yield f"is quantized along axis {axis}, but has rank {len(tensor.shape)}"
    else:
        count = math.prod(quantization.grid(tensor.shape))
        if len(quantization.scale) != count or len(quantization.zero_point) != count:
            yield f"has {len(quantization.scale)} scales and {len(quantization.zero_point)} zero points, not {count}"
    if not all(0 < abs(scale) < math.inf for scale in quantization.scale):
        yield "has a scale that is zero or not finite"
    lowest, highest = tensor.type.range
    if not all(lowest <= zero_point <= highest for zero_point in quantization.zero_point):
        yield f"has a zero point outside {tensor.dtype}"
