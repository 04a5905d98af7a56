"""Kernels that reduce over axes, and bilinear resizing, which is a weighted sum over two."""

import numpy as np

from difftest.graph import Tensor
from difftest.npu.program import Kernel, Lowering
from difftest.npu.steps import Accumulate, ArgMax, Reduce
from difftest.ops import reduction, resize
from difftest.ops.window import nhwc

_WEIGHT_BITS = 11


def _sum(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    attrs = lowering.node.attrs
    total = lowering.emit(Reduce(np.add, attrs["axes"], attrs["keep_dims"]), lowering.centred(x))
    count = reduction.count(attrs, x.shape) if lowering.node.op == "mean" else 1
    lowering.store(lowering.rescale(total, x.scale / y.scale / count), y)


def _extreme(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    node = lowering.node
    step = Reduce(np.maximum if node.op == "reduce_max" else np.minimum, node.attrs["axes"], node.attrs["keep_dims"])
    lowering.store(lowering.emit(step, lowering.converted(x, y)), y)


def _arg_max(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    lowering.emit(ArgMax(lowering.node.attrs["axis"], lowering.node.attrs["keep_dims"]), x.name, result=y.name)


def _bilinear(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    attrs, image = lowering.node.attrs, lowering.channels_last(lowering.centred(x))
    for subscripts, length, size in zip(("nhwc,oh->nowc", "nhwc,ow->nhoc"), nhwc(attrs, x.shape)[1:3], attrs["size"]):
        weights = lowering.constant(np.rint(resize.linear_weights(attrs, length, size) * 2**_WEIGHT_BITS))
        image = lowering.emit(Accumulate(subscripts), image, weights, lowering.constant(0))
    lowering.store(lowering.channels_back(lowering.rescale(image, x.scale / y.scale / 4**_WEIGHT_BITS)), y)


KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(("mean", "sum"), _sum),
    **dict.fromkeys(("reduce_max", "reduce_min"), _extreme),
    "arg_max": _arg_max,
    "resize_bilinear": _bilinear,
}
