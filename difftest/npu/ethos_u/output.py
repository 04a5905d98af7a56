"""The output stage: rescale, zero point, clamp and table."""

from collections.abc import Callable
from typing import Any

import numpy as np

from difftest.graph import Array
from difftest.npu.ethos_u.memory import SHRAM, Regions, dtype_of, span_of
from difftest.npu.ethos_u.stream import Registers
from difftest.results.errors import Unsupported

DOUBLE, TRUNCATE, NATURAL = range(3)
_FORCED: dict[int, np.dtype[Any]] = {2: np.dtype("u1"), 3: np.dtype("i1"), 5: np.dtype("i2")}
_TABLES, _SLOT_BYTES, _TABLE_BYTES = 16, 256, 2048


def scaler(multiplier: Any, shift: Any, rounding: int, first_at: int = 31) -> Callable[[Array], Array]:
    """x * multiplier / 2^shift. Double rounding adds what rounding at the bit `first_at` would, away from zero."""
    half = (shift > 0) << (shift - (shift > 0))
    extra = (shift > first_at) << (first_at - 1) if rounding == DOUBLE else 0
    twice, room = bool(np.count_nonzero(extra)), 2**62 // max(1, int(np.asarray(multiplier).max()))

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
    """From rescaled values to stored ones. An int32 output has no zero point and no clamp unless a range is forced."""
    stored, function, forced = (
        dtype_of(registers, "OFM"),
        registers.bits("ACTIVATION", 0, 5),
        registers.bits("ACTIVATION", 12, 3),
    )
    if 0 < function < _TABLES or forced not in (0, *_FORCED):
        raise Unsupported(
            "the built-in tanh and sigmoid are not modelled" if function else "this clip range is not modelled"
        )
    clipped = _FORCED.get(forced, stored)
    zero_point, (lowest, highest) = 0, span_of(clipped)
    if clipped.itemsize < 4:
        signed = clipped.kind == "i"
        zero_point = registers.number("OFM_ZERO_POINT", signed)
        lowest = max(lowest, registers.number("ACTIVATION_MIN", signed))
        highest = min(highest, registers.number("ACTIVATION_MAX", signed))
    look_up = _table(regions, function - _TABLES, clipped, stored) if function else np.asarray
    return lambda x: look_up(np.minimum(np.maximum(x + zero_point, lowest), highest))


def _table(regions: Regions, slot: int, index: np.dtype[Any], stored: np.dtype[Any]) -> Callable[[Array], Array]:
    shram = regions[SHRAM]
    start = len(shram.data) - _TABLE_BYTES + slot * _SLOT_BYTES
    if index.itemsize == 1 and stored.itemsize != 2:
        entries, first = shram.constant(start, 256 * stored.itemsize, "a table").view(stored), span_of(index)[0]
        return lambda x: entries[x - first]
    if index != np.int16 or stored != np.int16:
        raise Unsupported(f"a table from {index.name} to {stored.name} is not modelled")
    bases, slopes = shram.constant(start, _TABLE_BYTES, "a table").view("<i2").astype(np.int64).reshape(-1, 2).T

    def interpolated(x: Array) -> Array:
        pair = (x + 32768) >> 7
        return np.clip(bases[pair] + ((slopes[pair] * (x & 127) + 64) >> 7), -32768, 32767)

    return interpolated
