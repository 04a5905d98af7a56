"""Pooling kernels."""

import numpy as np

from difftest.graph import INTEGER_RANGE, Tensor
from difftest.npu.conv import gather, window_of
from difftest.npu.program import Lowering
from difftest.npu.steps import Offset, Reduce
from difftest.ops.window import nhwc
from difftest.results.errors import Unsupported


def _average(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    """The mean of the stored values, ties away from zero."""
    if not x.same_encoding(y):
        raise Unsupported("an average pool must keep its input's scale and zero point")
    window = window_of(lowering, x, lowering.node.attrs["kernel"])
    ones = lowering.constant(np.ones((1, *nhwc(lowering.node.attrs, x.shape)[1:3], 1)))
    total, count = (
        lowering.emit(Reduce(np.add, 3), gather(lowering, image, window, 0))
        for image in (lowering.channels_last(x.name), ones)
    )
    mean = lowering.channels_back(lowering.apply("rounding_divide", total, count))
    lowering.store(lowering.emit(Offset(-x.zero_point), mean), y)


def _max(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    window = window_of(lowering, x, lowering.node.attrs["kernel"])
    taps = gather(lowering, lowering.channels_last(lowering.converted(x, y)), window, INTEGER_RANGE["int32"][0])
    lowering.store(lowering.channels_back(lowering.emit(Reduce(np.maximum, 3), taps)), y)


KERNELS = {"average_pool_2d": _average, "max_pool_2d": _max}
