"""Pooling kernels."""

import numpy as np

from difftest.graph import Tensor
from difftest.npu.conv import gather, window_of
from difftest.npu.fixed_point import INT32_MIN
from difftest.npu.program import Lowering
from difftest.npu.steps import Offset, Reduce
from difftest.ops.pool import divisors
from difftest.ops.window import nhwc


def _average(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    """Emit the mean of each window's stored values, ties away from zero."""
    window = window_of(lowering, x, lowering.node.attrs["kernel"])
    image = nhwc(lowering.node.attrs, x.shape)[1:3]
    count = lowering.constant(divisors(lowering.node.attrs, image))
    centred = lowering.emit(Reduce(np.add, 3), gather(lowering, lowering.channels_last(lowering.centred(x)), window, 0))
    total = lowering.apply("add", centred, lowering.apply("mul", count, lowering.constant(x.zero_point)))
    mean = lowering.channels_back(lowering.apply("rounding_divide", total, count))
    lowering.store(lowering.emit(Offset(-x.zero_point), mean), y)


def _max(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    window = window_of(lowering, x, lowering.node.attrs["kernel"])
    taps = gather(lowering, lowering.channels_last(lowering.converted(x, y)), window, INT32_MIN)
    lowering.store(lowering.channels_back(lowering.emit(Reduce(np.maximum, 3), taps)), y)


KERNELS = {"average_pool_2d": _average, "max_pool_2d": _max}
