"""Builds a graph from the nodes that a reader finds. A node whose meaning is not certain becomes opaque."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from difftest.graph import OPAQUE, OTHER, Array, Graph, Node, Spelling, Tensor
from difftest.graph.validity import Problem, tensor_faults
from difftest.ops import OPERATORS
from difftest.ops.cost import MAX_ELEMENTS, excess_of_node
from difftest.ops.evaluate import exact
from difftest.ops.operator import Invalid, require
from difftest.ops.validate import node_faults
from difftest.results.errors import UsageError

QUANTIZED_NAME = re.compile(r"(?i:quant|integer|nbits|bnb|int[48]|f(loat|p)[48]|fakeconvert)|^Q[A-Z]")
"""Matches the names of operators such as DynamicQuantizeLSTM, MatMulNBits, GemmFloat8 and QAttention."""


class Assembler:
    """Collects a model's tensors, nodes and problems while its file is read, and folds nodes on constants.

    `given` holds the user's values for inputs, and `parameters` those of them that were read as constants.
    """

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.nodes: list[Node] = []
        self.problems: list[Problem] = []
        self.given: dict[str, Array] = {}
        self.parameters: dict[str, Array] = {}
        self._elements = 0  # of all computed tensors
        self._has_read_a_parameter = False  # in the node that is being read
        self._widened: set[str] = set()  # integer constants that were computed from quantized ones
        self._types_in_file: dict[str, str] = {}

    @property
    def has_quantized_constants(self) -> bool:
        """Whether any constant is quantized, including those that folding has left unused."""
        return any(tensor.data is not None and tensor.may_be_quantized for tensor in self.tensors.values())

    def parameter(self, tensor: Tensor) -> Array | None:
        """The values of an operand such as a scale or a shape, or None if they are not known.

        They are a constant's own, or those that the user gave for an input.
        """
        if tensor.data is None and tensor.name in self.given and np.can_cast(self.given[tensor.name].dtype, "float64"):
            self.parameters[tensor.name] = self.given[tensor.name].astype(tensor.storage)
            self._has_read_a_parameter = True
            return self.parameters[tensor.name]
        return tensor.data

    def declare(self, tensor: Tensor) -> Tensor:
        """Register a tensor, or replace the one of its name. Raises UsageError if the model grows too large."""
        if tensor.name not in self.tensors and tensor.data is None:
            self._elements += prod(tensor.shape)
        if max(self._elements, prod(tensor.shape)) > MAX_ELEMENTS:
            raise UsageError(f"is too large: with {tensor.name!r} its tensors pass {MAX_ELEMENTS:,} elements")
        self.tensors[tensor.name] = tensor
        return tensor

    def declare_folded(self, constant: Tensor, operands: Iterable[Tensor]) -> None:
        """Declare a constant that was computed from the values of `operands`, and mark it if they were quantized.

        An integer may be a shape or an index, so it is not marked. The floats that are computed from it are.
        """
        from_quantized = any(x.may_be_quantized or x.name in self._widened for x in operands)
        if from_quantized and not constant.is_float:
            self._widened.add(constant.name)
        self.declare(replace(constant, from_quantized=from_quantized and constant.is_float))

    def declare_stand_in(self, tensor: Tensor, type_in_file: str) -> None:
        """Declare a tensor that has the same real values as the file's, but perhaps another type."""
        self._types_in_file[self.declare(tensor).name] = type_in_file

    def type_in_file(self, tensor: Tensor) -> str:
        """The type that the file gives a tensor, which differs from `dtype` only for a stand-in."""
        return self._types_in_file.get(tensor.name, tensor.dtype)

    def fresh(self, stem: str) -> str:
        """A name for a tensor that the file does not have."""
        return f"{stem}#{len(self.tensors)}"

    def add(
        self, op: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], spelling: Iterable[str] = (), **attrs: Any
    ) -> Tensor:
        """Add a node, and return its first output. Raises Invalid if its operands and attributes do not fit together.

        The outputs' shapes are derived here. A node on constants alone is computed at once, and is not kept.
        """
        operator = OPERATORS[op]
        node = Node(op, _names(inputs), _names(outputs), {**operator.defaults, **attrs}, frozenset(spelling))
        for fault in node_faults(node, inputs, outputs, shaped=False):
            raise Invalid(fault)
        shapes = operator.shapes(node.attrs, *(tensor.shape for tensor in inputs))
        require(len(shapes) == len(outputs), "has another number of outputs")
        outputs = [
            self.declare(replace(y, shape=shape, data=None, from_quantized=False)) for y, shape in zip(outputs, shapes)
        ]
        if excess := excess_of_node(node, inputs, outputs[0]):
            raise UsageError(f"is too large: {excess}")
        if any(x.data is None for x in inputs):
            self.tensors.update((x.name, x) for x in inputs if x.name not in self.tensors)
            self.nodes.append(node)
        else:
            # An embedding looks its input up in a constant. That must stay a node, and so must all that follows it.
            require(operator.converts or not self._has_read_a_parameter, "an input picks from a constant")
            self._fold(node, inputs, outputs)
        return self.tensors[node.name]

    def _fold(self, node: Node, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Compute a node on constants, and declare its outputs as constants.

        A quantized constant stays quantized for as long as it is only dequantized or transposed.
        """
        x = inputs[0]
        if x.quantization and outputs[0].is_float and node.op in ("dequantize", "transpose"):
            permutation = node.attrs.get("permutation", tuple(range(len(x.shape))))
            self.declare_stand_in(x.transposed(node.name, permutation), outputs[0].dtype)
            return
        require(not any(fault for t in (*inputs, *outputs) for fault in tensor_faults(t)), "has a faulty tensor")
        if node.op == "quantize" and x.dtype in ("float16", "float32"):
            self.declare(replace(outputs[0], data=_quantized(x, outputs[0])))
            return
        for y, real in zip(outputs, exact(node, inputs, [x.real_data for x in inputs], outputs)):
            self.declare_folded(replace(y, data=y.store(real)[0, ...]), inputs)

    def opaque(
        self,
        label: str,
        inputs: Sequence[str],
        outputs: Sequence[Tensor],
        constants: Iterable[Tensor] = (),
        quantized: bool = False,
        dynamic: bool = False,
    ) -> None:
        """Add a node whose meaning is not known. Only its computed inputs are listed: the file itself holds the rest.

        `constants` are those that it reads, besides any declared ones among the `inputs`. The caller may know it to be
        `quantized` by other signs, and its outputs' shapes to be `dynamic`.
        """
        if not outputs:
            return
        operands = [self.tensors[name] for name in inputs if name in self.tensors]
        constants = [*constants, *(tensor for tensor in operands if tensor.data is not None)]
        matrices = [t for t in constants if len(t.shape) > 1 and (t.is_float or t.may_be_quantized)]
        facts = {
            "quantized": quantized or QUANTIZED_NAME.search(label) or any(t.may_be_quantized for t in constants),
            "weights": any(prod(t.shape) > max(t.shape) or t.may_be_quantized for t in matrices),
            "dynamic": dynamic,
        }
        attrs = {"name": label, **{fact: True for fact, holds in facts.items() if holds}}
        computed = _names(tensor for tensor in operands if tensor.data is None)
        node = Node(OPAQUE, computed, _names([self.declare(y) for y in outputs]), attrs)
        self.nodes.append(node)
        if not facts["quantized"]:
            return
        for tensor in constants:
            if tensor.is_float and tensor.data is not None and np.isnan(tensor.data).any():
                self.problems.append(Problem("holds NaN, in a quantized operator", tensor.name, node.name, label))

    def translated(self, translate: Callable[[], object], label: str, name: str) -> bool:
        """Run the reader of one node, and return whether it succeeded.

        If it fails, its nodes are taken back and a warning says why. The caller then adds the node as opaque.
        """
        count = len(self.nodes)
        try:
            translate()
        except (Invalid, ArithmeticError, LookupError, TypeError, ValueError, AttributeError) as reason:
            del self.nodes[count:]
            cause = str(reason) if isinstance(reason, Invalid) else "its operands or attributes are unusual"
            self.problems.append(Problem(f"is not judged: {cause}", None, name, label, "warning"))
            return False
        finally:
            self._has_read_a_parameter = False
        return True

    def graph(self, inputs: Sequence[str], outputs: Sequence[str], spelling: Spelling | None = None) -> Graph:
        """Finish the graph, leaving out the tensors that nothing uses."""
        for name in outputs:
            if name in self.tensors:
                self._restore_type(self.tensors[name])
        used = {*inputs, *outputs, *(name for node in self.nodes for name in node.inputs + node.outputs)}
        tensors = {name: tensor for name, tensor in self.tensors.items() if name in used}
        return Graph(tensors, tuple(self.nodes), tuple(inputs), tuple(outputs), spelling or Spelling())

    def _restore_type(self, output: Tensor) -> None:
        """Give a constant output the type that a runtime returns. Nodes go on reading its stand-in, by a new name."""
        dtype = self.type_in_file(output)
        if output.data is None or dtype == output.dtype:
            return
        stand_in = self.declare(replace(output, name=self.fresh(output.name)))
        self.nodes = [
            replace(node, inputs=tuple(stand_in.name if name == output.name else name for name in node.inputs))
            for node in self.nodes
        ]
        restored = Tensor(output.name, dtype, output.shape)
        values = output.data if dtype == OTHER else restored.store(output.real_data)[0, ...]
        self.declare_folded(replace(restored, data=values), [output])


def _quantized(x: Tensor, y: Tensor) -> Array:
    """Quantize a constant as the formats define it: the division is rounded to its float type, and may become a tie."""
    assert x.data is not None
    with np.errstate(all="ignore"):
        steps = np.rint(x.data / np.asarray(y.scale, x.dtype)).astype(np.float64)
    return np.asarray(y.clamp(steps + y.zero_point)).astype(y.storage)


def _names(tensors: Iterable[Tensor]) -> tuple[str, ...]:
    return tuple(tensor.name for tensor in tensors)


def as_bias(tensor: Tensor, name: str, units: int, axis: int) -> Tensor:
    """Reshape a constant to a bias, which is a vector of `units` elements.

    Raises Invalid unless it varies only along `axis`, which is counted from the end.
    """
    padded = (1,) * -axis + tensor.shape
    require(tensor.data is not None and prod(tensor.shape) == padded[axis] == units, "its bias is not one per channel")
    assert tensor.data is not None
    quantization = tensor.quantization
    if quantization and quantization.axis is not None:
        require(len(quantization.scale) in (1, units) and not quantization.block, "its bias has unusual scales")
        quantization = replace(quantization, axis=0 if len(quantization.scale) == units else None)
    return Tensor(name, tensor.dtype, (units,), quantization, tensor.data.reshape(units), tensor.from_quantized)
