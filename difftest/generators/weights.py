"""Draws weights and biases."""

from dataclasses import replace
from math import prod, sqrt

import numpy as np

from difftest.formats.constraints import BIAS_LIMIT, bias_scales
from difftest.generators.builder import Builder
from difftest.generators.numbers import SCALES, log_uniform
from difftest.generators.style import spread
from difftest.graph import DTYPES, Array, Quantization, Shape, Tensor


def with_weights(builder: Builder, x: Tensor, shape: Shape, axis: int) -> list[Tensor]:
    """Draw weights and mostly a bias, and return a node's inputs. `axis` runs along the output channels."""
    weights = _weights(builder, x, shape, axis)
    if builder.choose.chance(0.15) or (builder.style.half and x.quantization):  # float16 cannot hold an int32
        return [x, weights]
    return [x, weights, _bias(builder, x, weights, shape[axis])]


def _type(builder: Builder, x: Tensor) -> str:
    """Draw a type of weights that goes with the input `x`."""
    choose, style = builder.choose, builder.style
    if x.is_float and (style.portable or not style.exotic):
        return x.dtype
    if style.portable:
        if x.dtype == "uint8":
            return "uint8"
        return "int4" if style.exotic and choose.chance(0.6) else "int8"
    return choose.pick(("int4", "uint4", "int8", "uint8") if style.exotic else ("int8", "int8", "uint8"))


def _weights(builder: Builder, x: Tensor, shape: Shape, axis: int) -> Tensor:
    """Draw weights, scaled so that outputs stay about as large as inputs, where activations still have an effect."""
    choose, rng, style = builder.choose, builder.rng, builder.style
    dtype = _type(builder, x)
    most = 7 if DTYPES[dtype].bits == 4 else 127
    least = -most if style.portable else -most - 1
    scale = log_uniform(rng, 0.4, 2.5) / (0.575 * most * sqrt(prod(shape) / shape[axis]))
    steps = rng.integers(least, most + 1, shape)
    if (style.extreme or style.large) and choose.chance(0.25):  # the largest sums that there are
        steps = np.where(rng.random(shape) < choose.pick((0, 0.5, 1)), -most, most)
    if dtype == x.dtype and x.is_float:
        return builder.constant("w", dtype, steps * scale, None)
    middle = DTYPES[dtype].middle
    asymmetric = not DTYPES[dtype].is_signed or style.freely_exotic
    offset = int(rng.integers(-most // 3, most // 3 + 1)) if asymmetric and choose.chance(0.5) else 0
    quantization = Quantization.per_tensor(scale, middle + offset)
    if style.freely_exotic and choose.chance(0.6):
        quantization = spread(choose, rng, quantization, dtype, shape)
    elif (dtype != "uint8" or not style.portable) and choose.chance(0.7 if middle == 0 else 0.3):
        scales = scale * _channel_factors(builder, shape[axis])
        quantization = replace(quantization, axis=axis).holding(scales, np.full(shape[axis], middle + offset))
    return builder.constant("w", dtype, steps + middle, style.stored(quantization))


def _channel_factors(builder: Builder, channels: int) -> Array:
    """Draw the factor by which each channel's scale differs from the tensor's.

    Extreme ones mimic a folded batch normalization, which leaves scales far apart, and dead channels near 1e-8.
    """
    if builder.style.extreme and builder.choose.chance(0.6):
        return np.where(builder.rng.random(channels) < 0.5, 1.0, 10.0 ** builder.rng.uniform(-7, 2, channels))
    return 3.0 ** builder.rng.uniform(-1, 0.5, channels)


def _bias(builder: Builder, x: Tensor, weights: Tensor, channels: int) -> Tensor:
    """Draw a bias. It has the accumulator's scale if there is one, except at times in a graph that is not portable."""
    rng, style = builder.rng, builder.style
    real = rng.uniform(-1, 1, channels)
    if x.quantization is None or weights.quantization is None:
        return builder.constant("b", style.float_type, real, None)
    step = max(map(abs, x.quantization.scale))
    real *= step * x.type.span / 6.5
    per_channel = len(weights.quantization.scale) == channels and weights.quantization.axis is not None
    if x.quantization.axis is None and (per_channel or weights.quantization.axis is None):
        scales = bias_scales(x, weights)
    else:
        scales = np.array([max(SCALES[0], step * max(weights.quantization.scale))])
        per_channel = False
    if not style.portable and builder.choose.chance(0.25):
        scales = scales * log_uniform(rng, 0.25, 8)
    dtype = style.constraints.bias_type(x.dtype)
    steps = np.clip(np.rint(real / scales), -BIAS_LIMIT[dtype], BIAS_LIMIT[dtype])
    return builder.constant("b", dtype, steps, Quantization.symmetric(scales, 0 if per_channel else None))
