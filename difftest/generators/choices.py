"""Structural decisions, each one a Hypothesis draw that shrinks toward its first alternative."""

from collections.abc import Sequence
from functools import cache
from typing import TypeVar

from hypothesis import strategies as st

T = TypeVar("T")


@cache
def _integers(lowest: int, highest: int) -> st.SearchStrategy[int]:
    return st.integers(lowest, highest)


class Choices:
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def integer(self, lowest: int, highest: int) -> int:
        return lowest if lowest >= highest else self._draw(_integers(lowest, highest))

    def pick(self, alternatives: Sequence[T]) -> T:
        return alternatives[self.integer(0, len(alternatives) - 1)]

    def chance(self, probability: float) -> bool:
        return self.integer(0, 255) >= 256 * (1 - probability)

    def flags(self, names: Sequence[str]) -> frozenset[str]:
        """Each name with probability one half."""
        bits = self.integer(0, (1 << len(names)) - 1)
        return frozenset(name for position, name in enumerate(names) if bits >> position & 1)

    def permutation(self, length: int) -> tuple[int, ...]:
        left = list(range(length))
        return tuple(left.pop(self.integer(0, len(left) - 1)) for _ in range(length))
