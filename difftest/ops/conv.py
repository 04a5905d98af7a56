"""Convolutions and matrix products. All but batch_matmul take x, weights and an optional bias per output channel.

The layout of the weights, with and without `channels_first`:

- conv_2d and transpose_conv: OIHW or OHWI. A conv_2d is grouped if I is less than the input's channels.
- depthwise_conv_2d: O1HW or 1HWO, where O is the input's channels times the multiplier.
- fully_connected: OI.
"""

from functools import partial
from math import prod

import numpy as np

from difftest.graph import Array, Node, Shape
from difftest.ops import window
from difftest.ops.elementwise import aligned, broadcast
from difftest.ops.operator import ACTIVATION, TWO, TWO_OR_THREE, Attrs, Operator, Option, Rescaling, require
from difftest.ops.window import Window, channels_back, channels_last, laid_out, nhwc


def weight_axis(node: Node) -> int:
    """The axis of the weights that runs along the output channels."""
    return 3 if node.op == "depthwise_conv_2d" and not node.attrs["channels_first"] else 0


def reduction_length(node: Node, weights: Shape) -> int:
    """The number of products that are added up for each output element."""
    if node.op == "batch_matmul":
        return weights[-1 if node.attrs["transpose_b"] else -2]
    return prod(weights) // weights[weight_axis(node)]


def kernel_of(attrs: Attrs, weights: Shape) -> Shape:
    """The (height, width) of the kernel, from the shape of the weights."""
    return nhwc(attrs, weights)[1:3]


def _output(attrs: Attrs, x: Shape, weights: Shape, bias: Shape | None, channels: int) -> list[Shape]:
    """Check the bias of a convolution with `channels` output channels, and give its output shape."""
    require(bias in (None, (channels,)), f"the bias must have shape [{channels}]")
    batch, height, width, _ = nhwc(attrs, x)
    return [laid_out(attrs, (batch, *Window.over(attrs, (height, width), kernel_of(attrs, weights)).output, channels))]


def _conv_shapes(attrs: Attrs, x: Shape, weights: Shape, bias: Shape | None = None) -> list[Shape]:
    groups, left = divmod(nhwc(attrs, x)[3], nhwc(attrs, weights)[3])
    require(left == 0 and weights[0] % groups == 0, "the weights do not fit the input's channels")
    return _output(attrs, x, weights, bias, weights[0])


def _depthwise_shapes(attrs: Attrs, x: Shape, weights: Shape, bias: Shape | None = None) -> list[Shape]:
    first, _, _, last = nhwc(attrs, weights)
    channels, one = (first, last) if attrs["channels_first"] else (last, first)
    require(one == 1 and channels % nhwc(attrs, x)[3] == 0, "the weights are no multiple of the input's channels")
    return _output(attrs, x, weights, bias, channels)


def _transpose_conv_shapes(attrs: Attrs, x: Shape, weights: Shape, bias: Shape | None = None) -> list[Shape]:
    batch, *image, channels = nhwc(attrs, x)
    units, *kernel, depth = nhwc(attrs, weights)
    require(channels == depth and bias in (None, (units,)), "the weights or the bias do not fit the channels")
    stride, crop = attrs["stride"], attrs["crop"]
    size = [(image[i] - 1) * stride[i] + kernel[i] - crop[i] - crop[i + 2] for i in (0, 1)]
    require(min(size) >= 1, "the crop leaves nothing")
    require(all(crop[i] >= 0 and -crop[i + 2] < stride[i] for i in (0, 1)), "the output grows by a stride or more")
    return [laid_out(attrs, (batch, *size, units))]


