"""Draws tensors' values, scales and zero points from a seeded NumPy generator."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from difftest.graph import DTYPES, Array, Quantization, Tensor

SAMPLES = 4
"""The number of sets of inputs in a drawn case."""

CALIBRATION_SAMPLES = 3
"""The samples that outputs are calibrated on. The last one follows a pattern, and would crowd the others together."""

SCALES = (1e-12, 1e9)
"""The smallest and the largest scale to draw. The product of two scales, over a third, then stays a normal float32."""


def log_uniform(rng: Generator, lowest: float, highest: float) -> float:
    """A number between two positive limits, whose logarithm is uniform."""
    return lowest * (highest / lowest) ** rng.random()


def input_parameters(rng: Generator, dtype: str) -> Quantization:
    """A scale and zero point for an input, whose real range is then about 1 to 40 wide.

    Some scales are powers of two, and many zero points lie in the middle or at the bottom of the type.
    """
    lowest, highest = DTYPES[dtype].range
    scale = log_uniform(rng, 0.004, 0.15) * 256 / (highest - lowest + 1)
    roll = rng.random()
    if roll < 0.1:
        scale = 2.0 ** round(math.log2(scale))
    if roll < 0.3:
        return Quantization.per_tensor(scale, DTYPES[dtype].middle)
    if roll < 0.42:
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
"""The patterns of the last sample. Each maps uniform noise to positions in the type's range, from 0 to 1.

Real zero lies at the position `zero`, and `level` is one more random number from 0 to 1.
"""
_PATTERNS = list(PATTERNS.values())


def samples(rng: Generator, tensor: Tensor) -> Array:
    """Draw four samples of stored values: over the whole range, near real zero, with many extremes, and patterned."""
    unit = rng.random((SAMPLES, *tensor.shape))
    dtype = tensor.type
    zero = 0.5 if dtype.is_float else (tensor.zero_point - dtype.lowest) / (dtype.span + 1)
    pattern, level, shift = rng.random(3).tolist()
    unit[1] = zero + (unit[1] - 0.5) / 4
    unit[3] = _PATTERNS[int(pattern * len(_PATTERNS))](unit[3, ...], zero, level)
    if dtype.is_float:
        return ((unit - 0.5) * 30**shift).astype(tensor.dtype)
    unit[2] += unit[2] - shift
    return dtype.clamp(np.floor(dtype.lowest + unit * (dtype.span + 1))).astype(dtype.storage)


def calibrated(rng: Generator, real: Array, dtype: str) -> Quantization:
    """A scale and zero point that fit the `real` values, so that an output is neither constant nor saturated.

    A share is made too narrow on purpose, to test the clamp, and a share gets a power of two, which makes ties.
    """
    lowest, highest = DTYPES[dtype].range
    smallest, largest = min(float(real.min()), 0.0), max(float(real.max()), 0.0)
    if not SCALES[0] < (largest - smallest) / (highest - lowest) < SCALES[1]:
        return input_parameters(rng, dtype)
    centred, narrow, power_of_two, jitter = rng.random(4).tolist()
    if centred < 0.2:
        largest = max(largest, -smallest)
        smallest = -largest
    width_factor = 0.3 + 0.5 * jitter if narrow < 0.15 else 1 + 0.2 * jitter
    scale = (largest - smallest) / (highest - lowest) * width_factor
    if power_of_two < 0.08:
        scale = 2.0 ** math.ceil(math.log2(scale))
    zero_point = lowest + math.floor((highest - lowest) * (-smallest / (largest - smallest)) + 0.5)
    return Quantization.per_tensor(scale, zero_point)
