"""Structural decisions, drawn from Hypothesis. Each shrinks toward its first alternative."""

from collections.abc import Sequence
from functools import cache
from typing import TypeVar

from hypothesis import strategies as st

T = TypeVar("T")

_SEEDS = st.integers(0, 2**64 - 1)


@cache
def _words(bits: int) -> st.SearchStrategy[int]:
    return st.integers(0, (1 << bits) - 1)


class Choices:
    """A draw costs far more than a decision needs, so several decisions are the digits of one drawn word.

    In a test run, Hypothesis draws evenly only up to 24 `bits`. From seeded bytes it does so at any width.
    """

    def __init__(self, draw: st.DrawFn, bits: int = 24) -> None:
        self._draw, self._bits, self._word, self._room = draw, bits, 0, 0

    def seed(self) -> int:
        return self._draw(_SEEDS)

    def integer(self, lowest: int, highest: int) -> int:
        count = max(1, highest - lowest + 1)
        if self._room < 16 * count:  # the last digits of a word would be uneven
            self._word, self._room = self._draw(_words(self._bits)), 1 << self._bits
        self._room //= count
        self._word, digit = divmod(self._word, count)
        return lowest + digit

    def pick(self, alternatives: Sequence[T]) -> T:
        return alternatives[self.integer(0, len(alternatives) - 1)]

    def chance(self, probability: float) -> bool:
        """To the nearest hundredth."""
        if not 0 < probability < 1:
            return probability >= 1
        return self.integer(0, 99) >= 100 - max(1, round(100 * probability))

    def flags(self, names: Sequence[str]) -> frozenset[str]:
        """Each name with probability one half."""
        return frozenset(name for name in names if self.integer(0, 1))

    def permutation(self, length: int) -> tuple[int, ...]:
        left = list(range(length))
        return tuple(left.pop(self.integer(0, len(left) - 1)) for _ in range(length))
