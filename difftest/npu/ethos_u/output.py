"""The output stage: rescale, zero point, clamp and table."""

from collections.abc import Callable
from typing import Any

import numpy as np

from difftest.graph import Array
from difftest.npu.ethos_u.memory import SHRAM, Regions, dtype_of, span_of
from difftest.npu.ethos_u.stream import Registers
from difftest.results.errors import Unsupported

DOUBLE, TRUNCATE, NATURAL = range(3)
"""The rounding modes, as the register OFM_PRECISION numbers them."""

_FORCED: dict[int, np.dtype[Any]] = {2: np.dtype("u1"), 3: np.dtype("i1"), 5: np.dtype("i2")}
"""The types to whose range the register ACTIVATION can force the clamp."""

_TABLES = 16
"""The number of the first activation function that is a lookup table."""

_SLOT_BYTES = 256
_TABLE_BYTES = 2048


def scaler(multiplier: Any, shift: Any, rounding: int, first_at: int = 31) -> Callable[[Array], Array]:
    """Make the function x * multiplier / 2^shift, with one of the NPU's rounding modes.

    Double rounding adds what rounding at the bit `first_at` would, away from zero.
    """
    half = (shift > 0) << (shift - (shift > 0))
    extra = (shift > first_at) << (first_at - 1) if rounding == DOUBLE else 0
    twice = bool(np.count_nonzero(extra))
    room = 2**62 // max(1, int(np.asarray(multiplier).max()))  # larger values would overflow int64

    def rounded(product: Array) -> Array:
        if rounding == TRUNCATE:
            return np.sign(product) * (np.abs(product) >> shift)
        return (product + (np.where(product < 0, half - extra, half + extra) if twice else half)) >> shift

    def scaled(x: Array) -> Array:
        if np.abs(x).max() < room:
            return rounded(x * multiplier)
        return np.clip(rounded(x.astype(object) * multiplier), -(2**62), 2**62).astype(np.int64)

    return scaled


def output_stage(registers: Registers, regions: Regions) -> Callable[[Array], Array]:
    """Make the function from rescaled values to stored ones: zero point, clamp, and any lookup table.

    An int32 output has no zero point and no clamp unless a range is forced.
    """
    stored = dtype_of(registers, "OFM")
    function = registers.bits("ACTIVATION", 0, 5)
    forced = registers.bits("ACTIVATION", 12, 3)
    if 0 < function < _TABLES or forced not in (0, *_FORCED):
        raise Unsupported(
            "the built-in tanh and sigmoid are not modelled" if function else "this clip range is not modelled"
        )
    clipped = _FORCED.get(forced, stored)
    zero_point = 0
    lowest, highest = span_of(clipped)
    if clipped.itemsize < 4:
        signed = clipped.kind == "i"
        zero_point = registers.number("OFM_ZERO_POINT", signed)
        lowest = max(lowest, registers.number("ACTIVATION_MIN", signed))
        highest = min(highest, registers.number("ACTIVATION_MAX", signed))
    look_up = _table(regions, function - _TABLES, clipped, stored) if function else np.asarray
    return lambda x: look_up(np.minimum(np.maximum(x + zero_point, lowest), highest))


def _table(regions: Regions, slot: int, index: np.dtype[Any], stored: np.dtype[Any]) -> Callable[[Array], Array]:
    """Make the lookup in a table in SHRAM: direct for 8-bit inputs, and interpolated for 16-bit ones."""
    shram = regions[SHRAM]
    start = len(shram.data) - _TABLE_BYTES + slot * _SLOT_BYTES
    if index.itemsize == 1 and stored.itemsize != 2:
        entries = shram.constant(start, 256 * stored.itemsize, "a table").view(stored)
        first = span_of(index)[0]
        return lambda x: entries[x - first]
    if index != np.int16 or stored != np.int16:
        raise Unsupported(f"a table from {index.name} to {stored.name} is not modelled")
    bases, slopes = shram.constant(start, _TABLE_BYTES, "a table").view("<i2").astype(np.int64).reshape(-1, 2).T

    def interpolated(x: Array) -> Array:
        pair = (x + 32768) >> 7
        return np.clip(bases[pair] + ((slopes[pair] * (x & 127) + 64) >> 7), -32768, 32767)

    return interpolated
