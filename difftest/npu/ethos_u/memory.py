"""The NPU's memory regions, and the feature maps in them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from difftest.graph import Array, Shape
from difftest.npu.ethos_u.stream import Registers, StreamFault

SHRAM = 0x103
"""The number of the region that is the NPU's own buffer, which holds the lookup tables."""

_BRICK = 16
"""The channels that lie together in the layout NHCWB16."""


@dataclass(frozen=True)
class Region:
    """A range of memory, as bytes. `unset` is not 0 for each byte that was never written, or depends on such a byte."""

    name: str
    data: Array
    unset: Array
    writable: bool = True

    @staticmethod
    def empty(name: str, size: int) -> "Region":
        """A region in which nothing is written yet."""
        return Region(name, np.full(size, 0xA5, np.uint8), np.ones(size, np.uint8))

    def part(self, name: str, start: int, size: int) -> "Region":
        """A view of `size` bytes from `start`."""
        self.require(start, start + size, name)
        return Region(name, self.data[start : start + size], self.unset[start : start + size], self.writable)

    def require(self, start: int, end: int, what: str, writing: bool = False) -> None:
        """Raise StreamFault, naming `what`, unless the bytes from `start` to `end` may be accessed."""
        if start < 0 or end > len(self.data):
            raise StreamFault(
                f"{what} goes out of bounds: bytes {start} to {end} of {self.name}, which has {len(self.data)}"
            )
        if writing and not self.writable:
            raise StreamFault(f"{what} writes to {self.name}")

    def constant(self, start: int, size: int, what: str) -> Array:
        """Copy out bytes that must all have been written, such as weights or a table."""
        part = self.part(what, start, size)
        if part.unset.any():
            raise StreamFault(f"{what} is read from memory that was never written, in {self.name}")
        return part.data.copy()


class Regions(dict[int, Region]):
    """The regions of a command stream, by number."""

    def __missing__(self, number: int) -> Region:
        raise StreamFault(f"an operation uses the region {number}, which the model does not have")


class _Part(NamedTuple):
    """A piece of a feature map with regular strides: where it lies in the map, and views of its region."""

    area: Any
    data: Array
    unset: Array


class FeatureMap:
    """An operation's input or output, shaped (H, W, C), as the registers place it in memory.

    `role` is the registers' prefix: "IFM", "IFM2" or "OFM". It has one or two parts for each tile that it reaches into.
    """

    def __init__(self, registers: Registers, role: str, shape: Shape, regions: Regions) -> None:
        self.role, self.shape, self.dtype = role, shape, dtype_of(registers, role)
        self.zero_point = zero_point_of(registers, role)
        region = regions[registers[f"{role}_REGION"]]
        self._parts: list[_Part] = []
        for index, start, size, strides in self._layout(registers, role):
            first, last = start, start + self.dtype.itemsize
            for length, stride in zip(size, strides):
                if stride < 0:
                    first += (length - 1) * stride
                else:
                    last += (length - 1) * stride
            region.require(first, last, f"the {role}", writing=role == "OFM")
            data = np.ndarray(size, self.dtype, region.data, start, strides)
            unset = np.ndarray(size, self.dtype, region.unset, start, strides)
            self._parts.append(_Part(index, data, unset))

    def _layout(self, registers: Registers, role: str) -> Iterator[tuple[Any, int, Shape, Shape]]:
        """Give each part's area in the map, and its start address, shape and strides in memory."""
        height, width, depth = self.shape
        item = self.dtype.itemsize
        left = min(width, registers.extent(f"{role}_WIDTH0"))
        down = registers.stride(f"{role}_STRIDE_Y")
        for side, (x, columns) in enumerate(((0, left), (left, width - left))):
            upper = min(height, registers.extent(f"{role}_HEIGHT{side}")) if columns else 0
            for level, (y, rows) in enumerate(((0, upper), (upper, height - upper))):
                if not (rows and columns):
                    continue
                base = registers[f"{role}_BASE{side + 2 * level}"]
                area = (slice(y, y + rows), slice(x, x + columns))
                if not registers.bits(f"{role}_PRECISION", 6):  # NHWC
                    yield area, base, (rows, columns, depth), (down, registers.stride(f"{role}_STRIDE_X"), item)
                    continue
                bricks, rest = divmod(depth, _BRICK)
                deeper = registers.stride(f"{role}_STRIDE_C")
                if bricks:
                    strides = (down, _BRICK * item, deeper, item)
                    yield (*area, slice(depth - rest)), base, (rows, columns, bricks, _BRICK), strides
                if rest:
                    last = (*area, slice(depth - rest, depth))
                    yield last, base + bricks * deeper, (rows, columns, rest), (down, _BRICK * item, item)

    def _gathered(self, views: list[Array], dtype: type) -> Array:
        """Join one view for each part into an array of the map's shape."""
        if len(views) == 1:
            return views[0].astype(dtype).reshape(self.shape)
        whole: Array = np.empty(self.shape, dtype)
        for part, view in zip(self._parts, views):
            whole[part.area] = view.reshape(*view.shape[:2], -1)
        return whole

    def read(self) -> Array:
        return self._gathered([part.data for part in self._parts], np.int64)

    def unset(self) -> Array | bool:
        """A mask of the elements that were never written, or just False if there are none."""
        views = [part.unset for part in self._parts]
        if not any(map(np.count_nonzero, views)):
            return False
        return self._gathered(views, bool)

    def write(self, values: Array, unset: Array | bool | None = None) -> None:
        """Store `values`. `unset` masks those that depend on unwritten memory; with None that record is left alone."""
        for part in self._parts:
            part.data[...] = values[part.area].reshape(part.data.shape)
            if isinstance(unset, bool):
                part.unset[...] = 0
            elif unset is not None:
                part.unset[...] = unset[part.area].reshape(part.data.shape) * ~self.dtype.type(0)


_TYPES = [np.dtype(f"<{kind}{size}") for size in (1, 2, 4, 8) for kind in "ui"]


def dtype_of(registers: Registers, role: str) -> np.dtype[Any]:
    """The element type that the registers set for a feature map."""
    precision = registers[f"{role}_PRECISION"]
    return _TYPES[precision & 7 if role == "OFM" else precision >> 1 & 6 | precision & 1]


@cache
def span_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    """The lowest and highest value of an integer type."""
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def zero_point_of(registers: Registers, role: str) -> int:
    """The zero point that the registers set for a feature map. That of a 32-bit input is ignored."""
    dtype = dtype_of(registers, role)
    return 0 if dtype.itemsize == 4 and role != "OFM" else registers.number(f"{role}_ZERO_POINT", dtype.kind == "i")
