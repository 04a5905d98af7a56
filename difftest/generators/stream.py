"""Case number n of a seed, made directly, so that any job can make any case."""

import hashlib

from hypothesis import given, settings
from hypothesis.strategies import SearchStrategy

from difftest.graph import Case

_BYTES = 8192


class CaseStream:
    """Feeds seeded bytes to a strategy. Unlike a Hypothesis test run, this keeps no history and repeats no case."""

    def __init__(self, strategy: SearchStrategy[Case], seed: int) -> None:
        self._seed = seed
        self._drawn: list[Case] = []

        @settings(database=None, deadline=None)
        @given(strategy)
        def receive(case: Case) -> None:
            self._drawn.append(case)

        self._draw = receive.hypothesis.fuzz_one_input  # type: ignore[attr-defined]

    def case(self, number: int | str) -> Case:
        self._draw(hashlib.shake_128(f"{self._seed}:{number}".encode()).digest(_BYTES))
        return self._drawn.pop()
