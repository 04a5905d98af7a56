"""Edits with a number in them, which is fitted to the values that the target stored: a factor, an offset or a limit."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from difftest.explain.option_edits import with_limits
from difftest.explain.simulate import Edit, Step
from difftest.explain.storing_edits import adjusting
from difftest.graph import Array
from difftest.ops.evaluate import limits_of
from difftest.ops.operator import require

_LEAST_FITTED_VALUES = 4
"""A fixed number is fitted only to this many different values or more. Any number fits a single one."""

_INEXACT = 0.02
_INEXACT_MULTIPLIER = f"had an inexact multiplier, off by up to {_INEXACT:.0%}"
_FACTOR, _OFFSET = "multiplied its result by {:g}", "added {:g} to its stored result"


def fitted_edits(step: Step) -> Iterator[Edit]:
    """Edits whose number is fitted once, and must hold for every sibling. Then those that are fitted to each anew."""
    if step.observed is None:
        return
    exact, stored, real = _usable_values(step)
    if min(len(np.unique(exact)), len(np.unique(stored))) >= _LEAST_FITTED_VALUES:
        factor = _factor_between(exact, real)
        plain = [float(f"{factor:.{digits}g}") for digits in (1, 2, 3, 4)]
        if factor > 0:  # a wrong shift gives a power of two
            plain.insert(0, 2.0 ** round(np.log2(factor)))
        yield from (_with_factor(each) for each in dict.fromkeys(plain) if each not in (0, 1))
        offset = round(float(np.median((real - exact) / np.max(step.output.step)))) if step.output.quantization else 0
        if offset:
            yield _with_offset(offset)
    yield from refitted_edits(step)


def refitted_edits(step: Step) -> Iterator[Edit]:
    """Edits whose number depends on the case's parameters, in a way that is not known."""
    if limits_of(step.node):
        yield replace(with_limits("had inexact limits", _observed_limits), is_refitted=True)
    yield replace(adjusting(_INEXACT_MULTIPLIER, _times_inexact_factor), is_refitted=True)


def edit_with_number(text: str) -> Edit | None:
    """The edit of this text, if it is one with a fixed number."""
    if number := re.search(r"-?\d+(\.\d+)?(e[+-]\d+)?", text):
        return next(
            (edit for make in (_with_factor, _with_offset) if (edit := make(float(number[0]))).text == text), None
        )
    return None


def _with_factor(factor: float) -> Edit:
    edit = adjusting(_FACTOR.format(factor), partial(_scaled, factor))
    return replace(edit, implies=_INEXACT_MULTIPLIER) if abs(factor - 1) <= _INEXACT else edit


def _with_offset(steps: float) -> Edit:
    return adjusting(_OFFSET.format(steps), partial(_offset, steps))


def _scaled(factor: float, step: Step, real: Array) -> Array:
    return factor * real


def _offset(steps: float, step: Step, real: Array) -> Array:
    return real + steps * step.output.scale


def _usable_values(step: Step) -> tuple[Array, Array, Array]:
    """The exact real results, and the target's stored and real ones, of the elements from which a number can be told.

    A value at or next to an end of its type, or at a limit, says only that the result is at least that large.
    """
    y, stored = step.output, step.observed
    require(stored is not None, "the target's values are not known")
    assert stored is not None
    with np.errstate(all="ignore"):
        free = step.compute(step)
        exact, real = np.broadcast_to(step.limit(step, free), stored.shape), y.real(stored)
    usable = np.isfinite(exact) & np.isfinite(real) & (exact == free)
    if y.quantization:
        usable &= (stored > y.type.lowest + 1) & (stored < y.type.highest - 1)
    return exact[usable], stored[usable], real[usable]


def _factor_between(exact: Array, real: Array) -> float:
    """The median ratio among the larger results. Rounding misleads less there, and a few other errors not at all."""
    larger = np.abs(exact) >= np.quantile(np.abs(exact[exact != 0]), 0.5)
    return float(np.median(real[larger] / exact[larger]))


def _times_inexact_factor(step: Step, result: Array) -> Array:
    """Take the factor near 1 that predicts the most values."""
    exact, _, real = _usable_values(step)
    require(bool(exact.any() and step.output.quantization), "there is nothing to fit to")
    estimate, unit = _factor_between(exact, real), float(np.max(step.output.step))
    factors = estimate + np.linspace(-0.5, 0.5, 33) * unit / np.abs(exact).max()
    factor = factors[(np.abs(factors[:, None] * exact[:512] - real[:512]) <= unit / 2).sum(1).argmax()]
    return result * np.clip(factor, 1 - _INEXACT, 1 + _INEXACT)


def _observed_limits(step: Step, low: float, high: float) -> tuple[float, float]:
    """Take the target's least and greatest results for the limits.

    A limit may have moved toward zero, as when it is truncated, or outward by a step of an input.
    """
    require(step.observed is not None, "the target's values are not known")
    assert step.observed is not None
    real, unit = step.output.real(step.observed), max(float(np.max(x.step)) for x in step.inputs)
    if np.isfinite(low):
        low = np.clip(real.min(), low - unit, max(low + unit, 0))
    if np.isfinite(high):
        high = np.clip(real.max(), min(high - unit, 0), high + unit)
    return low, high
