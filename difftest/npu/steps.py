"""The primitive steps. Each maps int32 tensors to one int32 tensor; spatial steps take channels last."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from difftest.graph import Array, Shape
from difftest.npu import fixed_point
from difftest.npu.hardware import Rounding


class Step(Protocol):
    """Anything with a `run` that maps operands to a result."""

    @property
    def run(self) -> Callable[..., Array]: ...


@dataclass(frozen=True)
class Offset:
    """Adds a constant, such as a zero point."""

    by: Any

    def run(self, x: Array) -> Array:
        return x + self.by


@dataclass(frozen=True)
class Rescale:
    """Multiplies by multiplier * 2^(shift - 31), with one pair for the tensor or one for each channel."""

    multiplier: Array
    shift: Array
    rounding: Rounding
    wide: bool = False

    def run(self, x: Array) -> Array:
        return fixed_point.rescale(x, self.multiplier, self.shift, self.rounding, self.wide)


@dataclass(frozen=True)
class Clamp:
    """Limits values to [lowest, highest]. `span` is the whole range of the output's type."""

    lowest: int
    highest: int
    span: tuple[int, int] = field(repr=False)

    def run(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.lowest), self.highest)


@dataclass(frozen=True)
class Table:
    """Looks values up in a table, whose first entry belongs to the value `first`.

    Entries lie 2^`gap` values apart, with straight lines between them.
    """

    entries: Array
    first: int
    gap: int = 0

    def run(self, x: Array) -> Array:
        index, rest = (x - self.first) >> self.gap, (x - self.first) % (1 << self.gap)
        base = self.entries.take(index, mode="clip")
        if not self.gap:
            return base
        return base + fixed_point.rounding_shift((self.entries.take(index + 1, mode="clip") - base) * rest, self.gap)


@dataclass(frozen=True)
class Load:
    """Copies a tensor of `size` bytes onto the chip, by a transfer of `length` bytes.

    The engine ignores a transfer below its `minimum`, and moves only whole units of its `alignment`. What does not
    arrive reads as 0.
    """

    size: int
    length: int
    minimum: int = field(repr=False)
    alignment: int = field(repr=False)

    def run(self, x: Array) -> Array:
        moved = 0 if self.length < self.minimum else self.length // self.alignment * self.alignment
        return x if moved >= self.size else x * (np.arange(x.size).reshape(x.shape) < moved * x.size // self.size)


@dataclass(frozen=True)
class Pad:
    """Surrounds a tensor with `value`. `pads` has the counts (before, after) for each axis."""

    pads: tuple[tuple[int, int], ...]
    value: int

    def run(self, x: Array) -> Array:
        y = np.full([before + n + after for n, (before, after) in zip(x.shape, self.pads)], self.value, np.int64)
        y[tuple(slice(before, before + n) for n, (before, _) in zip(x.shape, self.pads))] = x
        return y


@dataclass(frozen=True)
class Gather:
    """Collects every window of an image: (N, H, W, C) becomes (N, out H, out W, taps, C).

    `taps_apart` is set only by a fault, and replaces the dilation within each window.
    """

    kernel: Shape
    stride: Shape
    dilation: Shape
    taps_apart: Shape | None = None

    def run(self, x: Array) -> Array:
        rows, columns = (
            np.arange(0, length - (k - 1) * d, s)[:, None] + np.arange(k) * apart
            for length, k, s, d, apart in zip(
                x.shape[1:3], self.kernel, self.stride, self.dilation, self.taps_apart or self.dilation
            )
        )
        taps = x[:, rows[:, None, :, None], columns[None, :, None, :]]
        return taps.reshape(*taps.shape[:3], -1, x.shape[3])


@dataclass(frozen=True)
class Accumulate:
    """Adds the bias to a sum of products, in an accumulator that wraps at `bits`. `subscripts` are those of einsum."""

    subscripts: str
    bits: int = 32

    def run(self, x: Array, weights: Array, bias: Array) -> Array:
        return fixed_point.wrap(np.einsum(self.subscripts, x, weights) + bias, self.bits)


@dataclass(frozen=True)
class Reduce:
    """Reduces over axes by a NumPy function. With `keep` they stay, with length 1."""

    function: np.ufunc
    axis: int | Shape
    keep: bool = False

    def run(self, x: Array) -> Array:
        return self.function.reduce(x, self.axis, keepdims=self.keep)


@dataclass(frozen=True)
class ArgMax:
    """Gives the index of the maximum along an axis: the first of equal ones, unless a fault sets `last`."""

    axis: int
    keep: bool
    last: bool = False

    def run(self, x: Array) -> Array:
        if self.last:
            return x.shape[self.axis] - 1 - np.flip(x, self.axis).argmax(self.axis, keepdims=self.keep)
        return x.argmax(self.axis, keepdims=self.keep)


ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "abs": np.abs,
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
    """Applies the function in ELEMENTWISE that has this name, and wraps at 32 bits."""

    name: str = field(repr=False)

    def run(self, *operands: Array) -> Array:
        return fixed_point.wrap(ELEMENTWISE[self.name](*operands), 32)


@dataclass(frozen=True)
class Copy:
    """Rearranges values without changing any."""

    name: str = field(repr=False)
    run: Callable[..., Array] = field(repr=False)


@dataclass(frozen=True)
class Host:
    """Runs a node that falls back to the CPU, which rounds exactly."""

    run: Callable[..., Array] = field(repr=False)
