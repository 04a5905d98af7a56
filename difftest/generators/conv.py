"""Draws convolutions and fully connected layers, with their weights and biases."""

from math import prod, sqrt
from typing import Any

import numpy as np

from difftest.formats.tflite.rules import bias_scales
from difftest.generators.builder import MAX_ELEMENTS, Builder, Strategy, is_image, may_grow
from difftest.generators.numbers import log_uniform
from difftest.generators.window import draw_window
from difftest.graph import Quantization, Shape, Tensor
from difftest.ops.window import laid_out, nhwc


def _weights(builder: Builder, x: Tensor, shape: Shape, axis: int) -> Tensor:
    """Scaled so that outputs stay about as large as inputs, where activations still have an effect."""
    choose, rng = builder.choose, builder.rng
    scale = log_uniform(rng, 0.4, 2.5) / (73 * sqrt(prod(shape) / shape[axis]))
    steps = rng.integers(-127, 128, shape)
    if x.is_float:
        return builder.constant("w", (steps * scale).astype(np.float32), None)
    dtype = x.dtype.replace("16", "8") if builder.portable else choose.pick(("int8", "int8", "uint8"))
    if dtype == "uint8":
        zero_point = choose.pick((128, int(rng.integers(90, 166))))
        return builder.constant("w", (steps + 128).astype(np.uint8), Quantization.per_tensor(scale, zero_point))
    if choose.chance(0.7):
        quantization = Quantization.symmetric(scale * 3.0 ** rng.uniform(-1, 0.5, shape[axis]), axis)
    else:
        quantization = Quantization.per_tensor(scale, 0)
    return builder.constant("w", steps.astype(np.int8), quantization)


def _operands(builder: Builder, x: Tensor, shape: Shape, axis: int) -> list[Tensor]:
    weights = _weights(builder, x, shape, axis)
    if builder.choose.chance(0.15):
        return [x, weights]
    real = builder.rng.uniform(-1, 1, shape[axis]) * (
        1 if x.is_float else x.scale * (10000 if x.dtype.endswith("16") else 40)
    )
    if weights.quantization is None:
        return [x, weights, builder.constant("b", real.astype(np.float32), None)]
    scales = bias_scales(x, weights)
    if not builder.portable and builder.choose.chance(0.25):
        scales = scales * log_uniform(builder.rng, 0.25, 8)
    quantization = Quantization.symmetric(scales, None if weights.quantization.axis is None else 0)
    steps = np.rint(real / scales).astype(np.int64 if builder.portable and x.dtype == "int16" else np.int32)
    return [x, weights, builder.constant("b", steps, quantization)]


_SPELLINGS = ("defaults", "auto_pad", "qlinear", "integer")


def _conv(builder: Builder, op: str, x: Tensor) -> None:
    attrs, kernel = draw_window(builder, x, dilated=True, explicit_padding=True)
    batch, height, width, channels = nhwc(attrs, x.shape)
    if op == "conv_2d":
        divisors = [groups for groups in (2, 3, 4) if channels % groups == 0]
        groups = builder.choose.pick(divisors) if divisors and builder.choose.chance(0.2) else 1
        units = -(-builder.channels(batch * height * width) // groups) * groups
        shape, axis = laid_out(attrs, (units, *kernel, channels // groups)), 0
    else:
        channels *= max(1, min(builder.choose.pick((1, 1, 1, 1, 2, 2, 3, 4, 8)), MAX_ELEMENTS // prod(x.shape)))
        shape, axis = ((channels, 1, *kernel), 0) if attrs["channels_first"] else ((1, *kernel, channels), 3)
    builder.add(op, _operands(builder, x, shape, axis), _SPELLINGS, **attrs)


def _transpose_conv(builder: Builder, op: str, x: Tensor) -> None:
    choose, attrs = builder.choose, builder.layout()
    batch, height, width, channels = nhwc(attrs, x.shape)
    most = 3 if batch * height * width <= 256 else 1
    stride, kernel = ((choose.integer(1, limit), choose.integer(1, limit)) for limit in (most, 4))
    style = choose.pick(("valid", "same") if builder.portable else ("valid", "same", "explicit"))
    before, after = [0, 0], [-choose.integer(0, s - 1) if choose.chance(0.25) else 0 for s in stride]
    for i, (k, s) in enumerate(zip(kernel, stride)):
        if style == "same":
            before[i] = max(0, k - s) // 2
            after[i] = k - s - before[i]
        elif style == "explicit":
            before[i] = choose.integer(0, k - 1)
            after[i] = choose.integer(1 - s, k - 1 - before[i])
    units = builder.channels(batch * (height * stride[0] + 3) * (width * stride[1] + 3))
    operands = _operands(builder, x, laid_out(attrs, (units, *kernel, channels)), 0)
    builder.add(
        op, operands, ("defaults",), stride=stride, crop=(*before, *after), activation=builder.activation(), **attrs
    )


def _fully_connected(builder: Builder, op: str, x: Tensor) -> None:
    choose = builder.choose
    attrs: dict[str, Any] = {"keep_dims": choose.chance(0.4), "activation": builder.activation()}
    depth = x.shape[-1]
    if not attrs["keep_dims"] and len(x.shape) > 2 and prod(x.shape[1:]) <= 1024 and choose.chance(0.6):
        depth = prod(x.shape[1:])
    if not (builder.portable or attrs["keep_dims"]) and choose.chance(0.4):
        attrs.update(alpha=choose.pick((1.0, 0.5, 2.0, -1.5)), beta=choose.pick((1.0, 0.5, 2.0, 0.0)))
    if not builder.portable and len(x.shape) == 2 and choose.chance(0.4):
        attrs["keep_dims"], attrs["transpose_input"], depth = False, True, x.shape[0]
    operands = _operands(builder, x, (builder.channels(prod(x.shape) // depth), depth), 0)
    builder.add(op, operands, ("defaults", "matmul", "columns", "qlinear", "integer"), **attrs)


def _batch_matmul(builder: Builder, op: str, x: Tensor) -> None:
    choose = builder.choose
    attrs: dict[str, Any] = {"transpose_a": choose.chance(0.25), "transpose_b": choose.chance(0.4)}
    depth = x.shape[-2 if attrs["transpose_a"] else -1]
    columns = builder.channels(prod(x.shape) // depth)
    batch = tuple(1 if choose.chance(0.3) else length for length in x.shape[choose.integer(0, len(x.shape) - 2) : -2])
    shape = (*batch, columns, depth) if attrs["transpose_b"] else (*batch, depth, columns)
    squares = attrs["transpose_a"] != attrs["transpose_b"] and prod(x.shape) ** 2 <= MAX_ELEMENTS * depth**2
    other = x if squares and choose.chance(0.3) else builder.operand(shape, x.dtype)
    builder.add(op, [x, other], ("qlinear", "integer"), **attrs)


STRATEGIES = {
    "conv_2d": Strategy(_conv, is_image, weight=8),
    "depthwise_conv_2d": Strategy(_conv, is_image, weight=5),
    "transpose_conv": Strategy(_transpose_conv, lambda x: is_image(x) and may_grow(x), weight=3),
    "fully_connected": Strategy(_fully_connected, weight=4),
    "batch_matmul": Strategy(_batch_matmul, lambda x: len(x.shape) >= 2, weight=2),
}
