"""Resizing an image to `size`. The modes have ONNX's names."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from difftest.graph import Array, Shape
from difftest.ops.operator import ONE, Attrs, Operator, Option, Positive
from difftest.ops.window import channels_back, channels_last, laid_out, nhwc

COORDINATES = ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel")
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def coordinates(mode: str, length: int, size: int) -> Array:
    """Where each of `size` output positions lies in an input of `length`.

    Each takes only one division, so that a tie is exact.
    """
    positions = np.arange(size)
    if mode == "align_corners":
        return positions * (length - 1) / max(1, size - 1)
    if mode == "asymmetric" or (mode == "pytorch_half_pixel" and size == 1):
        return positions * length / size
    return ((2 * positions + 1) * length - size) / (2 * size)


def nearest(attrs: Attrs, length: int, size: int, nudge: float = 0.0) -> Array:
    """The input index that each output position copies. `nudge` is added to the coordinates before rounding."""
    indices = ROUNDINGS[attrs["rounding"]](coordinates(attrs["coordinates"], length, size) + nudge)
    return np.clip(indices, 0, length - 1).astype(np.intp)


def linear_weights(attrs: Attrs, length: int, size: int) -> Array:
    """The weight of each input position in each output position of a linear resize, shaped (size, length)."""
    inside = np.clip(coordinates(attrs["coordinates"], length, size), 0, length - 1)
    return np.maximum(0, 1 - np.abs(inside[:, None] - np.arange(length)))


def _shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    batch, _, _, channels = nhwc(attrs, x)
    return [laid_out(attrs, (batch, *attrs["size"], channels))]


def _bilinear(attrs: Attrs, x: Array) -> list[Array]:
    x = channels_last(attrs, x)
    rows, columns = (linear_weights(attrs, length, size) for length, size in zip(x.shape[2:4], attrs["size"]))
    return [channels_back(attrs, (rows @ (columns @ x).swapaxes(2, 3)).swapaxes(2, 3))]


def _nearest(attrs: Attrs, x: Array) -> list[Array]:
    x = channels_last(attrs, x)
    rows, columns = (nearest(attrs, length, size) for length, size in zip(x.shape[2:4], attrs["size"]))
    return [channels_back(attrs, x.take(rows, 2).take(columns, 3))]


_OPTIONS = {
    "size": Option(tuple[Positive, Positive]),
    "coordinates": Option(Literal[COORDINATES], "half_pixel"),
    "channels_first": Option(bool, False),
}

_resize = partial(Operator, ONE, _shapes, increasing=True, keeps_parameters=True, group="resize")

OPERATORS = {
    "resize_bilinear": _resize(_bilinear, _OPTIONS),
    "resize_nearest_neighbor": _resize(
        _nearest, {**_OPTIONS, "rounding": Option(Literal[tuple(ROUNDINGS)], "round_prefer_ceil")}
    ),
}
