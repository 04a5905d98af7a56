"""Collects the nodes that a reader finds. Whatever has no sure meaning becomes opaque."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from difftest.formats.model import MAX_ELEMENTS
from difftest.graph import OPAQUE, Graph, Node, Spelling, Tensor
from difftest.graph.validity import Problem, tensor_faults
from difftest.ops import OPERATORS
from difftest.ops.evaluate import exact
from difftest.ops.operator import Invalid, require
from difftest.ops.validate import node_faults
from difftest.results.errors import UsageError


class Assembler:
    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.nodes: list[Node] = []
        self.problems: list[Problem] = []
        self._elements = 0

    def declare(self, tensor: Tensor) -> Tensor:
        if tensor.name not in self.tensors and tensor.data is None:
            self._elements += prod(tensor.shape)
        if max(self._elements, prod(tensor.shape)) > MAX_ELEMENTS:
            raise UsageError(f"is too large: with {tensor.name!r} its tensors pass {MAX_ELEMENTS:,} elements")
        self.tensors[tensor.name] = tensor
        return tensor

    def fresh(self, stem: str) -> str:
        """A name for a tensor that the file does not have."""
        return f"{stem}#{len(self.tensors)}"

    def add(
        self, op: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], spelling: Iterable[str] = (), **attrs: Any
    ) -> Tensor:
        """Derives the outputs' shapes, or raises Invalid. A node on constants alone is computed at once."""
        operator = OPERATORS[op]
        node = Node(op, _names(inputs), _names(outputs), {**operator.defaults, **attrs}, frozenset(spelling))
        for fault in node_faults(node, inputs, outputs, shaped=False):
            raise Invalid(fault)
        shapes = operator.shapes(node.attrs, *(tensor.shape for tensor in inputs))
        require(len(shapes) == len(outputs), "has another number of outputs")
        outputs = [self.declare(replace(y, shape=shape, data=None)) for y, shape in zip(outputs, shapes)]
        if any(x.data is None for x in inputs):
            self.tensors.update((x.name, x) for x in inputs if x.name not in self.tensors)
            self.nodes.append(node)
        else:
            self._fold(node, inputs, outputs)
        return self.tensors[node.name]

    def _fold(self, node: Node, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """A quantized constant stays quantized for as long as it is only dequantized or transposed."""
        x = inputs[0]
        if x.quantization and outputs[0].is_float and node.op in ("dequantize", "transpose"):
            self.declare(x.transposed(node.name, node.attrs.get("permutation", tuple(range(len(x.shape))))))
            return
        require(not any(fault for t in (*inputs, *outputs) for fault in tensor_faults(t)), "has a faulty tensor")
        for y, real in zip(outputs, exact(node, inputs, [x.real_data for x in inputs], outputs)):
            self.declare(replace(y, data=y.store(real)[0, ...]))

    def opaque(self, label: str, inputs: Iterable[str], outputs: Sequence[Tensor]) -> None:
        """Only computed inputs are listed: the file itself holds the rest."""
        read = tuple(name for name in inputs if name in self.tensors and self.tensors[name].data is None)
        if outputs:
            self.nodes.append(Node(OPAQUE, read, _names([self.declare(y) for y in outputs]), {"name": label}))

    def translated(self, translate: Callable[[], object], label: str, name: str) -> bool:
        """Run a reader for one node. False, with a warning that says why, if the node must be opaque after all."""
        count = len(self.nodes)
        try:
            translate()
        except (Invalid, ArithmeticError, LookupError, TypeError, ValueError, AttributeError) as reason:
            del self.nodes[count:]
            cause = str(reason) if isinstance(reason, Invalid) else "its operands or attributes are unusual"
            self.problems.append(Problem(f"is not judged: {cause}", None, name, label, "warning"))
            return False
        return True

    def graph(self, inputs: Sequence[str], outputs: Sequence[str], spelling: Spelling | None = None) -> Graph:
        used = {*inputs, *outputs, *(name for node in self.nodes for name in node.inputs + node.outputs)}
        tensors = {name: tensor for name, tensor in self.tensors.items() if name in used}
        return Graph(tensors, tuple(self.nodes), tuple(inputs), tuple(outputs), spelling or Spelling())


def _names(tensors: Iterable[Tensor]) -> tuple[str, ...]:
    return tuple(tensor.name for tensor in tensors)


def as_bias(tensor: Tensor, name: str, units: int, axis: int) -> Tensor:
    """A constant that varies only along `axis`, counted from the end, as a vector of `units`."""
    padded = (1,) * -axis + tensor.shape
    require(tensor.data is not None and prod(tensor.shape) == padded[axis] == units, "its bias is not one per channel")
    assert tensor.data is not None
    quantization = tensor.quantization
    if quantization and quantization.axis is not None:
        require(len(quantization.scale) in (1, units) and not quantization.block, "its bias has unusual scales")
        quantization = replace(quantization, axis=0 if len(quantization.scale) == units else None)
    return Tensor(name, tensor.dtype, (units,), quantization, tensor.data.reshape(units))
