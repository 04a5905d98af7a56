"""Data movement that picks, repeats or regroups elements."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from difftest.graph import Array, Shape
from difftest.ops.operator import ONE, Attrs, Natural, Option, Positive, data_movement, require
from difftest.ops.window import channels_back, channels_last, laid_out, nhwc


def _slice_shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    """Check a slice's spans and give its shape.

    Each span is (first index, count), and for strided_slice also a step, which may be negative.
    """
    require(len(attrs["spans"]) == len(x), "needs one span per axis")
    for length, (first, count, *step) in zip(x, attrs["spans"]):
        last = first + (count - 1) * (step[0] if step else 1)
        require(step != [0] and first < length and 0 <= last < length, "a span leaves the tensor")
    return [tuple(span[1] for span in attrs["spans"])]


def _slice(attrs: Attrs, x: Array) -> list[Array]:
    for axis, (first, count, *step) in enumerate(attrs["spans"], 1):
        x = x.take(first + np.arange(count) * (step[0] if step else 1), axis)
    return [x]


def _gather_shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    axis, indices = attrs["axis"], attrs["indices"]
    require(axis < len(x) and int(np.max(indices)) < x[axis], "the axis or an index is out of range")
    return [(*x[:axis], *np.shape(indices), *x[axis + 1 :])]


def _tile_shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    require(len(attrs["multiples"]) == len(x), "needs one multiple per axis")
    return [tuple(length * multiple for length, multiple in zip(x, attrs["multiples"]))]


def _depth_to_space_shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    batch, height, width, channels = nhwc(attrs, x)
    block = attrs["block"]
    require(channels % block**2 == 0, "the channels are no multiple of the block's area")
    return [laid_out(attrs, (batch, height * block, width * block, channels // block**2))]


def _space_to_depth_shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    batch, height, width, channels = nhwc(attrs, x)
    block = attrs["block"]
    require(height % block == width % block == 0, "the image is no multiple of the block")
    return [laid_out(attrs, (batch, height // block, width // block, channels * block**2))]


def _depth_to_space(attrs: Attrs, x: Array) -> list[Array]:
    x, block = channels_last(attrs, x), attrs["block"]
    if attrs["order"] == "CRD":
        x = x.reshape(*x.shape[:4], -1, block * block).swapaxes(4, 5)
    y = x.reshape(*x.shape[:4], block, block, -1).swapaxes(3, 4)
    return [channels_back(attrs, y.reshape(*x.shape[:2], x.shape[2] * block, x.shape[3] * block, -1))]


def _space_to_depth(attrs: Attrs, x: Array) -> list[Array]:
    x, block = channels_last(attrs, x), attrs["block"]
    y = x.reshape(*x.shape[:2], x.shape[2] // block, block, x.shape[3] // block, -1).swapaxes(3, 4)
    return [channels_back(attrs, y.reshape(*y.shape[:4], -1))]


_BLOCK = {"block": Option(Positive), "channels_first": Option(bool, False)}

OPERATORS = {
    "slice": data_movement(
        ONE, _slice_shapes, _slice, {"spans": Option(tuple[tuple[Natural, Positive], ...])}, suits_float16=True
    ),
    "strided_slice": data_movement(
        ONE, _slice_shapes, _slice, {"spans": Option(tuple[tuple[Natural, Positive, int], ...])}
    ),
    "gather": data_movement(
        ONE,
        _gather_shapes,
        lambda attrs, x: [x.take(attrs["indices"], attrs["axis"] + 1)],
        {"axis": Option(Natural), "indices": Option(Natural | Annotated[tuple[Natural, ...], Meta(min_length=1)])},
        suits_float16=True,
    ),
    "tile": data_movement(
        ONE,
        _tile_shapes,
        lambda attrs, x: [np.tile(x, (1, *attrs["multiples"]))],
        {"multiples": Option(tuple[Positive, ...])},
    ),
    "depth_to_space": data_movement(
        ONE,
        _depth_to_space_shapes,
        _depth_to_space,
        {**_BLOCK, "order": Option(Literal["DCR", "CRD"], "DCR")},
        group="blocks",
    ),
    "space_to_depth": data_movement(ONE, _space_to_depth_shapes, _space_to_depth, _BLOCK, group="blocks"),
}
