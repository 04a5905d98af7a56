"""The ways in which a whole number can be forced into too few bits."""

from collections.abc import Callable

import numpy as np

from difftest.graph import Array

Overflow = Callable[[Array, int], Array]
"""Takes whole numbers and a number of bits, and gives what a signed type of that width then holds."""


def wrapped(values: Array, bits: int, signed: bool = True) -> Array:
    """Keep the low bits."""
    lowest = -(2.0 ** (bits - 1)) if signed else 0.0
    return (values - lowest) % 2.0**bits + lowest


def saturated(values: Array, bits: int) -> Array:
    return np.clip(values, -(2.0 ** (bits - 1)), 2.0 ** (bits - 1) - 1)


def lowest_on_overflow(values: Array, bits: int) -> Array:
    """Give the type's lowest value for any number that does not fit, as x86 does when it converts a float."""
    return np.where(values == saturated(values, bits), values, -(2.0 ** (bits - 1)))


OVERFLOWS: dict[str, Overflow] = {
    "let {what} wrap around at {bits} bits": wrapped,
    "clamped {what} to {bits} bits": saturated,
    "turned {what} into the lowest int{bits} where it does not fit that type": lowest_on_overflow,
}
"""Each way, by the words for it."""