def _fully_connected_shapes(attrs: Attrs, x: Shape, weights: Shape, bias: Shape | None = None) -> list[Shape]:
    require(len(weights) == 2 and len(x) >= 1, "needs weights of rank 2 and an input of rank 1 or more")
    units, depth = weights
    require(bias in (None, (units,)), f"the bias must have shape [{units}]")
    if attrs["transpose_input"]:
        require(len(x) == 2 and x[0] == depth, "a transposed input has rank 2, with the weights' depth first")
        return [(x[1], units)]
    if attrs["keep_dims"]:
        require(x[-1] == depth, "the weights and the input differ in depth")
        return [(*x[:-1], units)]
    require(prod(x) % depth == 0, "the input cannot be flattened to rows of the weights' depth")
    return [(prod(x) // depth, units)]


def _batch_matmul_shapes(attrs: Attrs, a: Shape, b: Shape) -> list[Shape]:
    require(min(len(a), len(b)) >= 2, "needs rank 2 or more")
    rows, depth = a[:-3:-1] if attrs["transpose_a"] else a[-2:]
    other, columns = b[:-3:-1] if attrs["transpose_b"] else b[-2:]
    require(depth == other, "the operands differ in depth")
    return [(*broadcast(a[:-2], b[:-2]), rows, columns)]


def _convolve(over: Window, x: Array, weights: Array, bias: Array | None) -> Array:
    """Compute a convolution, grouped or not, as a matrix product. All arrays have their channels last."""
    patches = over.patches(x, 0.0)
    groups = x.shape[4] // weights.shape[4]
    rows = patches.reshape(len(x), -1, prod(over.kernel), groups, weights.shape[4]).transpose(0, 3, 1, 2, 4)
    columns = weights.reshape(len(weights), groups, weights.shape[1] // groups, -1).transpose(0, 1, 3, 2)
    y = (rows.reshape(*rows.shape[:3], -1) @ columns).transpose(0, 2, 1, 3)
    y = y.reshape(len(y), *patches.shape[1:4], -1)
    return y if bias is None else y + bias[:, None, None, None]


def _conv(attrs: Attrs, x: Array, weights: Array, bias: Array | None = None) -> list[Array]:
    x, weights = channels_last(attrs, x), channels_last(attrs, weights)
    return [channels_back(attrs, _convolve(Window.over(attrs, x.shape[2:4], weights.shape[2:4]), x, weights, bias))]


def spread(attrs: Attrs, x: Array, kernel: Shape, fill: float = 0) -> Array:
    """Insert `fill` between and around the pixels of an image (..., H, W, C), for a transposed convolution.

    A plain convolution of the result with the flipped kernel gives the transposed convolution of `x`.
    """
    rows, columns = attrs["stride"]
    top, left, bottom, right = attrs["crop"]
    height, width = ((n - 1) * s + 1 for n, s in zip(x.shape[-3:-1], (rows, columns)))
    size = (height + 2 * kernel[0] - 2, width + 2 * kernel[1] - 2)
    full = np.full((*x.shape[:-3], size[0] + rows, size[1] + columns, x.shape[-1]), fill, x.dtype)
    full[..., kernel[0] - 1 :, kernel[1] - 1 :, :][..., :height:rows, :width:columns, :] = x
    return full[..., top : size[0] - bottom, left : size[1] - right, :]


def _transpose_conv(attrs: Attrs, x: Array, weights: Array, bias: Array | None = None) -> list[Array]:
    weights = channels_last(attrs, weights)[:, :, ::-1, ::-1]
    x = spread(attrs, channels_last(attrs, x), weights.shape[2:4])
    over = Window.over({"stride": (1, 1), "padding": "valid"}, x.shape[2:4], weights.shape[2:4])
    return [channels_back(attrs, _convolve(over, x, weights, bias))]


def _depthwise(attrs: Attrs, x: Array, weights: Array, bias: Array | None = None) -> list[Array]:
    x = channels_last(attrs, x)
    taps = np.ascontiguousarray(weights[:, :, 0].transpose(0, 2, 3, 1) if attrs["channels_first"] else weights[:, 0])
    if taps.shape[3] > x.shape[4]:
        x = x.repeat(taps.shape[3] // x.shape[4], axis=4)
    y = np.einsum("snhwijc,sijc->snhwc", Window.over(attrs, x.shape[2:4], taps.shape[1:3]).patches(x, 0.0), taps)
    return [channels_back(attrs, y if bias is None else y + bias[:, None, None, None])]


def _fully_connected(attrs: Attrs, x: Array, weights: Array, bias: Array | None = None) -> list[Array]:
    """Compute alpha * x @ transpose(weights) + beta * bias."""
    x = x.swapaxes(1, 2) if attrs["transpose_input"] else x
    y = attrs["alpha"] * (x.reshape(len(x), -1, weights.shape[2]) @ weights.transpose(0, 2, 1))
    y = y if bias is None else y + attrs["beta"] * bias[:, None]
    return [y.reshape(len(y), *x.shape[1:-1], -1) if attrs["keep_dims"] else y]


def _batch_matmul(attrs: Attrs, a: Array, b: Array) -> list[Array]:
    a, b = aligned(a, b)
    return [(a.swapaxes(-1, -2) if attrs["transpose_a"] else a) @ (b.swapaxes(-1, -2) if attrs["transpose_b"] else b)]


_OFF = Option(bool, False)
_ONE = Option(float, 1.0)
_TRANSPOSED = {name: window.OPTIONS[name] for name in ("stride", "channels_first", "activation")}

_products = partial(Operator, sums_products=True, rescaling=Rescaling.PRODUCT, group="products")
_weighted = partial(_products, TWO_OR_THREE, has_weights=True)

OPERATORS = {
    "conv_2d": _weighted(_conv_shapes, _conv, window.OPTIONS, suits_float16=True),
    "depthwise_conv_2d": _weighted(_depthwise_shapes, _depthwise, window.OPTIONS),
    "transpose_conv": _weighted(
        _transpose_conv_shapes,
        _transpose_conv,
        {**_TRANSPOSED, "crop": Option(tuple[int, int, int, int], (0, 0, 0, 0))},
    ),
    "fully_connected": _weighted(
        _fully_connected_shapes,
        _fully_connected,
        {"keep_dims": _OFF, "transpose_input": _OFF, "alpha": _ONE, "beta": _ONE, **ACTIVATION},
        suits_float16=True,
    ),
    "batch_matmul": _products(TWO, _batch_matmul_shapes, _batch_matmul, {"transpose_a": _OFF, "transpose_b": _OFF}),
}
