"""Grows a graph node by node, computing its values on the way so that each output can be calibrated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from difftest.formats.tflite.rules import KEEPS_PARAMETERS, fixed_parameters, has_kernel
from difftest.generators import numbers
from difftest.generators.choices import Choices
from difftest.graph import INTEGER_RANGE, Array, Case, Graph, Node, Quantization, Shape, Spelling, Tensor
from difftest.ops import OPERATORS, activate

MAX_ELEMENTS = 4096
"""No operator is made to grow a tensor past this."""

CHANNELS = (1, 2, 3, 4, 5, 7, 8, 8, 9, 12, 15, 16, 16, 17, 24, 32, 33)
"""Small counts, and those around the widths of vector registers."""

_OFTEN_KEEP_PARAMETERS = ("relu", "relu6", "clip", "prelu", "leaky_relu", "abs", "quantize", "add", "mean", "sum")


class Builder:
    """A `portable` graph obeys TFLite's quantization rules. Any other uses the freedom that ONNX gives."""

    def __init__(self, choose: Choices, portable: bool, dtypes: Sequence[str]) -> None:
        self.choose, self.portable = choose, portable
        self.rng = np.random.default_rng(choose.seed())
        self.dtype = choose.pick(dtypes)
        if portable and self.dtype == "uint16":
            self.dtype = "int16"
        self.channels_first = choose.chance(0.5)
        self.variables: list[Tensor] = []
        self.nodes: list[Node] = []
        self._tensors: dict[str, Tensor] = {}
        self._inputs: dict[str, Array] = {}
        self._real: dict[str, Array] = {}

    def _name(self, prefix: str) -> str:
        return f"{prefix}{len(self._tensors)}"

    def _parameters(self, dtype: str) -> Quantization | None:
        return None if dtype == "float32" else self._allowed(numbers.input_parameters(self.rng, dtype), dtype)

    def _allowed(self, quantization: Quantization, dtype: str) -> Quantization:
        """TFLite's int16 is symmetric, so its range grows to hold the same values."""
        if not (self.portable and dtype == "int16"):
            return quantization
        return Quantization.per_tensor(quantization.scale[0] * (1 + abs(quantization.zero_point[0]) / 32768), 0)

    def _declare(self, tensor: Tensor, stored: Array) -> Tensor:
        self._tensors[tensor.name], self._real[tensor.name] = tensor, tensor.real(stored)
        if tensor.data is None and (tensor.quantization or tensor.is_float):
            self.variables.append(tensor)
        return tensor

    def input(self, shape: Shape, dtype: str, quantization: Quantization | None = None) -> Tensor:
        return self._input(Tensor(self._name("x"), dtype, shape, quantization or self._parameters(dtype)), np.asarray)

    def _input(self, tensor: Tensor, adjusted: Callable[[Array], Array]) -> Tensor:
        self._inputs[tensor.name] = adjusted(numbers.samples(self.rng, tensor))
        return self._declare(tensor, self._inputs[tensor.name])

    def positive(self, x: Tensor, fresh: bool = False) -> Tensor:
        """`x` if it stays well above zero and no `fresh` one is wanted, else a new input like it that does."""
        if not fresh and self.span(x)[0] > (1e-2 if x.is_float else 3 * np.max(x.step)):
            return x
        if x.is_float:
            return self._input(Tensor(self._name("x"), x.dtype, x.shape), lambda real: np.abs(real) + 0.01)
        quantization = numbers.input_parameters(self.rng, x.dtype)
        lowest = 0 if x.dtype == "int16" else INTEGER_RANGE[x.dtype][0]
        tensor = Tensor(self._name("x"), x.dtype, x.shape, replace(quantization, zero_point=(lowest,)))
        return self._input(tensor, lambda stored: np.maximum(stored, lowest + 1))

    def plain(self, shape: Shape, dtype: str) -> Tensor:
        """An input of integers with no scale."""
        return self._input(Tensor(self._name("x"), dtype, shape), np.asarray)

    def span(self, x: Tensor) -> tuple[float, float]:
        return float(self._real[x.name].min()), float(self._real[x.name].max())

    def condition(self, shape: Shape) -> Tensor:
        if self.choose.chance(0.5):
            return self.constant("c", np.asarray(self.rng.random(shape) < 0.5), None)
        return self._input(Tensor(self._name("x"), "bool", shape), lambda _: self.rng.random(_.shape) < 0.5)

    def constant(self, prefix: str, data: Array, quantization: Quantization | None) -> Tensor:
        return self._declare(Tensor(self._name(prefix), str(data.dtype), data.shape, quantization, data), data[None])

    def operand(self, shape: Shape, dtype: str, quantization: Quantization | None = None) -> Tensor:
        """A new input or constant."""
        if self.choose.chance(0.5):
            return self.input(shape, dtype, quantization)
        like = Tensor("", dtype, shape, quantization or self._parameters(dtype))
        return self.constant("c", numbers.samples(self.rng, like)[0, ...], like.quantization)

    def allows(self, op: str, dtype: str) -> bool:
        return not self.portable or has_kernel(op, dtype)

    def activation(self) -> str:
        return self.choose.pick(("none", "none", "none", "none", "relu", "relu", "relu6", "relu_n1_to_1"))

    def layout(self) -> dict[str, Any]:
        """Nearly always the graph's."""
        return {"channels_first": self.channels_first != self.choose.chance(0.04)}

    def add(
        self, op: str, inputs: Sequence[Tensor], spellings: Sequence[str] = (), dtype: str | None = None, **attrs: Any
    ) -> None:
        """Append a node, whose outputs have the first input's type unless `dtype` says otherwise."""
        operator = OPERATORS[op]
        attrs = {**operator.defaults, **attrs}
        results = operator.meaning(attrs, *(self._real[tensor.name] for tensor in inputs))
        names = tuple(f"t{len(self._tensors) + i}" for i in range(len(results)))
        node = Node(
            op,
            tuple(tensor.name for tensor in inputs),
            names,
            attrs,
            thinned(self.choose, self.choose.flags(spellings)),
        )
        for name, exact in zip(names, results):
            real = activate(node, exact)
            tensor = Tensor(name, dtype or inputs[0].dtype, real.shape[1:])
            if not tensor.is_float and op != "arg_max":
                # A fused activation only shows when the output's range reaches past its limits.
                seen = exact if real is not exact and self.choose.chance(0.6) else real
                tensor = replace(tensor, quantization=self._output_parameters(op, inputs[0], tensor.dtype, seen))
            self._declare(tensor, tensor.store(real))
        self.nodes.append(node)

    def _output_parameters(self, op: str, x: Tensor, dtype: str, real: Array) -> Quantization | None:
        if op in KEEPS_PARAMETERS and (self.portable or self.choose.chance(0.5)):
            return x.quantization
        if (fixed := fixed_parameters(op, dtype)) and (self.portable or self.choose.chance(0.3)):
            return fixed
        if op in _OFTEN_KEEP_PARAMETERS and dtype == x.dtype and self.choose.chance(0.2):
            return x.quantization
        return self._allowed(numbers.calibrated(self.rng, real, dtype), dtype)

    def case(self, spelling: Spelling) -> Case:
        """The outputs are all that nothing reads, and now and then a tensor that something does."""
        read = {name for node in self.nodes for name in node.inputs}
        written = [name for node in self.nodes for name in node.outputs]
        also = self.choose.pick(written) if self.choose.chance(0.15) else None
        outputs = tuple(name for name in written if name not in read or name == also)
        return Case.fed(Graph(self._tensors, (), (), outputs, spelling).window(self.nodes), self._inputs)

    def image_shape(self) -> Shape:
        choose = self.choose
        batch, height, width = choose.pick((1, 1, 1, 1, 1, 1, 2, 3)), choose.integer(1, 8), choose.integer(1, 8)
        channels = self.channels(batch * height * width * 2)
        return (batch, channels, height, width) if self.channels_first else (batch, height, width, channels)

    def any_shape(self) -> Shape:
        rank = self.choose.pick((4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 1, 2, 2, 3, 3, 5))
        if rank == 4:
            return self.image_shape()
        leading = tuple(self.choose.integer(1, 4) for _ in range(rank - 1))
        return (*leading, self.channels(prod(leading) * 2))

    def channels(self, positions: int) -> int:
        """A channel count for a tensor with that many other positions."""
        return max(1, min(self.choose.pick(CHANNELS), MAX_ELEMENTS // positions))


@dataclass(frozen=True)
class Strategy:
    """`grow(builder, op, x)` appends one node that reads `x`, any tensor that `accepts` admits."""

    grow: Callable[[Builder, str, Tensor], None]
    accepts: Callable[[Tensor], bool] = lambda x: True
    weight: int = 1


def is_image(x: Tensor) -> bool:
    return len(x.shape) == 4


def may_grow(x: Tensor) -> bool:
    return prod(x.shape) <= MAX_ELEMENTS // 4


def thinned(choose: Choices, flags: frozenset[str]) -> frozenset[str]:
    """Spellings that only some runtimes read are drawn less often."""
    return flags if flags.isdisjoint(_NARROW) or choose.chance(0.2) else flags - _NARROW


_NARROW = frozenset({"qlinear", "integer", "contrib"})
