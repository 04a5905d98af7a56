"""Pools. Padding takes no part in the result, except that an average with `count_padding` counts it."""

from functools import partial

import numpy as np

from difftest.graph import Array, Shape
from difftest.ops import window
from difftest.ops.operator import ONE, Attrs, Operator, Option, Positive, require
from difftest.ops.window import Window, channels_back, channels_last, laid_out, nhwc


def _shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    batch, height, width, channels = nhwc(attrs, x)
    over = Window.over(attrs, (height, width), attrs["kernel"])
    require(max(over.dilation) == 1 or not any(over.before + over.after), "a dilated pool takes no padding")
    smaller = all(max(pads) < k for *pads, k in zip(over.before, over.after, over.kernel))
    require(smaller, "the padding must be smaller than the kernel")
    return [laid_out(attrs, (batch, *over.output, channels))]


def divisors(attrs: Attrs, image: Shape) -> Array:
    """The number of elements by which an average divides each window, shaped (1, out H, out W, 1).

    What ceil mode reaches beyond the padding never counts.
    """
    over = Window.over(attrs, image, attrs["kernel"])
    counted = over.patches(np.ones((1, 1, *image, 1)), 0.0)
    if attrs["count_padding"]:
        padded = tuple(before + n + after for before, n, after in zip(over.before, image, over.after))
        counted = Window.over({**attrs, "padding": "valid"}, padded, over.kernel).patches(
            np.ones((1, 1, *padded, 1)), 0
        )
    return counted.sum(axis=(4, 5))[0, :, : over.output[0], : over.output[1]]


def _average(attrs: Attrs, x: Array) -> list[Array]:
    x = channels_last(attrs, x)
    total = Window.over(attrs, x.shape[2:4], attrs["kernel"]).patches(x, 0.0).sum(axis=(4, 5))
    return [channels_back(attrs, total / divisors(attrs, x.shape[2:4]))]


def _max(attrs: Attrs, x: Array) -> list[Array]:
    x = channels_last(attrs, x)
    over = Window.over(attrs, x.shape[2:4], attrs["kernel"])
    return [channels_back(attrs, over.patches(x, -np.inf).max(axis=(4, 5)))]


_OPTIONS = {**window.OPTIONS, "kernel": Option(tuple[Positive, Positive], (1, 1)), "ceil_mode": Option(bool, False)}

_pool = partial(Operator, ONE, _shapes, increasing=True, keeps_parameters=True, suits_float16=True, group="pool")

OPERATORS = {
    "average_pool_2d": _pool(_average, {**_OPTIONS, "count_padding": Option(bool, False)}),
    "max_pool_2d": _pool(_max, _OPTIONS),
}
