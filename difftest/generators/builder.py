"""Grows a graph node by node, computing its values on the way so that each output can be calibrated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from difftest.formats import PORTABLE
from difftest.generators import numbers
from difftest.generators.choices import Choices
from difftest.generators.style import Style, spread
from difftest.graph import DTYPES, Array, Case, Graph, Node, Quantization, Shape, Spelling, Tensor
from difftest.ops import OPERATORS, activate, evaluate

MAX_ELEMENTS = 4096
"""No operator is made to grow a tensor past this."""

CHANNELS = (1, 2, 3, 4, 5, 7, 8, 8, 9, 12, 15, 16, 16, 17, 24, 32, 33)
"""The usual channel counts: small ones, and those around the widths of vector registers."""

_MANY_CHANNELS = (31, 47, 48, 49, 63, 64, 65, 96, 127, 128, 129, 255, 256, 257)
"""The channel counts that only a large graph has."""

_RANKS = (4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 1, 2, 2, 3, 3, 5)
_LARGE_RANKS = (4, 4, 4, 1, 2, 2, 2, 3, 5, 5)
"""The ranks of new inputs in an ordinary and in a large graph, each listed as often as it should be drawn."""

_OFTEN_KEEP_PARAMETERS = ("relu", "relu6", "clip", "prelu", "leaky_relu", "abs", "quantize", "add", "mean", "sum")
"""Operators whose output is now and then given its input's parameters, although no rule demands it."""

_RARE_FLAGS = frozenset({"qlinear", "integer", "contrib"})
"""The spelling flags that only some runtimes read."""


