"""A target's values for a case, and how well a prediction matches them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from difftest.graph import Array, Case, Values
from difftest.ops import evaluate
from difftest.oracle.verdict import Bounds

SLIGHT = 2
"""An error of up to this many steps is slight, and a larger one gross. A target may have bugs of both kinds at once."""


class Score(NamedTuple):
    """Counts of elements, from comparing a prediction with the target's values."""

    hits: int
    """Both are wrong, in the same way."""

    misses: int
    """Both are wrong, in different ways."""

    absent: int
    """The prediction is wrong, and the target is right."""

    spared: int
    """The same, but at a place where the target is right on all samples. A vector loop spares its tail so."""

    unpredicted: int
    """The target is wrong, and the prediction is right."""

    values: int
    """How many different values the closest hits have. Only a right prediction hits many."""

    def covers(self, share: float) -> bool:
        """Whether at least this share of the target's wrong values is predicted."""
        return self.hits > 0 and self.hits >= share * (self.hits + self.misses + self.unpredicted)


@dataclass(frozen=True)
class Evidence:
    """What the target gave for a case, and the legal bounds of those outputs."""

    case: Case
    actual: Values
    bounds: Mapping[str, Bounds]

    @cached_property
    def exact(self) -> Values:
        return evaluate(self.case)

    @cached_property
    def wrong(self) -> dict[str, Array]:
        return {name: ~legal.admit(self.actual[name]) for name, legal in self.bounds.items()}

    @property
    def fails(self) -> bool:
        return any(mask.any() for mask in self.wrong.values())

    @cached_property
    def errors(self) -> dict[str, Array]:
        return {name: self._error_of(name, self.actual[name]) for name in self.bounds}

    def _error_of(self, name: str, values: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(np.abs(values.astype(np.float64) - self.exact[name]), nan=np.inf)

    def _is_gross(self, name: str, errors: Array) -> Array:
        return (errors > SLIGHT) | (self.case.graph.tensors[name].quantization is None)

    @cached_property
    def gross(self) -> dict[str, Array]:
        """Masks of the elements that are wrong by more than a slight error. Without steps, every error is gross."""
        return {name: wrong & self._is_gross(name, self.errors[name]) for name, wrong in self.wrong.items()}

    @property
    def is_gross(self) -> bool:
        return any(mask.any() for mask in self.gross.values())

    @property
    def relative_error(self) -> float:
        """The largest gross error, as a share of the largest correct value in its tensor. It is 0 if there is none."""
        return max(self._relative_errors(), default=0)

    def _relative_errors(self) -> Iterator[float]:
        for name, gross in self.gross.items():
            y = self.case.graph.tensors[name]
            if gross.any() and not (y.is_float or y.quantization):  # no wrong index is nearly right
                yield 1
            elif gross.any():
                size = np.abs(self.exact[name].astype(np.float64) - y.zero_point).max()
                yield float(self.errors[name][gross].max() / size) if size else np.inf

    def is_illegal(self, predicted: Values) -> bool:
        return not all(legal.admit(predicted[name]).all() for name, legal in self.bounds.items())

    def matches(self, name: str, predicted: Values) -> Array:
        """A mask of the elements of one output that the target has as predicted.

        The kernel's own rounding comes on top of a gross error: a step, or a 32nd of the error.
        """
        actual, errors = self.actual[name].astype(np.float64), self.errors[name]
        tolerance = np.where(np.isfinite(errors), errors / 32, 0)
        if self.case.graph.tensors[name].quantization:
            tolerance = np.maximum(tolerance, errors > SLIGHT)
        with np.errstate(invalid="ignore"):
            return (np.abs(predicted[name] - actual) <= tolerance) | (predicted[name] == actual)

    def score(self, predicted: Values, gross: bool) -> Score:
        """Compare a prediction with the target, on the `gross` errors or on the slight ones.

        Errors of the other kind may come from another bug, so they do not count against it.
        """
        counts = np.zeros(6, int)
        for name, legal in self.bounds.items():
            expected, wrong = ~legal.admit(predicted[name]), self.wrong[name]
            expected_gross = expected & self._is_gross(name, self._error_of(name, predicted[name]))
            matches = self.matches(name, predicted)
            hits = expected & wrong & matches
            if gross:
                hits &= expected_gross | self.gross[name]
                expected, wrong = expected_gross & ~hits, self.gross[name] & ~hits
            else:
                expected = expected & ~hits & (expected_gross | ~self.gross[name])
                wrong = wrong & ~hits & (expected_gross | ~self.gross[name])
            is_reached = (hits | wrong).any(0)
            absent, spared = expected & ~wrong & is_reached, expected & ~is_reached
            with np.errstate(invalid="ignore"):
                is_close = hits & (np.abs(predicted[name] - self.actual[name]) <= self.errors[name] / 16)
            masks = hits, expected & wrong, absent, spared, wrong & ~expected
            counts += [*(mask.sum() for mask in masks), len(np.unique(self.actual[name][is_close]))]
        return Score(*counts.tolist())
