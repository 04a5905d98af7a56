"""Grows a graph node by node, computing its values on the way so that each output can be calibrated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from difftest.formats.tflite.rules import KEEPS_PARAMETERS, fixed_parameters, has_kernel
from difftest.generators import numbers
from difftest.generators.choices import Choices
from difftest.generators.style import Style, spread
from difftest.graph import INTEGER_RANGE, Array, Case, Graph, Node, Quantization, Shape, Spelling, Tensor
from difftest.graph.tensor import FLOATS, SUB_BYTE
from difftest.ops import OPERATORS, activate, evaluate

MAX_ELEMENTS = 4096
"""No operator is made to grow a tensor past this."""

CHANNELS = (1, 2, 3, 4, 5, 7, 8, 8, 9, 12, 15, 16, 16, 17, 24, 32, 33)
"""Small counts, and those around the widths of vector registers."""

_MANY_CHANNELS = (31, 47, 48, 49, 63, 64, 65, 96, 127, 128, 129, 255, 256, 257)

_OFTEN_KEEP_PARAMETERS = ("relu", "relu6", "clip", "prelu", "leaky_relu", "abs", "quantize", "add", "mean", "sum")


class Builder:
    def __init__(self, choose: Choices, style: Style) -> None:
        self.choose, self.style, self.portable = choose, style, style.portable
        self.rng = np.random.default_rng(choose.seed())
        self.channels_first = choose.chance(style.config.channels_first)
        self.variables: list[Tensor] = []
        self.nodes: list[Node] = []
        self._tensors: dict[str, Tensor] = {}
        self._inputs: dict[str, Array] = {}
        self._real: dict[str, Array] = {}

    def adopt(self, case: Case) -> None:
        """Go on from a case that has `numbers.SAMPLES` samples."""
        values, graph = evaluate(case), case.graph
        self._inputs, self.nodes = dict(case.inputs), list(graph.nodes)
        for tensor in sorted(graph.tensors.values(), key=lambda tensor: tensor.name in graph.outputs):
            self._declare(tensor, values[tensor.name] if tensor.data is None else tensor.data[None])

    def _name(self, prefix: str, count: int = 0) -> str:
        name = f"{prefix}{len(self._tensors) + count}"
        while name in self._tensors:
            name += "n"
        return name

    def _declare(self, tensor: Tensor, stored: Array) -> Tensor:
        self._tensors[tensor.name], self._real[tensor.name] = tensor, tensor.real(stored)
        if tensor.data is None and (tensor.quantization or tensor.is_float):
            self.variables.append(tensor)
        return tensor

    def _source(self, prefix: str, shape: Shape, dtype: str, quantization: Quantization | None) -> Tensor:
        """Parameters are taken over only if they suit any shape. NumPy cannot pass a runtime 4 bits."""
        if dtype in SUB_BYTE or (quantization and quantization.axis is not None):
            dtype, quantization = SUB_BYTE.get(dtype, dtype), None
        if quantization is None and dtype not in FLOATS:
            quantization = self._perhaps_spread(self.style.for_input(self.rng, dtype), dtype, shape)
        return Tensor(self._name(prefix), dtype, shape, quantization)

    def _perhaps_spread(self, quantization: Quantization, dtype: str, shape: Shape) -> Quantization:
        if self.style.exotic and not self.portable and shape and self.choose.chance(0.15):
            return spread(self.choose, self.rng, quantization, dtype, shape)
        return quantization

    def input(self, shape: Shape, dtype: str, quantization: Quantization | None = None) -> Tensor:
        return self._input(self._source("x", shape, dtype, quantization), np.asarray)

    def _input(self, tensor: Tensor, adjusted: Callable[[Array], Array]) -> Tensor:
        self._inputs[tensor.name] = adjusted(numbers.samples(self.rng, tensor))
        return self._declare(tensor, self._inputs[tensor.name])

    def positive(self, x: Tensor, fresh: bool = False) -> Tensor:
        """`x` if it stays well above zero and no `fresh` one is wanted, else a new input like it that does."""
        if not fresh and self.span(x)[0] > (1e-2 if x.is_float else 3 * np.max(x.step)):
            return x
        if x.is_float:
            return self._input(Tensor(self._name("x"), x.dtype, x.shape), lambda real: np.abs(real) + 0.01)
        scale = abs(self.style.for_input(self.rng, x.storage).scale[0])
        lowest = 0 if x.dtype == "int16" else INTEGER_RANGE[x.storage][0]
        tensor = Tensor(self._name("x"), x.storage, x.shape, Quantization.per_tensor(scale, lowest))
        return self._input(tensor, lambda stored: np.maximum(stored, lowest + 1))

    def ordinary_parameters(self, x: Tensor) -> Quantization | None:
        """For a new input of the same type, whose values are then neither huge nor tiny."""
        return None if x.is_float else self.style.fitted(numbers.input_parameters(self.rng, x.storage), x.storage)

    def plain(self, shape: Shape, dtype: str) -> Tensor:
        """An input of integers with no scale."""
        return self._input(Tensor(self._name("x"), dtype, shape), np.asarray)

    def span(self, x: Tensor) -> tuple[float, float]:
        return float(self._real[x.name].min()), float(self._real[x.name].max())

    def condition(self, shape: Shape) -> Tensor:
        if self.choose.chance(0.5):
            return self.constant("c", "bool", self.rng.random(shape) < 0.5, None)
        return self._input(Tensor(self._name("x"), "bool", shape), lambda _: self.rng.random(_.shape) < 0.5)

    def constant(self, prefix: str, dtype: str, stored: Any, quantization: Quantization | None) -> Tensor:
        data = np.asarray(stored).astype(SUB_BYTE.get(dtype, dtype))
        return self._declare(Tensor(self._name(prefix), dtype, data.shape, quantization, data), data[None])

    def operand(self, shape: Shape, dtype: str, quantization: Quantization | None = None) -> Tensor:
        """A new input or constant."""
        if self.choose.chance(0.5):
            return self.input(shape, dtype, quantization)
        like = self._source("c", shape, dtype, quantization)
        return self.constant("c", like.dtype, numbers.samples(self.rng, like)[0], like.quantization)

    def allows(self, op: str, dtype: str) -> bool:
        return not self.portable or has_kernel(op, dtype)

    def activation(self) -> str:
        return self.choose.pick(("none", "none", "none", "none", "relu", "relu", "relu6", "relu_n1_to_1"))

    def layout(self) -> dict[str, Any]:
        """Nearly always the graph's."""
        return {"channels_first": self.channels_first != self.choose.chance(0.04)}

    def add(
        self, op: str, inputs: Sequence[Tensor], spellings: Sequence[str] = (), dtype: str | None = None, **attrs: Any
    ) -> Tensor:
        """Append a node, and give its first output. That mostly has the first input's type, unless `dtype` is given."""
        operator = OPERATORS[op]
        attrs = {**operator.defaults, **attrs}
        results = operator.meaning(attrs, *(self._real[tensor.name] for tensor in inputs))
        names = tuple(self._name("t", i) for i in range(len(results)))
        node = Node(
            op,
            tuple(tensor.name for tensor in inputs),
            names,
            attrs,
            thinned(self.choose, self.choose.flags(spellings)),
        )
        dtype = dtype or self._output_type(inputs[0])
        for name, exact in zip(names, results):
            real = activate(node, exact)
            tensor = Tensor(name, dtype, real.shape[1:])
            if not tensor.is_float and op != "arg_max":
                # A fused activation only shows when the output's range reaches past its limits.
                seen = exact if real is not exact and self.choose.chance(0.6) else real
                tensor = replace(tensor, quantization=self._output_parameters(op, inputs[0], tensor, seen))
            self._declare(tensor, tensor.store(real))
        self.nodes.append(node)
        return self._tensors[node.name]

    def _output_type(self, x: Tensor) -> str:
        if self.style.exotic and not self.portable and not x.is_float and self.choose.chance(0.3):
            return self.choose.pick((*dict.fromkeys(self.style.types), "int4", "uint4"))
        return x.dtype

    def _output_parameters(self, op: str, x: Tensor, y: Tensor, real: Array) -> Quantization | None:
        can_keep = y.dtype == x.dtype and x.quantization and x.quantization.axis is None
        if op in KEEPS_PARAMETERS and can_keep and (self.portable or self.choose.chance(0.5)):
            return x.quantization
        if (fixed := fixed_parameters(op, y.dtype)) and (self.portable or self.choose.chance(0.3)):
            return self.style.stored(fixed)
        if op in _OFTEN_KEEP_PARAMETERS and can_keep and self.choose.chance(0.2):
            return x.quantization
        return self._perhaps_spread(self.style.for_output(self.rng, real, y.dtype), y.dtype, y.shape)

    def case(self, spelling: Spelling) -> Case:
        """The outputs are all that nothing reads, widened if they have 4 bits, and now and then one that is read."""
        read = {name for node in self.nodes for name in node.inputs}
        written = [self._tensors[name] for node in self.nodes for name in node.outputs]
        also = self.choose.pick(written) if self.choose.chance(0.15) else None
        outputs = [t for t in written if t.name not in read or (t is also and t.dtype not in SUB_BYTE)]
        self._tensors.update((t.name, replace(t, dtype=t.storage)) for t in outputs if t.dtype in SUB_BYTE)
        graph = Graph(self._tensors, (), (), tuple(tensor.name for tensor in outputs), spelling)
        return Case.fed(graph.window(self.nodes), self._inputs)

    def _laid_out(self, *lengths: int) -> Shape:
        batch, height, width = (min(length, self.style.config.max_dimension) for length in lengths)
        channels = self.channels(batch * height * width * 2)
        return (batch, channels, height, width) if self.channels_first else (batch, height, width, channels)

    def small_image_shape(self) -> Shape:
        choose = self.choose
        return self._laid_out(choose.pick((1, 1, 1, 1, 1, 1, 2, 3)), choose.integer(1, 8), choose.integer(1, 8))

    def image_shape(self) -> Shape:
        choose = self.choose
        if not self.style.large or choose.chance(0.3):
            return self.small_image_shape()
        if choose.chance(0.4):
            return self._laid_out(1, choose.integer(1, 3), choose.integer(1, 3))
        height = choose.pick((1, 2, choose.integer(9, 45)))
        sides = (height, choose.integer(9, 45 if height > 2 else 300))
        return self._laid_out(1, *sides[:: choose.pick((1, -1))])

    def any_shape(self) -> Shape:
        choose, large = self.choose, self.style.large
        rank = choose.pick(
            (4, 4, 4, 1, 2, 2, 2, 3, 5, 5) if large else (4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 1, 2, 2, 3, 3, 5)
        )
        if rank == 4:
            return self.image_shape()
        leading = tuple(choose.integer(1, 3 if large else 4) for _ in range(rank - 1))
        if large and rank < 4 and choose.chance(0.7):
            length = int(numbers.log_uniform(self.rng, 100, MAX_ELEMENTS // prod(leading)))
            return (*leading, min(length, self.style.config.max_dimension))
        return (*leading, self.channels(prod(leading) * 2))

    def channels(self, positions: int) -> int:
        """A channel count for a tensor with that many other positions."""
        counts = _MANY_CHANNELS if self.style.large and self.choose.chance(0.5) else CHANNELS
        return max(1, min(self.choose.pick(counts), MAX_ELEMENTS // positions, self.style.config.max_dimension))


@dataclass(frozen=True)
class Strategy:
    """`grow(builder, op, x)` appends one node that reads `x`: any tensor that it `accepts`, perhaps also `scalars`."""

    grow: Callable[[Builder, str, Tensor], object]
    accepts: Callable[[Tensor], bool] = lambda x: True
    weight: int = 1
    scalars: bool = False

    def takes(self, x: Tensor) -> bool:
        return (self.scalars or bool(x.shape)) and self.accepts(x)


def is_image(x: Tensor) -> bool:
    return len(x.shape) == 4


def may_grow(x: Tensor) -> bool:
    return prod(x.shape) <= MAX_ELEMENTS // 4


def thinned(choose: Choices, flags: frozenset[str]) -> frozenset[str]:
    """Spellings that only some runtimes read are drawn less often."""
    return flags if flags.isdisjoint(_NARROW) or choose.chance(0.2) else flags - _NARROW


_NARROW = frozenset({"qlinear", "integer", "contrib"})
