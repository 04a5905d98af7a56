"""Bulk data and scales, from a seeded NumPy generator."""

import math

import numpy as np
from numpy.random import Generator

from difftest.graph import INTEGER_RANGE, Array, Quantization, Tensor

SAMPLES = 3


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


def samples(rng: Generator, tensor: Tensor) -> Array:
    """One sample over the whole range, one close to real zero, and one with many extremes."""
    unit = rng.random((SAMPLES, *tensor.shape))
    if tensor.is_float:
        unit[1] = 0.5 + (unit[1] - 0.5) / 4
        return ((unit - 0.5) * log_uniform(rng, 1, 30)).astype(np.float32)
    lowest, highest = INTEGER_RANGE[tensor.dtype]
    steps = lowest + unit * (highest - lowest + 1)
    steps[1] = tensor.zero_point + (unit[1] - 0.5) * (highest - lowest) / 4
    steps[2] += (unit[2] - rng.random()) * (highest - lowest)
    return tensor.clamp(np.floor(steps)).astype(tensor.dtype)


def calibrated(rng: Generator, real: Array, dtype: str) -> Quantization:
    """Parameters that fit the values that occur, so that the output is neither constant nor saturated.

    A share is made too narrow on purpose, to test the clamp, and a share gets a power of two, which makes ties.
    """
    lowest, highest = INTEGER_RANGE[dtype]
    smallest, largest = min(float(real.min()), 0.0), max(float(real.max()), 0.0)
    if largest - smallest < 1e-4:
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
