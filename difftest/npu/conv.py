"""Kernels that accumulate products and rescale the sum."""

import numpy as np

from difftest.graph import Shape, Tensor
from difftest.npu.program import Kernel, Lowering, Register
from difftest.npu.steps import Accumulate, Copy, Gather, Offset, Pad
from difftest.ops.conv import kernel_of, spread, weight_axis
from difftest.ops.window import Window, nhwc


def window_of(lowering: Lowering, x: Tensor, kernel: Shape) -> Window:
    """The window of the current node over its input `x`."""
    return Window.over(lowering.node.attrs, nhwc(lowering.node.attrs, x.shape)[1:3], kernel)


def gather(lowering: Lowering, image: Register, window: Window, fill: int) -> Register:
    """Emit the steps that pad a channels-last image with `fill` and collect each of its windows."""
    margins = window.margins(nhwc(lowering.node.attrs, lowering.graph.inputs_of(lowering.node)[0].shape)[1:3])
    if any(map(any, margins)):
        image = lowering.emit(Pad(((0, 0), *margins, (0, 0)), fill), image)
    return lowering.emit(Gather(window.kernel, window.stride, window.dilation), image)


def _accumulate(lowering: Lowering, subscripts: str, rows: Register, matrix: Register, groups: int = 0) -> Register:
    """Emit the sums of products with the bias, and their rescale. The result has its output channels last."""
    x, weights, *bias = lowering.graph.inputs_of(lowering.node)
    assert weights.quantization
    offsets = bias[0].name if bias else lowering.constant(0)
    if groups:
        offsets = lowering.emit(Copy("reshape", lambda b: b.reshape(groups if bias else 1, -1)), offsets)
    total = lowering.emit(Accumulate(subscripts, lowering.hardware.accumulator_bits), rows, matrix, offsets)
    if groups:
        total = lowering.emit(Copy("reshape", lambda sums: sums.reshape(*sums.shape[:3], -1)), total)
    y = lowering.graph.tensors[lowering.node.name]
    scales = x.scale * np.array(weights.quantization.scale)
    if lowering.hardware.methods == "litert" and x.dtype == "uint8":  # those kernels multiply the two in float32
        scales = scales.astype(np.float32).astype(np.float64)
    return lowering.rescale(total, scales / y.scale)


def _taps(lowering: Lowering, x: Tensor, weights: Tensor) -> Register:
    """Emit the windows of `x`, padded with its zero point, and then subtract that."""
    window = window_of(lowering, x, kernel_of(lowering.node.attrs, weights.shape))
    return lowering.emit(Offset(-x.zero_point), gather(lowering, lowering.channels_last(x.name), window, x.zero_point))


def _convolve(lowering: Lowering, y: Tensor, taps: Register, kernel: Register, groups: int) -> None:
    """Emit a grouped convolution of gathered windows with a channels-last kernel, and store it in `y`."""
    taps = lowering.emit(Copy("reshape", lambda t: t.reshape(*t.shape[:4], groups, -1)), taps)
    matrix = lowering.emit(Copy("reshape", lambda w: w.reshape(groups, len(w) // groups, -1, w.shape[3])), kernel)
    lowering.store(lowering.channels_back(_accumulate(lowering, "nhwtgc,gotc->nhwgo", taps, matrix, groups)), y)


def _conv(lowering: Lowering, y: Tensor, x: Tensor, weights: Tensor, *bias: Tensor) -> None:
    groups = nhwc(lowering.node.attrs, x.shape)[3] // nhwc(lowering.node.attrs, weights.shape)[3]
    _convolve(lowering, y, _taps(lowering, x, weights), lowering.channels_last(lowering.centred(weights)), groups)


def _transpose_conv(lowering: Lowering, y: Tensor, x: Tensor, weights: Tensor, *bias: Tensor) -> None:
    attrs, kernel = lowering.node.attrs, kernel_of(lowering.node.attrs, weights.shape)
    image = lowering.emit(
        Copy("spread", lambda a: spread(attrs, a, kernel)), lowering.channels_last(lowering.centred(x))
    )
    flipped = lowering.emit(Copy("flip", lambda w: w[:, ::-1, ::-1]), lowering.channels_last(lowering.centred(weights)))
    _convolve(lowering, y, lowering.emit(Gather(kernel, (1, 1), (1, 1)), image), flipped, 1)


def _depthwise(lowering: Lowering, y: Tensor, x: Tensor, weights: Tensor, *bias: Tensor) -> None:
    axis = weight_axis(lowering.node)
    channels = weights.shape[axis]
    matrix = lowering.emit(
        Copy("reshape", lambda w: np.moveaxis(w, axis, 3).reshape(-1, channels)), lowering.centred(weights)
    )
    taps = lowering.emit(
        Copy("repeat", lambda t: t.repeat(channels // t.shape[4], axis=4)), _taps(lowering, x, weights)
    )
    lowering.store(lowering.channels_back(_accumulate(lowering, "nhwtc,tc->nhwc", taps, matrix)), y)


def _fully_connected(lowering: Lowering, y: Tensor, x: Tensor, weights: Tensor, *bias: Tensor) -> None:
    attrs = lowering.node.attrs
    rows = lowering.centred(x)
    if attrs["transpose_input"]:
        rows = lowering.emit(Copy("transpose", np.transpose), rows)
    rows = lowering.emit(Copy("reshape", lambda a: a.reshape(*y.shape[:-1], weights.shape[1])), rows)
    lowering.store(_accumulate(lowering, "...i,oi->...o", rows, lowering.centred(weights)), y)


def _batch_matmul(lowering: Lowering, y: Tensor, a: Tensor, b: Tensor) -> None:
    left = "ki" if lowering.node.attrs["transpose_a"] else "ik"
    right = "jk" if lowering.node.attrs["transpose_b"] else "kj"
    operands = lowering.centred(a), lowering.centred(b), lowering.constant(0)
    total = lowering.emit(Accumulate(f"...{left},...{right}->...ij", lowering.hardware.accumulator_bits), *operands)
    lowering.store(lowering.rescale(total, a.scale * b.scale / y.scale), y)


KERNELS: dict[str, Kernel] = {
    "conv_2d": _conv,
    "depthwise_conv_2d": _depthwise,
    "transpose_conv": _transpose_conv,
    "fully_connected": _fully_connected,
    "batch_matmul": _batch_matmul,
}
