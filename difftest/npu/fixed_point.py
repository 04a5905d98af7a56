"""Fixed-point arithmetic on int32 values, held in int64 arrays so that products do not overflow."""

from typing import Any

import numpy as np

from difftest.graph import Array
from difftest.npu.hardware import Rounding

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


def saturate(x: Array) -> Array:
    return np.minimum(np.maximum(x, INT32_MIN), INT32_MAX)


def wrap(x: Array, bits: int) -> Array:
    half = 1 << (bits - 1)
    return ((x + half) & (2 * half - 1)) - half


def high_multiply(a: Array, b: Any) -> Array:
    """a * b / 2^31, ties upward: the product of two fractions."""
    return saturate((a * b + (1 << 30)) >> 31)


def rounding_shift(x: Array, bits: Any) -> Array:
    """x / 2^bits, ties away from zero."""
    return np.sign(x) * ((np.abs(x) + ((1 << bits) >> 1)) >> bits)


def quantize_multiplier(real: Any, bits: int) -> tuple[Array, Array]:
    """(m, shift) with real = m * 2^(shift - 31), where m has `bits` significant bits, the sign included."""
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    multiplier = np.floor(fraction * 2.0 ** (bits - 1) + 0.5).astype(np.int64) << (32 - bits)
    carry = multiplier >> 31
    shift = exponent + carry
    return np.where(shift < -31, 0, multiplier >> carry), np.clip(shift, -31, 30)


def rescale(x: Array, multiplier: Array, shift: Array, rounding: Rounding) -> Array:
    """x * multiplier * 2^(shift - 31)."""
    if rounding == "double":
        return rounding_shift(high_multiply(saturate(x << np.maximum(shift, 0)), multiplier), np.maximum(-shift, 0))
    half = 1 << (30 - shift) if rounding == "single" else 0
    return saturate((x * multiplier + half) >> (31 - shift))
