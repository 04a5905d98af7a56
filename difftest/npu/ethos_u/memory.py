"""The NPU's memory regions, and the feature maps in them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from difftest.graph import Array, Shape
from difftest.npu.ethos_u.stream import Registers, StreamFault

SHRAM = 0x103
_BRICK = 16


@dataclass(frozen=True)
class Region:
    """`unset` is not 0 for each byte that was never written, or that depends on one which was not."""

    name: str
    data: Array
    unset: Array
    writable: bool = True

    @staticmethod
    def empty(name: str, size: int) -> "Region":
        return Region(name, np.full(size, 0xA5, np.uint8), np.ones(size, np.uint8))

    def part(self, name: str, start: int, size: int) -> "Region":
        self.require(start, start + size, name)
        return Region(name, self.data[start : start + size], self.unset[start : start + size], self.writable)

    def require(self, start: int, end: int, what: str, writing: bool = False) -> None:
        if start < 0 or end > len(self.data):
            raise StreamFault(
                f"{what} goes out of bounds: bytes {start} to {end} of {self.name}, which has {len(self.data)}"
            )
        if writing and not self.writable:
            raise StreamFault(f"{what} writes to {self.name}")

    def constant(self, start: int, size: int, what: str) -> Array:
        part = self.part(what, start, size)
        if part.unset.any():
            raise StreamFault(f"{what} is read from memory that was never written, in {self.name}")
        return part.data.copy()


class Regions(dict[int, Region]):
    def __missing__(self, number: int) -> Region:
        raise StreamFault(f"an operation uses the region {number}, which the model does not have")


class FeatureMap:
    """(H, W, C), as views of its region: one or two for each tile that it reaches into."""

    def __init__(self, registers: Registers, role: str, shape: Shape, regions: Regions) -> None:
        self.role, self.shape, self.dtype = role, shape, dtype_of(registers, role)
        self.zero_point = zero_point_of(registers, role)
        region = regions[registers[f"{role}_REGION"]]
        self._parts: list[tuple[Any, Array, Array]] = []
        for index, start, size, strides in self._layout(registers, role):
            first, last = start, start + self.dtype.itemsize
            for length, stride in zip(size, strides):
                first, last = (
                    (first + (length - 1) * stride, last) if stride < 0 else (first, last + (length - 1) * stride)
                )
            region.require(first, last, f"the {role}", writing=role == "OFM")
            data = np.ndarray(size, self.dtype, region.data, start, strides)
            unset = np.ndarray(size, self.dtype, region.unset, start, strides)
            self._parts.append((index, data, unset))

    def _layout(self, registers: Registers, role: str) -> Iterator[tuple[Any, int, Shape, Shape]]:
        (height, width, depth), item = self.shape, self.dtype.itemsize
        left, down = min(width, registers.extent(f"{role}_WIDTH0")), registers.stride(f"{role}_STRIDE_Y")
        for side, (x, columns) in enumerate(((0, left), (left, width - left))):
            upper = min(height, registers.extent(f"{role}_HEIGHT{side}")) if columns else 0
            for level, (y, rows) in enumerate(((0, upper), (upper, height - upper))):
                if not (rows and columns):
                    continue
                base, area = registers[f"{role}_BASE{side + 2 * level}"], (slice(y, y + rows), slice(x, x + columns))
                if not registers.bits(f"{role}_PRECISION", 6):
                    yield area, base, (rows, columns, depth), (down, registers.stride(f"{role}_STRIDE_X"), item)
                    continue
                (bricks, rest), deeper = divmod(depth, _BRICK), registers.stride(f"{role}_STRIDE_C")
                if bricks:
                    strides = (down, _BRICK * item, deeper, item)
                    yield (*area, slice(depth - rest)), base, (rows, columns, bricks, _BRICK), strides
                if rest:
                    last = (*area, slice(depth - rest, depth))
                    yield last, base + bricks * deeper, (rows, columns, rest), (down, _BRICK * item, item)

    def _gathered(self, side: int, dtype: type) -> Array:
        if len(self._parts) == 1:
            return self._parts[0][side].astype(dtype).reshape(self.shape)
        whole: Array = np.empty(self.shape, dtype)
        for part in self._parts:
            whole[part[0]] = part[side].reshape(*part[side].shape[:2], -1)
        return whole

    def read(self) -> Array:
        return self._gathered(1, np.int64)

    def unset(self) -> Array | bool:
        """False if all is set."""
        return any(np.count_nonzero(removable_features) for _, _, removable_features in self._parts) and self._gathered(
            2, bool
        )

    def write(self, values: Array, unset: Array | bool | None = None) -> None:
        for index, data, removable_features in self._parts:
            data[...] = values[index].reshape(data.shape)
            if unset is not None:
                removable_features[...] = (
                    0 if isinstance(unset, bool) else unset[index].reshape(data.shape) * ~self.dtype.type(0)
                )


_TYPES = [np.dtype(f"<{kind}{size}") for size in (1, 2, 4, 8) for kind in "ui"]


def dtype_of(registers: Registers, role: str) -> np.dtype[Any]:
    precision = registers[f"{role}_PRECISION"]
    return _TYPES[precision & 7 if role == "OFM" else precision >> 1 & 6 | precision & 1]


@cache
def span_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def zero_point_of(registers: Registers, role: str) -> int:
    """That of a 32-bit input does not count."""
    dtype = dtype_of(registers, role)
    return 0 if dtype.itemsize == 4 and role != "OFM" else registers.number(f"{role}_ZERO_POINT", dtype.kind == "i")
