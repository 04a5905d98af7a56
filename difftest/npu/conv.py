"""Kernels that accumulate products and rescale the sum."""

import numpy as np

from difftest.formats.tflite.rules import has_accumulator_scale
from difftest.graph import Shape, Tensor
from difftest.npu.program import Lowering, Register
from difftest.npu.steps import Accumulate, Copy, Gather, Offset, Pad
from difftest.ops.conv import kernel_of, weight_axis
from difftest.ops.window import Window, nhwc
from difftest.results.errors import Unsupported


def window_of(lowering: Lowering, x: Tensor, kernel: Shape) -> Window:
    return Window.over(lowering.node.attrs, nhwc(lowering.node.attrs, x.shape)[1:3], kernel)


def gather(lowering: Lowering, image: Register, window: Window, fill: int) -> Register:
    if any(window.before + window.after):
        image = lowering.emit(Pad(((0, 0), *zip(window.before, window.after), (0, 0)), fill), image)
    return lowering.emit(Gather(window.kernel, window.stride, window.dilation), image)


def _accumulate(lowering: Lowering, subscripts: str, rows: Register, matrix: Register) -> Register:
    """The rescaled sums, with output channels last."""
    x, weights, *bias = lowering.graph.inputs_of(lowering.node)
    assert weights.quantization
    if weights.quantization.axis not in (None, weight_axis(lowering.node)):
        raise Unsupported("weights must be quantized per tensor or per output channel")
    if bias and not has_accumulator_scale(x, weights, bias[0]):
        raise Unsupported("the bias must have the accumulator's scale")
    total = lowering.emit(Accumulate(subscripts), rows, matrix, bias[0].name if bias else lowering.constant(0))
    y = lowering.graph.tensors[lowering.node.name]
    return lowering.rescale(total, x.scale * np.array(weights.quantization.scale) / y.scale)


def _taps(lowering: Lowering, x: Tensor, weights: Tensor) -> Register:
    """The windows of `x`, less its zero point, with which it is padded."""
    window = window_of(lowering, x, kernel_of(lowering.node.attrs, weights.shape))
    return lowering.emit(Offset(-x.zero_point), gather(lowering, lowering.channels_last(x.name), window, x.zero_point))


def _conv(lowering: Lowering, y: Tensor, x: Tensor, weights: Tensor, *bias: Tensor) -> None:
    matrix = lowering.channels_last(lowering.centred(weights))
    matrix = lowering.emit(Copy(lambda w: w.reshape(len(w), -1, w.shape[3])), matrix)
    sums = _accumulate(lowering, "nhwtc,otc->nhwo", _taps(lowering, x, weights), matrix)
    lowering.store(lowering.channels_back(sums), y)


def _depthwise(lowering: Lowering, y: Tensor, x: Tensor, weights: Tensor, *bias: Tensor) -> None:
    axis = weight_axis(lowering.node)
    channels = weights.shape[axis]
    matrix = lowering.emit(Copy(lambda w: np.moveaxis(w, axis, 3).reshape(-1, channels)), lowering.centred(weights))
    taps = lowering.emit(Copy(lambda t: t.repeat(channels // t.shape[4], axis=4)), _taps(lowering, x, weights))
    lowering.store(lowering.channels_back(_accumulate(lowering, "nhwtc,tc->nhwc", taps, matrix)), y)


def _fully_connected(lowering: Lowering, y: Tensor, x: Tensor, weights: Tensor, *bias: Tensor) -> None:
    rows = lowering.emit(Copy(lambda a: a.reshape(*y.shape[:-1], weights.shape[1])), lowering.centred(x))
    lowering.store(_accumulate(lowering, "...i,oi->...o", rows, lowering.centred(weights)), y)


KERNELS = {"conv_2d": _conv, "depthwise_conv_2d": _depthwise, "fully_connected": _fully_connected}
