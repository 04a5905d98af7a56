"""Random decisions about a graph's structure, drawn from Hypothesis. Each shrinks toward its first alternative."""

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
    """A source of small random decisions.

    One draw from Hypothesis costs far more than a decision needs, so several decisions are the digits of one drawn word
    of `bits` bits. In a test run, Hypothesis draws evenly only up to 24 bits. From seeded bytes, any width is even.
    """

    def __init__(self, draw: st.DrawFn, bits: int = 24) -> None:
        self._draw = draw
        self._bits = bits
        self._word = 0  # the digits that are not used yet
        self._room = 0  # how many values they can take

    def seed(self) -> int:
        """A seed for a NumPy generator."""
        return self._draw(_SEEDS)

    def integer(self, lowest: int, highest: int) -> int:
        """A whole number from `lowest` to `highest`, both included."""
        count = max(1, highest - lowest + 1)
        if self._room < 16 * count:  # the last digits of a word would be uneven
            self._word, self._room = self._draw(_words(self._bits)), 1 << self._bits
        self._room //= count
        self._word, digit = divmod(self._word, count)
        return lowest + digit

    def pick(self, alternatives: Sequence[T]) -> T:
        return alternatives[self.integer(0, len(alternatives) - 1)]

    def chance(self, probability: float) -> bool:
        """True with this probability, which is rounded to hundredths. A certain outcome uses up no randomness."""
        if not 0 < probability < 1:
            return probability >= 1
        return self.integer(0, 99) >= 100 - max(1, round(100 * probability))

    def flags(self, names: Sequence[str]) -> frozenset[str]:
        """A random subset of `names`, which holds each with probability one half."""
        return frozenset(name for name in names if self.integer(0, 1))

    def permutation(self, length: int) -> tuple[int, ...]:
        """The numbers below `length` in random order."""
        left = list(range(length))
        return tuple(left.pop(self.integer(0, len(left) - 1)) for _ in range(length))
