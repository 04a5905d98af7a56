"""Operators that move values without computing any."""

from itertools import accumulate
from math import prod
from typing import Literal

import numpy as np

from difftest.graph import Array, Shape
from difftest.ops import indexing
from difftest.ops.operator import MANY, ONE, Attrs, Natural, Option, Positive, data_movement, require


def resized(shape: Shape, axis: int, length: int) -> Shape:
    """`shape` with another length on one axis."""
    return (*shape[:axis], length, *shape[axis + 1 :])


def _concatenation_shapes(attrs: Attrs, *parts: Shape) -> list[Shape]:
    axis = attrs["axis"]
    require(all(axis < len(part) for part in parts), "the axis is out of range")
    require(len({resized(part, axis, 0) for part in parts}) == 1, "the inputs differ off the axis")
    return [resized(parts[0], axis, sum(part[axis] for part in parts))]


def _concatenation(attrs: Attrs, *parts: Array) -> list[Array]:
    samples = max(map(len, parts))
    return [np.concatenate([p if len(p) == samples else p.repeat(samples, 0) for p in parts], attrs["axis"] + 1)]


def _split_shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    axis, sizes = attrs["axis"], attrs["sizes"]
    require(axis < len(x) and sum(sizes) == x[axis], "the sizes do not add up to the axis")
    return [resized(x, axis, size) for size in sizes]


def _split(attrs: Attrs, x: Array) -> list[Array]:
    before = (slice(None),) * (attrs["axis"] + 1)
    return [x[(*before, slice(end - size, end))] for size, end in zip(attrs["sizes"], accumulate(attrs["sizes"]))]


def _reshape_shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    require(prod(attrs["shape"]) == prod(x), "the new shape has another number of elements")
    return [attrs["shape"]]


def _transpose_shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    require(sorted(attrs["permutation"]) == list(range(len(x))), "the permutation does not fit the rank")
    return [tuple(x[axis] for axis in attrs["permutation"])]


def _pad_shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    require(len(attrs["pads"]) == len(x), "needs one pair of pads per axis")
    return [tuple(before + length + after for length, (before, after) in zip(x, attrs["pads"]))]


def _pad(attrs: Attrs, x: Array) -> list[Array]:
    """Pad with real zero, which is stored as the zero point."""
    y = np.zeros((len(x), *_pad_shapes(attrs, x.shape[1:])[0]))
    y[(slice(None), *(slice(before, before + n) for n, (before, _) in zip(x.shape[1:], attrs["pads"])))] = x
    return [y]


def _mirror_pad_shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    edge = 1 if attrs["mode"] == "reflect" else 0  # reflect does not repeat the edge itself
    fits = all(max(pads) <= length - edge for length, pads in zip(x, attrs["pads"]))
    require(fits, "the pads are longer than what they mirror")
    return _pad_shapes(attrs, x)


def _pack_shapes(attrs: Attrs, *parts: Shape) -> list[Shape]:
    axis, first = attrs["axis"], parts[0]
    require(len(set(parts)) == 1 and axis <= len(first), "the inputs differ in shape, or the axis is out of range")
    return [(*first[:axis], len(parts), *first[axis:])]


def _unpack_shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    axis = attrs["axis"]
    require(axis < len(x), "the axis is out of range")
    return [x[:axis] + x[axis + 1 :]] * x[axis]


_AXIS = {"axis": Option(Natural)}
_PADS = {"pads": Option(tuple[tuple[Natural, Natural], ...])}

OPERATORS = {
    "concatenation": data_movement(MANY, _concatenation_shapes, _concatenation, _AXIS, suits_float16=True),
    "split": data_movement(
        ONE, _split_shapes, _split, {"axis": Option(Natural), "sizes": Option(tuple[Positive, ...])}, suits_float16=True
    ),
    "reshape": data_movement(
        ONE,
        _reshape_shapes,
        lambda attrs, x: [x.reshape((len(x), *attrs["shape"]))],
        {"shape": Option(tuple[Positive, ...])},
        suits_float16=True,
    ),
    "transpose": data_movement(
        ONE,
        _transpose_shapes,
        lambda attrs, x: [x.transpose(0, *(axis + 1 for axis in attrs["permutation"]))],
        {"permutation": Option(tuple[Natural, ...])},
        suits_float16=True,
    ),
    "pad": data_movement(ONE, _pad_shapes, _pad, _PADS, suits_float16=True),
    "mirror_pad": data_movement(
        ONE,
        _mirror_pad_shapes,
        lambda attrs, x: [np.pad(x, ((0, 0), *attrs["pads"]), attrs["mode"])],
        {**_PADS, "mode": Option(Literal["reflect", "symmetric"], "reflect")},
    ),
    "pack": data_movement(
        MANY, _pack_shapes, lambda attrs, *parts: [np.stack(np.broadcast_arrays(*parts), attrs["axis"] + 1)], _AXIS
    ),
    "unpack": data_movement(ONE, _unpack_shapes, lambda attrs, x: list(np.moveaxis(x, attrs["axis"] + 1, 0)), _AXIS),
    **indexing.OPERATORS,
}
