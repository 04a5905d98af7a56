"""Makes case number n of a seed directly, without the cases before it, so that any job can make any case."""

import hashlib
from collections.abc import Callable

from hypothesis import given, settings
from hypothesis.strategies import SearchStrategy, composite

from difftest.generators.choices import Choices
from difftest.graph import Case

_BYTES = 8192
"""The random bytes that one case can use."""


class CaseStream:
    """Numbered, repeatable cases from a Hypothesis strategy.

    It feeds the strategy with bytes made from the seed and the number. Unlike a Hypothesis test run, it keeps no
    history and repeats no case.
    """

    def __init__(self, strategy: SearchStrategy[Case], seed: int) -> None:
        self._seed = seed
        self._drawn: list[Case] = []

        @settings(database=None, deadline=None)
        @given(strategy)
        def receive(case: Case) -> None:
            self._drawn.append(case)

        self._draw = receive.hypothesis.fuzz_one_input  # type: ignore[attr-defined]

    def case(self, number: int | str) -> Case:
        """The case with this number. It depends only on the strategy, the seed and the number."""
        self._draw(hashlib.shake_128(f"{self._seed}:{number}".encode()).digest(_BYTES))
        return self._drawn.pop()


Recipe = Callable[[Choices], Case | None]
"""Builds a case from random choices, or gives None if they lead to no valid case."""


class RecipeStream:
    """A CaseStream whose recipe can change from one case to the next. A new stream for each would be slow."""

    def __init__(self, seed: int) -> None:
        self._recipe: Recipe = lambda choose: None
        self._stream = CaseStream(composite(lambda draw: self._recipe(Choices(draw, 256)))(), seed)  # type: ignore[arg-type]

    def case(self, recipe: Recipe, number: str) -> Case | None:
        """The case that `recipe` builds from the random choices of this number."""
        self._recipe = recipe
        return self._stream.case(number)
