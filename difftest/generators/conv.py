"""Draws convolutions and fully connected layers, with their weights and biases."""

from math import ceil, prod
from typing import Any

from difftest.generators.builder import MAX_ELEMENTS, Builder, Strategy, is_image, may_grow
from difftest.generators.weights import with_weights
from difftest.generators.window import draw_window
from difftest.graph import Shape, Tensor
from difftest.ops.window import laid_out, nhwc

_SPELLINGS = ("defaults", "auto_pad", "qlinear", "integer")


def add_conv(
    builder: Builder, op: str, x: Tensor, kernel: Shape, units: int, attrs: dict[str, Any], groups: int = 1
) -> Tensor:
    """Append a conv_2d or a depthwise_conv_2d with `units` output channels. Its weights and bias are drawn."""
    if op == "conv_2d":
        shape, axis = laid_out(attrs, (units, *kernel, nhwc(attrs, x.shape)[3] // groups)), 0
    elif attrs["channels_first"]:
        shape, axis = (units, 1, *kernel), 0
    else:
        shape, axis = (1, *kernel, units), 3
    return builder.add(op, with_weights(builder, x, shape, axis), _SPELLINGS, **attrs)


def _conv(builder: Builder, op: str, x: Tensor) -> None:
    choose = builder.choose
    attrs, kernel = draw_window(builder, x, dilated=True, explicit_padding=True)
    batch, height, width, channels = nhwc(attrs, x.shape)
    if op == "conv_2d":
        divisors = [groups for groups in (2, 3, 4, channels) if channels % groups == 0 and groups <= 16]
        groups = choose.pick(divisors) if divisors and choose.chance(0.2) else 1
        units = builder.channels(max(batch * height * width, channels * prod(kernel) // 16))
        add_conv(builder, op, x, kernel, ceil(units / groups) * groups, attrs, groups)
    else:
        multiplier = max(1, min(choose.pick((1, 1, 1, 1, 2, 2, 3, 4, 8)), MAX_ELEMENTS // prod(x.shape)))
        add_conv(builder, op, x, kernel, channels * multiplier, attrs)


def _transpose_conv(builder: Builder, op: str, x: Tensor) -> None:
    choose, attrs = builder.choose, builder.layout()
    batch, height, width, channels = nhwc(attrs, x.shape)
    max_stride = 3 if batch * height * width <= 256 else 1
    stride = (choose.integer(1, max_stride), choose.integer(1, max_stride))
    kernel = (choose.integer(1, 4), choose.integer(1, 4))
    padding = choose.pick(("valid", "same") if builder.portable else ("valid", "same", "explicit"))
    # What is cropped from the output's edges. A negative crop adds rows or columns.
    before = [0, 0]
    after = [-choose.integer(0, s - 1) if choose.chance(0.25) else 0 for s in stride]
    for i, (k, s) in enumerate(zip(kernel, stride)):
        if padding == "same":
            before[i] = max(0, k - s) // 2
            after[i] = k - s - before[i]
        elif padding == "explicit":
            before[i] = choose.integer(0, k - 1)
            after[i] = choose.integer(1 - s, k - 1 - before[i])
    units = builder.channels(batch * (height * stride[0] + 3) * (width * stride[1] + 3))
    operands = with_weights(builder, x, laid_out(attrs, (units, *kernel, channels)), axis=0)
    builder.add(
        op, operands, ("defaults",), stride=stride, crop=(*before, *after), activation=builder.activation(), **attrs
    )


def _fully_connected(builder: Builder, op: str, x: Tensor) -> None:
    choose = builder.choose
    attrs: dict[str, Any] = {"keep_dims": choose.chance(0.4), "activation": builder.activation()}
    depth = x.shape[-1]
    max_depth = 4096 if builder.style.large else 1024
    can_flatten = not attrs["keep_dims"] and len(x.shape) > 2 and prod(x.shape[1:]) <= max_depth
    if can_flatten and choose.chance(0.6):
        depth = prod(x.shape[1:])
    if not (builder.portable or attrs["keep_dims"]) and choose.chance(0.4):
        attrs.update(alpha=choose.pick((1.0, 0.5, 2.0, -1.5)), beta=choose.pick((1.0, 0.5, 2.0, 0.0)))
    if not builder.portable and len(x.shape) == 2 and choose.chance(0.4):
        attrs.update(keep_dims=False, transpose_input=True)
        depth = x.shape[0]
    units = builder.channels(max(prod(x.shape) // depth, depth // 16))
    operands = with_weights(builder, x, (units, depth), axis=0)
    builder.add(op, operands, ("defaults", "matmul", "columns", "qlinear", "integer"), **attrs)


def _batch_matmul(builder: Builder, op: str, x: Tensor) -> None:
    choose = builder.choose
    attrs: dict[str, Any] = {"transpose_a": choose.chance(0.25), "transpose_b": choose.chance(0.4)}
    depth = x.shape[-2 if attrs["transpose_a"] else -1]
    columns = builder.channels(max(prod(x.shape) // depth, depth // 4))
    # The other operand may lack leading batch axes, or broadcast along them.
    first_axis = choose.integer(0, len(x.shape) - 2)
    batch = tuple(1 if choose.chance(0.3) else length for length in x.shape[first_axis:-2])
    shape = (*batch, columns, depth) if attrs["transpose_b"] else (*batch, depth, columns)
    can_square = attrs["transpose_a"] != attrs["transpose_b"] and prod(x.shape) ** 2 <= MAX_ELEMENTS * depth**2
    other = x if can_square and choose.chance(0.3) else builder.operand(shape, x.dtype)
    builder.add(op, [x, other], ("qlinear", "integer"), **attrs)


STRATEGIES = {
    "conv_2d": Strategy(_conv, is_image, weight=8),
    "depthwise_conv_2d": Strategy(_conv, is_image, weight=5),
    "transpose_conv": Strategy(_transpose_conv, lambda x: is_image(x) and may_grow(x), weight=3),
    "fully_connected": Strategy(_fully_connected, weight=4),
    "batch_matmul": Strategy(_batch_matmul, lambda x: len(x.shape) >= 2, weight=2),
}
