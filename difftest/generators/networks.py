"""Draws blocks from real networks, which optimizers look for as a whole."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

from difftest.generators.builder import MAX_ELEMENTS, Builder, is_image
from difftest.generators.conv import add_conv
from difftest.generators.elementwise import add_prelu
from difftest.generators.weights import with_weights
from difftest.graph import Shape, Tensor
from difftest.ops import OPERATORS
from difftest.ops.window import nhwc


@dataclass(frozen=True)
class Block:
    """A fixed pattern of several nodes."""

    ops: tuple[str, ...]
    """The operators of its nodes, in order."""
    grow: Callable[[Builder, Tensor], object]
    """`grow(builder, x)` appends its nodes, with `x` as their input."""
    accepts: Callable[[Tensor], bool] = lambda x: is_image(x) and prod(x.shape) <= MAX_ELEMENTS // 2
    """Whether a tensor can be `x`."""
    shape: Callable[[Builder], Shape] = Builder.small_image_shape
    """Draws a shape that it accepts, for when a new input is needed."""


def _layout(builder: Builder) -> dict[str, Any]:
    return {"channels_first": builder.channels_first}


def _channels(builder: Builder, x: Tensor) -> int:
    return nhwc(_layout(builder), x.shape)[3]


def _pointwise(builder: Builder, x: Tensor, units: int, activation: str = "none") -> Tensor:
    """Append a 1 by 1 convolution."""
    return add_conv(builder, "conv_2d", x, (1, 1), units, {**_layout(builder), "activation": activation})


def _inverted_residual(builder: Builder, x: Tensor) -> None:
    """Append MobileNetV2's block: widen the channels, filter each, narrow them again, and add the input."""
    channels = _channels(builder, x)
    kernel = builder.choose.pick(((3, 3), (5, 5)))
    wide = channels * min(builder.choose.pick((2, 3, 6)), MAX_ELEMENTS // prod(x.shape))
    attrs = {**_layout(builder), "padding": "same", "activation": "relu6"}
    filtered = add_conv(builder, "depthwise_conv_2d", _pointwise(builder, x, wide, "relu6"), kernel, wide, attrs)
    builder.add("add", [x, _pointwise(builder, filtered, channels)], ("qlinear",))


def _squeeze_and_excite(builder: Builder, x: Tensor) -> None:
    """Append a block that multiplies each channel by a gate, which is computed from the channels' means."""
    channels = _channels(builder, x)
    squeezed = builder.add("mean", [x], ("global_pool", "negative_axis"), axes=builder.spatial_axes, keep_dims=True)
    excited = _pointwise(builder, _pointwise(builder, squeezed, max(1, channels // 4), "relu"), channels)
    builder.add("mul", [x, builder.add("logistic", [excited], ("qlinear",))], ("qlinear",))


def _attention(builder: Builder, x: Tensor) -> None:
    """Append self-attention: softmax(queries times keys) times the input."""
    shape = (builder.choose.pick((4, 8, 16)), x.shape[-1])
    queries = builder.add("fully_connected", with_weights(builder, x, shape, axis=0), ("matmul",), keep_dims=True)
    keys = builder.add("fully_connected", with_weights(builder, x, shape, axis=0), ("matmul",), keep_dims=True)
    scores = builder.add("batch_matmul", [queries, keys], transpose_b=True)
    weights = builder.add("softmax", [scores], ("negative_axis",), axis=len(x.shape) - 1)
    builder.add("batch_matmul", [weights, x], ("qlinear",))


def _tokens(builder: Builder) -> Shape:
    """Draw the shape of a sequence: optional batch axes, then tokens, then channels."""
    choose = builder.choose
    return (*choose.pick(((), (1,), (2,), (1, 2), (2, 3))), choose.integer(2, 12), builder.channels(72))


def _prelu_and_pool(builder: Builder, x: Tensor) -> None:
    """Append a convolution, a prelu and a max pool."""
    attrs = {**_layout(builder), "padding": "same"}
    units = builder.channels(prod(x.shape) // _channels(builder, x))
    y = add_prelu(builder, "prelu", add_conv(builder, "conv_2d", x, (3, 3), units, attrs))
    builder.add("max_pool_2d", [y], ("defaults",), kernel=builder.choose.pick(((2, 2), (3, 3))), stride=(2, 2), **attrs)


def _heads(builder: Builder, x: Tensor) -> None:
    """Append a detector's heads: classes, boxes and a score, all from one input."""
    classes = _pointwise(builder, x, builder.choose.integer(2, 5))
    rows = builder.add(
        "reshape", [classes], ("bare",), shape=(prod(classes.shape) // classes.shape[3], classes.shape[3])
    )
    builder.add("softmax", [rows], axis=1)
    _pointwise(builder, x, 4)
    builder.add("logistic", [_pointwise(builder, x, 1)])


def _padded(op: str) -> Block:
    """A block of a pad and then `op`. Converters write padding as a node of its own, and optimizers fold it back in."""

    def grow(builder: Builder, x: Tensor) -> None:
        choose, axes = builder.choose, builder.spatial_axes
        pads = tuple((choose.integer(0, 1), 1) if axis in axes else (0, 0) for axis in range(4))
        y = builder.add("pad", [x], ("bare", "defaults"), pads=pads)
        kernel = tuple(min(y.shape[axis], choose.pick((3, 2))) for axis in axes)
        attrs = {**_layout(builder), "stride": choose.pick(((1, 1), (2, 2))), "activation": builder.activation()}
        if not OPERATORS[op].has_weights:
            builder.add(op, [y], kernel=kernel, **attrs)
        else:
            add_conv(builder, op, y, kernel, _channels(builder, x), attrs)

    return Block(("pad", op), grow)


BLOCKS = {
    "inverted residual": Block(("conv_2d", "depthwise_conv_2d", "conv_2d", "add"), _inverted_residual),
    "squeeze and excite": Block(("mean", "conv_2d", "conv_2d", "logistic", "mul"), _squeeze_and_excite),
    "attention": Block(
        ("fully_connected", "fully_connected", "batch_matmul", "softmax", "batch_matmul"),
        _attention,
        lambda x: 2 <= len(x.shape) <= 4 and prod(x.shape[:-1]) * max(16, x.shape[-2]) <= MAX_ELEMENTS,
        _tokens,
    ),
    "PReLU with pooling": Block(("conv_2d", "prelu", "max_pool_2d"), _prelu_and_pool),
    "several heads": Block(("conv_2d", "reshape", "softmax", "conv_2d", "conv_2d", "logistic"), _heads),
    **{f"padded {op}": _padded(op) for op in ("conv_2d", "depthwise_conv_2d", "average_pool_2d", "max_pool_2d")},
}
