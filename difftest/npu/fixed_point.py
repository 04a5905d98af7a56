"""Fixed-point arithmetic on int32 values, held in int64 arrays so that products do not overflow."""

import math
from typing import Any

import numpy as np

from difftest.graph import Array
from difftest.npu.hardware import Rounding

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


def saturate(x: Array) -> Array:
    """Clamp to int32."""
    return np.minimum(np.maximum(x, INT32_MIN), INT32_MAX)


def wrap(x: Array, bits: int) -> Array:
    """Wrap around as a signed integer of `bits` does."""
    half = 1 << (bits - 1)
    return ((x + half) & (2 * half - 1)) - half


def high_multiply(a: Array, b: Any) -> Array:
    """Multiply two Q0.31 fractions: a * b / 2^31, ties upward."""
    return saturate((a * b + (1 << 30)) >> 31)


def rounding_shift(x: Array, bits: Any) -> Array:
    """Divide by 2^bits, ties away from zero."""
    return np.sign(x) * ((np.abs(x) + ((1 << bits) >> 1)) >> bits)


def quantize_multiplier(real: Any, bits: int) -> tuple[Array, Array]:
    """Split a real multiplier into (m, shift), with real = m * 2^(shift - 31).

    m has `bits` significant bits, the sign included.
    """
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    multiplier = np.floor(fraction * 2.0 ** (bits - 1) + 0.5).astype(np.int64) << (32 - bits)
    carry = multiplier >> 31
    shift = exponent + carry
    return np.where(shift < -31, 0, multiplier >> carry), np.clip(shift, -31, 30)


def rescale(x: Array, multiplier: Array, shift: Array, rounding: Rounding, wide: bool = False) -> Array:
    """Compute x * multiplier * 2^(shift - 31). A `wide` x may have up to 48 bits, and its product more than 64."""
    if wide:
        x, multiplier, shift = (np.asarray(part).astype(object) for part in (x, multiplier, shift))
    if rounding == "double":
        raised = x << np.maximum(shift, 0)
        product = ((raised if wide else saturate(raised)) * multiplier + (1 << 30)) >> 31
        result = rounding_shift(product, np.maximum(-shift, 0))
    elif rounding == "single":
        result = rounding_shift(x * multiplier, 31 - shift)
    elif rounding == "natural":
        result = (x * multiplier + (1 << (30 - shift))) >> (31 - shift)
    else:
        result = (x * multiplier) >> (31 - shift)
    return saturate(np.asarray(np.clip(result, INT32_MIN, INT32_MAX) if wide else result, np.int64))


def exponential(x: Array) -> Array:
    """exp(x) in Q0.31, for x in Q5.26 and not above 0.

    A fourth-order series around -1/8 covers the last quarter, and each higher bit of -x is one more factor.
    """

    def fraction(real: float) -> int:
        return round(real * 2**31)

    quarter = 1 << 24
    rest = (x & (quarter - 1)) - quarter
    t = (rest << 5) + (1 << 28)
    square = high_multiply(t, t)
    higher = high_multiply(rounding_shift(high_multiply(square, square), 2) + high_multiply(square, t), fraction(1 / 3))
    middle = fraction(math.exp(-1 / 8))
    result = middle + high_multiply(t + rounding_shift(higher + square, 1), middle)
    for bit in range(7):
        factor = fraction(math.exp(-(2.0 ** (bit - 2))))
        result = np.where((rest - x) & (quarter << bit), high_multiply(result, factor), result)
    return np.where(x == 0, INT32_MAX, result)
