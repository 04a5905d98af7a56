"""The primitive steps. Each maps int32 tensors to one int32 tensor; spatial steps take channels last."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from difftest.graph import Array, Shape
from difftest.npu import fixed_point
from difftest.npu.hardware import Rounding


class Step(Protocol):
    @property
    def run(self) -> Callable[..., Array]: ...


@dataclass(frozen=True)
class Offset:
    by: Any

    def run(self, x: Array) -> Array:
        return x + self.by


@dataclass(frozen=True)
class Rescale:
    """Multiplier and shift, for the tensor or for each channel."""

    multiplier: Array
    shift: Array
    rounding: Rounding

    def run(self, x: Array) -> Array:
        return fixed_point.rescale(x, self.multiplier, self.shift, self.rounding)


@dataclass(frozen=True)
class Clamp:
    lowest: int
    highest: int

    def run(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.lowest), self.highest)


@dataclass(frozen=True)
class Table:
    """`entries[0]` belongs to the value `first`."""

    entries: Array
    first: int

    def run(self, x: Array) -> Array:
        return self.entries[x - self.first]


@dataclass(frozen=True)
class Pad:
    pads: tuple[tuple[int, int], ...]
    value: int

    def run(self, x: Array) -> Array:
        y = np.full([before + n + after for n, (before, after) in zip(x.shape, self.pads)], self.value, np.int64)
        y[tuple(slice(before, before + n) for n, (before, _) in zip(x.shape, self.pads))] = x
        return y


@dataclass(frozen=True)
class Gather:
    """Every window of an image: (N, H, W, C) becomes (N, out H, out W, taps, C)."""

    kernel: Shape
    stride: Shape
    dilation: Shape

    def run(self, x: Array) -> Array:
        rows, columns = (
            np.arange(0, length - (k - 1) * d, s)[:, None] + np.arange(k) * d
            for length, k, s, d in zip(x.shape[1:3], self.kernel, self.stride, self.dilation)
        )
        taps = x[:, rows[:, None, :, None], columns[None, :, None, :]]
        return taps.reshape(*taps.shape[:3], -1, x.shape[3])


@dataclass(frozen=True)
class Accumulate:
    """The bias plus a sum of products, in an accumulator that wraps at `bits`. `subscripts` are those of einsum."""

    subscripts: str
    bits: int = 32

    def run(self, x: Array, weights: Array, bias: Array) -> Array:
        return fixed_point.wrap(np.einsum(self.subscripts, x, weights) + bias, self.bits)


@dataclass(frozen=True)
class Reduce:
    function: np.ufunc
    axis: int | Shape
    keep: bool = False

    def run(self, x: Array) -> Array:
        return self.function.reduce(x, self.axis, keepdims=self.keep)


@dataclass(frozen=True)
class ArgMax:
    axis: int
    keep: bool

    def run(self, x: Array) -> Array:
        return x.argmax(self.axis, keepdims=self.keep)


ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "select": lambda a, b, condition: np.choose(condition != 0, (b, a)),
    "shift_right": np.right_shift,
    "high_multiply": fixed_point.high_multiply,
    "shift_left": np.left_shift,
    "saturating_shift_left": lambda x, bits: fixed_point.saturate(x << bits),
    "rounding_shift": fixed_point.rounding_shift,
    "rounding_divide": lambda x, by: np.sign(x) * ((np.abs(x) + by // 2) // by),
    "count_leading_zeros": lambda x: 32 - np.frexp(x)[1].astype(np.int64),
    "select_by_sign": lambda x, negative, other: np.choose(x < 0, (other, negative)),
}


@dataclass(frozen=True)
class Elementwise:
    name: str

    def run(self, *operands: Array) -> Array:
        return fixed_point.wrap(ELEMENTWISE[self.name](*operands), 32)


@dataclass(frozen=True)
class Copy:
    """Rearranges values without changing any."""

    run: Callable[..., Array]


@dataclass(frozen=True)
class Host:
    """Work on float tensors, which the NPU leaves to the CPU."""

    run: Callable[..., Array]