class Builder:
    """A graph under construction, with the real values of all its tensors.

    `choose` decides its structure, and `rng` its bulk data. `variables` are the tensors that a new node can read: the
    quantized and float ones that are not constants, oldest first.
    """

    def __init__(self, choose: Choices, style: Style) -> None:
        self.choose = choose
        self.style = style
        self.portable = style.portable
        self.rng = np.random.default_rng(choose.seed())
        self.channels_first = choose.chance(style.config.channels_first)
        self.variables: list[Tensor] = []
        self.nodes: list[Node] = []
        self._tensors: dict[str, Tensor] = {}
        self._inputs: dict[str, Array] = {}
        self._real: dict[str, Array] = {}

    @property
    def spatial_axes(self) -> Shape:
        """The axes of an image's height and width, in the graph's layout."""
        return (2, 3) if self.channels_first else (1, 2)

    def adopt(self, case: Case) -> None:
        """Start from an existing case, which must have `numbers.SAMPLES` samples."""
        values, graph = evaluate(case), case.graph
        self._inputs = dict(case.inputs)
        self.nodes = list(graph.nodes)
        # Outputs come last, so that the next node most likely reads one.
        for tensor in sorted(graph.tensors.values(), key=lambda tensor: tensor.name in graph.outputs):
            self._declare(tensor, values[tensor.name] if tensor.data is None else tensor.data[None])

    def _name(self, prefix: str, count: int = 0) -> str:
        """An unused tensor name. `count` tells apart the outputs of one node."""
        name = f"{prefix}{len(self._tensors) + count}"
        while name in self._tensors:
            name += "n"
        return name

    def _declare(self, tensor: Tensor, stored: Array) -> Tensor:
        """Add a tensor to the graph, with its stored values."""
        self._tensors[tensor.name] = tensor
        self._real[tensor.name] = tensor.real(stored)
        if tensor.data is None and (tensor.quantization or tensor.is_float):
            self.variables.append(tensor)
        return tensor

    def _source(self, prefix: str, shape: Shape, dtype: str, quantization: Quantization | None) -> Tensor:
        """Describe a new input or constant, with drawn parameters unless `quantization` is given and per tensor.

        A 4-bit type is widened, since NumPy cannot pass one to a runtime.
        """
        asked = DTYPES[dtype]
        if asked.is_sub_byte or (quantization and quantization.axis is not None):
            dtype, quantization = asked.storage, None
        if quantization is None and not asked.is_float:
            quantization = self._perhaps_spread(self.style.for_input(self.rng, dtype), dtype, shape)
        return Tensor(self._name(prefix), dtype, shape, quantization)

    def _perhaps_spread(self, quantization: Quantization, dtype: str, shape: Shape) -> Quantization:
        """In an exotic graph, now and then turn per-tensor parameters into per-axis or blocked ones."""
        if self.style.freely_exotic and shape and self.choose.chance(0.15):
            return spread(self.choose, self.rng, quantization, dtype, shape)
        return quantization

    def input(self, shape: Shape, dtype: str, quantization: Quantization | None = None) -> Tensor:
        """Add an input with random values. Its parameters are drawn unless they are given."""
        return self._input(self._source("x", shape, dtype, quantization), np.asarray)

    def _input(self, tensor: Tensor, adjusted: Callable[[Array], Array]) -> Tensor:
        """Add `tensor` as an input. Its random values first pass through `adjusted`."""
        self._inputs[tensor.name] = adjusted(numbers.samples(self.rng, tensor))
        return self._declare(tensor, self._inputs[tensor.name])

    def positive(self, x: Tensor, fresh: bool = False) -> Tensor:
        """A tensor that stays well above zero: `x` itself if it does and `fresh` is false, else a new input like it."""
        if not fresh and self.span(x)[0] > (1e-2 if x.is_float else 3 * np.max(x.step)):
            return x
        if x.is_float:
            return self._input(Tensor(self._name("x"), x.dtype, x.shape), lambda real: np.abs(real) + 0.01)
        scale = abs(self.style.for_input(self.rng, x.storage).scale[0])
        lowest = 0 if PORTABLE.is_symmetric(x.dtype) else DTYPES[x.storage].lowest
        tensor = Tensor(self._name("x"), x.storage, x.shape, Quantization.per_tensor(scale, lowest))
        return self._input(tensor, lambda stored: np.maximum(stored, lowest + 1))

    def ordinary_parameters(self, x: Tensor) -> Quantization | None:
        """Draw parameters for a new input of the type of `x`, whose values are then neither huge nor tiny."""
        return None if x.is_float else self.style.fitted(numbers.input_parameters(self.rng, x.storage), x.storage)

    def plain(self, shape: Shape, dtype: str) -> Tensor:
        """Add an input of integers with no scale."""
        return self._input(Tensor(self._name("x"), dtype, shape), np.asarray)

    def span(self, x: Tensor) -> tuple[float, float]:
        """The smallest and the largest real value of `x`, over all samples."""
        return float(self._real[x.name].min()), float(self._real[x.name].max())

    def condition(self, shape: Shape) -> Tensor:
        """Add a boolean input or constant."""
        if self.choose.chance(0.5):
            return self.constant("c", "bool", self.rng.random(shape) < 0.5, None)
        return self._input(Tensor(self._name("x"), "bool", shape), lambda drawn: self.rng.random(drawn.shape) < 0.5)

    def constant(self, prefix: str, dtype: str, stored: Any, quantization: Quantization | None) -> Tensor:
        """Add a constant with these stored values."""
        data = np.asarray(stored).astype(DTYPES[dtype].storage)
        return self._declare(Tensor(self._name(prefix), dtype, data.shape, quantization, data), data[None])

    def operand(self, shape: Shape, dtype: str, quantization: Quantization | None = None) -> Tensor:
        """Add either an input or a constant, with random values."""
        if self.choose.chance(0.5):
            return self.input(shape, dtype, quantization)
        like = self._source("c", shape, dtype, quantization)
        return self.constant("c", like.dtype, numbers.samples(self.rng, like)[0], like.quantization)

    def allows(self, op: str, dtype: str) -> bool:
        """Whether this graph may apply the operator to activations of this type."""
        return self.style.constraints.has_kernel(op, dtype)

    def activation(self) -> str:
        """Draw a fused activation."""
        return self.choose.pick(("none", "none", "none", "none", "relu", "relu", "relu6", "relu_n1_to_1"))

    def layout(self) -> dict[str, Any]:
        """Draw a node's `channels_first` attribute. It is nearly always the graph's."""
        return {"channels_first": self.channels_first != self.choose.chance(0.04)}

    def add(
        self, op: str, inputs: Sequence[Tensor], spellings: Sequence[str] = (), dtype: str | None = None, **attrs: Any
    ) -> Tensor:
        """Append a node, calibrate its outputs, and return the first.

        The node gets a random subset of the flags in `spellings`. Unless `dtype` is given, outputs have the first
        input's type, or now and then another in an exotic graph.
        """
        operator = OPERATORS[op]
        attrs = {**operator.defaults, **attrs}
        results = operator.meaning(attrs, *(self._real[tensor.name] for tensor in inputs))
        names = tuple(self._name("t", i) for i in range(len(results)))
        flags = thinned(self.choose, self.choose.flags(spellings))
        node = Node(op, tuple(tensor.name for tensor in inputs), names, attrs, flags)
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
        if self.style.freely_exotic and not x.is_float and self.choose.chance(0.3):
            return self.choose.pick((*dict.fromkeys(self.style.types), "int4", "uint4"))
        return x.dtype

    def _output_parameters(self, op: str, x: Tensor, y: Tensor, real: Array) -> Quantization | None:
        """Choose the parameters of the output `y` of an `op` node that reads `x`.

        A portable graph keeps or fixes them where its rules say so, and other graphs do so at times. Otherwise they are
        calibrated on the `real` values.
        """
        can_keep = y.dtype == x.dtype and x.quantization and x.quantization.axis is None
        if PORTABLE.keeps_parameters(op) and can_keep and (self.portable or self.choose.chance(0.5)):
            return x.quantization
        if (fixed := PORTABLE.fixed_parameters(op, y.dtype)) and (self.portable or self.choose.chance(0.3)):
            return self.style.stored(fixed)
        if op in _OFTEN_KEEP_PARAMETERS and can_keep and self.choose.chance(0.2):
            return x.quantization
        return self._perhaps_spread(self.style.for_output(self.rng, real, y.dtype), y.dtype, y.shape)

    def case(self, spelling: Spelling) -> Case:
        """Finish the graph, and return it with its inputs.

        Its outputs are the tensors that no node reads, and at times one that a node does. 4-bit outputs are widened.
        """
        read = {name for node in self.nodes for name in node.inputs}
        written = [self._tensors[name] for node in self.nodes for name in node.outputs]
        also = self.choose.pick(written) if self.choose.chance(0.15) else None
        outputs = [t for t in written if t.name not in read or (t is also and not t.type.is_sub_byte)]
        self._tensors.update((t.name, replace(t, dtype=t.storage)) for t in outputs if t.type.is_sub_byte)
        graph = Graph(self._tensors, (), (), tuple(tensor.name for tensor in outputs), spelling)
        return Case.fed(graph.window(self.nodes), self._inputs)

    def _laid_out(self, *lengths: int) -> Shape:
        """An image shape in the graph's layout, from a batch size, a height and a width. The channels are drawn."""
        batch, height, width = (min(length, self.style.config.max_dimension) for length in lengths)
        channels = self.channels(batch * height * width * 2)
        return (batch, channels, height, width) if self.channels_first else (batch, height, width, channels)

    def small_image_shape(self) -> Shape:
        """Draw an image shape of up to 8 by 8."""
        choose = self.choose
        return self._laid_out(choose.pick((1, 1, 1, 1, 1, 1, 2, 3)), choose.integer(1, 8), choose.integer(1, 8))

    def image_shape(self) -> Shape:
        """Draw an image shape. In a large graph it may be up to 45 by 45, or a strip up to 300 long."""
        choose = self.choose
        if not self.style.large or choose.chance(0.3):
            return self.small_image_shape()
        if choose.chance(0.4):
            return self._laid_out(1, choose.integer(1, 3), choose.integer(1, 3))
        height = choose.pick((1, 2, choose.integer(9, 45)))
        width = choose.integer(9, 45 if height > 2 else 300)
        if choose.pick((False, True)):
            return self._laid_out(1, width, height)
        return self._laid_out(1, height, width)

    def any_shape(self) -> Shape:
        """Draw a shape of rank 1 to 5."""
        choose, large = self.choose, self.style.large
        rank = choose.pick(_LARGE_RANKS if large else _RANKS)
        if rank == 4:
            return self.image_shape()
        leading = tuple(choose.integer(1, 3 if large else 4) for _ in range(rank - 1))
        if large and rank < 4 and choose.chance(0.7):
            length = int(numbers.log_uniform(self.rng, 100, MAX_ELEMENTS // prod(leading)))
            return (*leading, min(length, self.style.config.max_dimension))
        return (*leading, self.channels(prod(leading) * 2))

    def channels(self, positions: int) -> int:
        """Draw a channel count that keeps a tensor with this many elements per channel within `MAX_ELEMENTS`."""
        counts = _MANY_CHANNELS if self.style.large and self.choose.chance(0.5) else CHANNELS
        return max(1, min(self.choose.pick(counts), MAX_ELEMENTS // positions, self.style.config.max_dimension))


@dataclass(frozen=True)
class Strategy:
    """How to draw one operator."""

    grow: Callable[[Builder, str, Tensor], object]
    """`grow(builder, op, x)` draws attributes and other operands, and appends one `op` node that reads `x`."""
    accepts: Callable[[Tensor], bool] = lambda x: True
    """Whether a tensor can be `x`."""
    weight: int = 1
    """How often the operator is drawn, relative to the others."""
    scalars: bool = False
    """Whether `x` may have rank 0."""

    def takes(self, x: Tensor) -> bool:
        """Whether the operator can read `x`."""
        return (self.scalars or bool(x.shape)) and self.accepts(x)


def is_image(x: Tensor) -> bool:
    return len(x.shape) == 4


def may_grow(x: Tensor) -> bool:
    """Whether `x` is small enough for an operator whose output is larger than its input."""
    return prod(x.shape) <= MAX_ELEMENTS // 4


def thinned(choose: Choices, flags: frozenset[str]) -> frozenset[str]:
    """Mostly drop the spelling flags that only some runtimes read, so that those are drawn less often."""
    if flags.isdisjoint(_RARE_FLAGS) or choose.chance(0.2):
        return flags
    return flags - _RARE_FLAGS
