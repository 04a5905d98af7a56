"""Draws convolutions and fully connected layers, with their weights and biases."""

from math import prod, sqrt

import numpy as np

from difftest.formats.tflite.rules import bias_scales
from difftest.generators.builder import MAX_ELEMENTS, Builder, Strategy, is_image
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
    dtype = x.dtype if builder.portable else choose.pick(("int8", "int8", "uint8"))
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
    real = builder.rng.uniform(-1, 1, shape[axis]) * (1 if x.is_float else 40 * x.scale)
    if weights.quantization is None:
        return [x, weights, builder.constant("b", real.astype(np.float32), None)]
    scales = bias_scales(x, weights)
    if not builder.portable and builder.choose.chance(0.25):
        scales = scales * log_uniform(builder.rng, 0.25, 8)
    quantization = Quantization.symmetric(scales, None if weights.quantization.axis is None else 0)
    return [x, weights, builder.constant("b", np.rint(real / scales).astype(np.int32), quantization)]


def _conv(builder: Builder, op: str, x: Tensor) -> None:
    attrs, kernel = draw_window(builder, x, dilated=True, explicit_padding=True)
    batch, height, width, channels = nhwc(attrs, x.shape)
    if op == "conv_2d":
        shape, axis = laid_out(attrs, (builder.channels(batch * height * width), *kernel, channels)), 0
    else:
        channels *= max(1, min(builder.choose.pick((1, 1, 1, 1, 2, 2, 3, 4, 8)), MAX_ELEMENTS // prod(x.shape)))
        shape, axis = ((channels, 1, *kernel), 0) if attrs["channels_first"] else ((1, *kernel, channels), 3)
    builder.add(op, _operands(builder, x, shape, axis), ("defaults", "auto_pad"), **attrs)


def _fully_connected(builder: Builder, op: str, x: Tensor) -> None:
    keep_dims, depth = builder.choose.chance(0.4), x.shape[-1]
    if not keep_dims and len(x.shape) > 2 and prod(x.shape[1:]) <= 512 and builder.choose.chance(0.6):
        depth = prod(x.shape[1:])
    operands = _operands(builder, x, (builder.channels(prod(x.shape) // depth), depth), 0)
    builder.add(op, operands, ("defaults", "matmul"), keep_dims=keep_dims, activation=builder.activation())


STRATEGIES = {
    "conv_2d": Strategy(_conv, is_image, weight=4),
    "depthwise_conv_2d": Strategy(_conv, is_image, weight=3),
    "fully_connected": Strategy(_fully_connected, weight=2),
}
