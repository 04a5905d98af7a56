"""Pools. Padding takes no part in the result."""

import numpy as np

from difftest.graph import Array, Shape
from difftest.ops import window
from difftest.ops.operator import ONE, Attrs, Operator, Option, Positive, require
from difftest.ops.window import Window, channels_back, channels_last, laid_out, nhwc


def _shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    batch, height, width, channels = nhwc(attrs, x)
    over = Window.over(attrs, (height, width), attrs["kernel"])
    smaller = all(max(pads) < k for *pads, k in zip(over.before, over.after, over.kernel))
    require(smaller, "the padding must be smaller than the kernel")
    return [laid_out(attrs, (batch, *over.output, channels))]


def _average(attrs: Attrs, x: Array) -> list[Array]:
    x = channels_last(attrs, x)
    over = Window.over(attrs, x.shape[2:4], attrs["kernel"])
    count = over.patches(np.ones((1, 1, *x.shape[2:4], 1)), 0.0).sum(axis=(4, 5))
    return [channels_back(attrs, over.patches(x, 0.0).sum(axis=(4, 5)) / count)]


def _max(attrs: Attrs, x: Array) -> list[Array]:
    x = channels_last(attrs, x)
    over = Window.over(attrs, x.shape[2:4], attrs["kernel"])
    return [channels_back(attrs, over.patches(x, -np.inf).max(axis=(4, 5)))]


_OPTIONS = {**window.OPTIONS, "kernel": Option(tuple[Positive, Positive], (1, 1))}

OPERATORS = {
    "average_pool_2d": Operator(ONE, _shapes, _average, _OPTIONS),
    "max_pool_2d": Operator(ONE, _shapes, _max, _OPTIONS),
}
