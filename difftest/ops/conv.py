"""Sums of products: inputs are x, weights and an optional bias with one value per output channel.

Weights by `channels_first`: conv_2d OIHW or OHWI; depthwise_conv_2d O1HW or 1HWO, where O is the input's channels
times the multiplier. fully_connected has weights OI.
"""

from math import prod

import numpy as np

from difftest.graph import Array, Node, Shape
from difftest.ops import window
from difftest.ops.operator import ACTIVATION, TWO_OR_THREE, Attrs, Operator, Option, Positive, require
from difftest.ops.window import Window, channels_back, channels_last, laid_out, nhwc


def weight_axis(node: Node) -> int:
    """The axis of the weights that runs along the output channels."""
    return 3 if node.op == "depthwise_conv_2d" and not node.attrs["channels_first"] else 0


def kernel_of(attrs: Attrs, weights: Shape) -> Shape:
    return nhwc(attrs, weights)[1:3]


def _output(attrs: Attrs, x: Shape, weights: Shape, bias: Shape | None, channels: int) -> list[Shape]:
    require(bias in (None, (channels,)), f"the bias must have shape [{channels}]")
    batch, height, width, _ = nhwc(attrs, x)
    return [laid_out(attrs, (batch, *Window.over(attrs, (height, width), kernel_of(attrs, weights)).output, channels))]


def _conv_shapes(attrs: Attrs, x: Shape, weights: Shape, bias: Shape | None = None) -> list[Shape]:
    require(nhwc(attrs, x)[3] == nhwc(attrs, weights)[3], "the weights and the input differ in channels")
    return _output(attrs, x, weights, bias, weights[0])


def _depthwise_shapes(attrs: Attrs, x: Shape, weights: Shape, bias: Shape | None = None) -> list[Shape]:
    first, _, _, last = nhwc(attrs, weights)
    channels, one = (first, last) if attrs["channels_first"] else (last, first)
    require(one == 1 and channels % nhwc(attrs, x)[3] == 0, "the weights are no multiple of the input's channels")
    return _output(attrs, x, weights, bias, channels)


def _fully_connected_shapes(attrs: Attrs, x: Shape, weights: Shape, bias: Shape | None = None) -> list[Shape]:
    require(len(weights) == 2 and len(x) >= 1, "needs weights of rank 2 and an input of rank 1 or more")
    units, depth = weights
    require(bias in (None, (units,)), f"the bias must have shape [{units}]")
    if attrs["keep_dims"]:
        require(x[-1] == depth, "the weights and the input differ in depth")
        return [(*x[:-1], units)]
    require(prod(x) % depth == 0, "the input cannot be flattened to rows of the weights' depth")
    return [(prod(x) // depth, units)]


def _rows_times_weights(rows: Array, weights: Array, bias: Array | None) -> Array:
    y = rows @ weights.transpose(0, 2, 1)
    return y if bias is None else y + bias[:, None]


def _conv(attrs: Attrs, x: Array, weights: Array, bias: Array | None = None) -> list[Array]:
    x, weights = channels_last(attrs, x), channels_last(attrs, weights)
    patches = Window.over(attrs, x.shape[2:4], weights.shape[2:4]).patches(x, 0.0)
    weights = weights.reshape(*weights.shape[:2], -1)
    y = _rows_times_weights(patches.reshape(len(x), -1, weights.shape[2]), weights, bias)
    return [channels_back(attrs, y.reshape(len(y), *patches.shape[1:4], -1))]


def _depthwise(attrs: Attrs, x: Array, weights: Array, bias: Array | None = None) -> list[Array]:
    x = channels_last(attrs, x)
    taps = np.ascontiguousarray(weights[:, :, 0].transpose(0, 2, 3, 1) if attrs["channels_first"] else weights[:, 0])
    x = x.repeat(taps.shape[3] // x.shape[4], axis=4)
    y = np.einsum("snhwijc,sijc->snhwc", Window.over(attrs, x.shape[2:4], taps.shape[1:3]).patches(x, 0.0), taps)
    return [channels_back(attrs, y if bias is None else y + bias[:, None, None, None])]


def _fully_connected(attrs: Attrs, x: Array, weights: Array, bias: Array | None = None) -> list[Array]:
    y = _rows_times_weights(x.reshape(len(x), -1, weights.shape[2]), weights, bias)
    return [y.reshape(len(y), *x.shape[1:-1], -1) if attrs["keep_dims"] else y]


_OPTIONS = {**window.OPTIONS, "dilation": Option(tuple[Positive, Positive], (1, 1))}

OPERATORS = {
    "conv_2d": Operator(TWO_OR_THREE, _conv_shapes, _conv, _OPTIONS),
    "depthwise_conv_2d": Operator(TWO_OR_THREE, _depthwise_shapes, _depthwise, _OPTIONS),
    "fully_connected": Operator(
        TWO_OR_THREE, _fully_connected_shapes, _fully_connected, {"keep_dims": Option(bool, False), **ACTIVATION}
    ),
}
