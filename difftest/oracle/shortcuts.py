"""Helpers for the rules that say where an optimizer may legally change what a node reads.

The rules themselves are in the runtimes' folders under `adapters/`. A shortcut is legal only where it is no less exact
than the model as written, or where the runtime documents it. One that upstream has fixed is a bug. Each rule says which
holds, with its source.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np

from difftest.graph import Array, Graph, Node, Tensor
from difftest.ops import operators_where
from difftest.oracle.deviation import Shortcut

Optimizer = Callable[[Graph], Iterable[Shortcut]]


CLAMPS = tuple(operators_where(lambda op: op.clamps))
CONVERSIONS = tuple(operators_where(lambda op: op.converts))
PICKS_VALUES = ("dequantize", "max_pool_2d", *operators_where(lambda op: op.moves_values))
"""The operators across which an optimizer can move a dequantize."""


def rounded_edges(graph: Graph) -> Iterator[tuple[Node, Tensor, Node]]:
    """Yield (writer, tensor, reader) for each quantized tensor between two nodes."""
    for name, writer in graph.producers.items():
        if graph.tensors[name].quantization:
            for reader in graph.consumers[name]:
                yield writer, graph.tensors[name], reader


def _passes(graph: Graph, node: Node, through: Collection[str]) -> bool:
    """Whether a conversion can move across the node: `through` has its operator or name, or it only picks floats."""
    return node.op in through or node.name in through or (node.op in PICKS_VALUES and graph.tensors[node.name].is_float)


def later_forms(graph: Graph, reader: Node, through: Collection[str]) -> Iterator[Tensor]:
    """The quantized tensors that the reader's input becomes, by operators that leave its values as they are."""
    if _passes(graph, reader, through):
        yield from (tensor for tensor in graph.outputs_of(reader) if tensor.quantization)
        for following in graph.consumers[reader.name]:
            yield from later_forms(graph, following, through)


def earlier_forms(graph: Graph, name: str, through: Collection[str]) -> Iterator[Tensor]:
    """The quantized tensors that this one was made from, by operators that leave its values as they are."""
    while (writer := graph.producers.get(name)) and _passes(graph, writer, through):
        name = writer.inputs[0]
        if graph.tensors[name].quantization:
            yield graph.tensors[name]


def quantized_source(graph: Graph, node: Node) -> Tensor | None:
    """The node's first input if that is quantized, or else the tensor that it was dequantized from."""
    x = graph.inputs_of(node)[0]
    return x if x.quantization else next(earlier_forms(graph, x.name, PICKS_VALUES), None)


def steps_differ_widely(forms: Iterable[Tensor]) -> bool:
    """Whether rounding to the coarsest of these grids can move a value by more than a step of the finest."""
    steps = np.concatenate([np.ravel(form.step) for form in forms])
    return bool(steps.max() / 2 > steps.min())


def limited(optimizer: Optimizer) -> Optimizer:
    """Return the same shortcuts, but legal only where they hardly change what the model computes."""
    return lambda graph: (replace(shortcut, limited=True) for shortcut in optimizer(graph))


def real_range(tensor: Tensor) -> Array:
    """The lowest and the highest real value that the tensor can store."""
    lowest, highest = tensor.type.range
    return np.array(
        [np.min((lowest - tensor.zero_point) * tensor.scale), np.max((highest - tensor.zero_point) * tensor.scale)]
    )
