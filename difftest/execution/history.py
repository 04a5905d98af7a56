"""The cases that a worker ran last. A failure that does not repeat by itself may need them."""

from collections import deque
from typing import NamedTuple

from difftest.graph import Case
from difftest.store.finding import MOST_PRECEDING


class Preceding(NamedTuple):
    """A case that a worker ran before another, with the model's bytes as the target got them."""

    format: str
    model: bytes
    case: Case


_MOST_BYTES = 4 << 20


class History:
    """Holds up to MOST_PRECEDING cases. Of large models and inputs it holds fewer, but always the last."""

    def __init__(self) -> None:
        self._cases, self._sizes, self._bytes = deque[Preceding](), deque[int](), 0

    def add(self, latest: Preceding) -> tuple[Preceding, ...]:
        """Record a case, and return those before it, the oldest first."""
        before, size = tuple(self._cases), len(latest.model)
        for values in latest.case.inputs.values():
            size += values.nbytes
        self._bytes += size
        while self._cases and (len(self._cases) >= MOST_PRECEDING or self._bytes > _MOST_BYTES):
            self._cases.popleft()
            self._bytes -= self._sizes.popleft()
        self._cases.append(latest)
        self._sizes.append(size)
        return before

    def clear(self) -> None:
        self._cases.clear()
        self._sizes.clear()
        self._bytes = 0
