"""Which job does which cases, and what it knows of the targets by then."""

import pickle
from collections import defaultdict
from math import isqrt

from difftest.fuzzing.feedback import Feedback, Lessons
from difftest.fuzzing.progress import CaseRange, Position

_TIMED_STRETCH = 1024
_LAG = 2


def batch_of(index: int) -> int:
    """Batches start small, so that a slow target's first cases already count, and grow with the square root."""
    return isqrt(index // 4)


def _first_of(batch: int) -> int:
    return 4 * batch**2


class Schedule:
    """Given a number of `cases`, those of batch k are drawn with exactly what was learnt up to batch k - 2. So a run
    repeats whatever the number of jobs. Without one, a job gets what the others have reported so far, at once.

    `known` is what a job starts from.
    """

    def __init__(self, cases: int | None, position: Position, known: Lessons) -> None:
        self._cases, self._next = cases, position.next
        self._free = sorted(position.left)
        self._held: dict[object, CaseRange] = {}
        self.known: Lessons = defaultdict(Feedback, known)
        self._recent: list[tuple[int, bytes]] = []
        self._undelivered: dict[object, list[tuple[int, bytes]]] = {}

    def join(self, job: object) -> None:
        self._undelivered[job] = [(-_LAG, pickle.dumps(self.known)), *self._recent]

    def leave(self, job: object) -> None:
        self._undelivered.pop(job, None)
        if job in self._held:
            self._free = sorted([*self._free, self._held.pop(job)])

    def report(self, job: object, lessons: bytes, left: CaseRange | None) -> None:
        if held := self._held.pop(job, None):
            entry = batch_of(held.start) if self._cases else -_LAG, lessons
            self._recent.append(entry)
            for other, undelivered in self._undelivered.items():
                if self._cases or other != job:
                    undelivered.append(entry)
        if left and left.start < left.stop:
            self._held[job] = left
        self.settle(self._open_batch() - _LAG)

    def settle(self, last_batch: float = float("inf")) -> None:
        for batch, lessons in self._recent:
            for name, experience in pickle.loads(lessons).items() if batch <= last_batch else ():
                self.known[name].add(experience)
        self._recent = [entry for entry in self._recent if entry[0] > last_batch]

    def _open_batch(self) -> int:
        return batch_of(min([self._next, *(stretch.start for stretch in (*self._free, *self._held.values()))]))

    def work_for(self, job: object) -> tuple[CaseRange, list[bytes]] | None:
        """With the lessons that are due to it. None while it must wait for others."""
        if job not in self._held:
            if not (stretch := self._free.pop(0) if self._free else self._new_stretch()):
                return None
            self._held[job] = stretch
        last, entries = batch_of(self._held[job].start) - _LAG, self._undelivered[job]
        self._undelivered[job] = [entry for entry in entries if entry[0] > last]
        return self._held[job], [lessons for batch, lessons in entries if batch <= last]

    def _new_stretch(self) -> CaseRange | None:
        start, stop = self._next, self._next + _TIMED_STRETCH
        if self._cases:
            batch = batch_of(start)
            if start >= self._cases or batch - _LAG >= self._open_batch():
                return None
            end = min(_first_of(batch + 1), self._cases)
            stop = min(end, start - (_first_of(batch) - end) // len(self._undelivered))
        self._next = stop
        return CaseRange(start, stop)

    @property
    def is_done(self) -> bool:
        return self._cases is not None and self._next >= self._cases and not (self._free or self._held)

    def position(self) -> Position:
        return Position(self._next, [*self._free, *self._held.values()])
