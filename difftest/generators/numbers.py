"""Bulk data and scales, from a seeded NumPy generator."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from difftest.graph import INTEGER_RANGE, Array, Quantization, Tensor

SAMPLES, CALIBRATION_SAMPLES = 4, 3
"""The last sample follows a pattern. It takes no part in calibration, where it would crowd the others together."""

SCALES = (1e-12, 1e9)
"""The product of two scales, over a third, then stays a normal float32."""


def log_uniform(rng: Generator, lowest: float, highest: float) -> float:
    return lowest * (highest / lowest) ** rng.random()


def input_parameters(rng: Generator, dtype: str) -> Quantization:
    lowest, highest = INTEGER_RANGE[dtype]
    scale, style = log_uniform(rng, 0.004, 0.15) * 256 / (highest - lowest + 1), rng.random()
    if style < 0.1:
        scale = 2.0 ** round(math.log2(scale))
    if style < 0.3:
        return Quantization.per_tensor(scale, (lowest + highest + 1) // 2)
    if style < 0.42:
        return Quantization.per_tensor(scale, lowest)
    return Quantization.per_tensor(scale, lowest + int(rng.random() * (highest - lowest + 1)))


def _dominant(unit: Array, zero: float, level: float) -> Array:
    return np.where(unit == unit.max(-1, keepdims=True), 1, unit * level / 4) if unit.ndim else unit


PATTERNS: dict[str, Callable[[Array, float, float], Array]] = {
    "one dominant element in each row": _dominant,
    "flat": lambda unit, zero, level: 0 * unit + level,
    "nearly flat": lambda unit, zero, level: level + unit / 100,
    "all negative": lambda unit, zero, level: unit * zero,
    "the extreme of one sign": lambda unit, zero, level: 0 * unit + round(level),
    "both extremes": lambda unit, zero, level: unit.round(),
    "three values, so that elements tie": lambda unit, zero, level: zero + (np.floor(3 * unit) - 1) * level / 8,
}
"""Each turns noise into positions within the type's range, from 0 to 1. Real zero lies at `zero`."""
_PATTERNS = list(PATTERNS.values())


def samples(rng: Generator, tensor: Tensor) -> Array:
    """One sample over the whole range, one close to real zero, one with many extremes, and one with a pattern."""
    unit = rng.random((SAMPLES, *tensor.shape))
    lowest, highest = (-1, 1) if tensor.is_float else INTEGER_RANGE[tensor.dtype]
    zero = (tensor.zero_point - lowest) / (highest - lowest + (not tensor.is_float))
    pattern, level, shift = rng.random(3).tolist()
    unit[1] = zero + (unit[1] - 0.5) / 4
    unit[3] = _PATTERNS[int(pattern * len(_PATTERNS))](unit[3, ...], zero, level)
    if tensor.is_float:
        return ((unit - 0.5) * 30**shift).astype(tensor.dtype)
    unit[2] += unit[2] - shift
    return tensor.clamp(np.floor(lowest + unit * (highest - lowest + 1))).astype(tensor.storage)


def calibrated(rng: Generator, real: Array, dtype: str) -> Quantization:
    """Parameters that fit the values that occur, so that the output is neither constant nor saturated.

    A share is made too narrow on purpose, to test the clamp, and a share gets a power of two, which makes ties.
    """
    lowest, highest = INTEGER_RANGE[dtype]
    smallest, largest = min(float(real.min()), 0.0), max(float(real.max()), 0.0)
    if not SCALES[0] < (largest - smallest) / (highest - lowest) < SCALES[1]:
        return input_parameters(rng, dtype)
    centred, narrow, power_of_two, jitter = rng.random(4).tolist()
    if centred < 0.2:
        largest = max(largest, -smallest)
        smallest = -largest
    scale = (largest - smallest) / (highest - lowest) * (0.3 + 0.5 * jitter if narrow < 0.15 else 1 + 0.2 * jitter)
    if power_of_two < 0.08:
        scale = 2.0 ** math.ceil(math.log2(scale))
    zero_point = lowest + math.floor((highest - lowest) * (-smallest / (largest - smallest)) + 0.5)
    return Quantization.per_tensor(scale, zero_point)
