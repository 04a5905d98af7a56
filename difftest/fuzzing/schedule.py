"""Decides which job does which cases, and which feedback it draws them with."""

import pickle
from collections import defaultdict
from math import ceil, isqrt
from typing import NamedTuple

from difftest.fuzzing.feedback import Feedback, FeedbackByTarget
from difftest.fuzzing.run_state import CaseRange, Position

_TIMED_RANGE = 1024
"""The number of cases that a job of a timed run gets at once."""

_LAG = 2
"""The feedback from epoch k is first used in epoch k + 2, so that jobs can start epoch k + 1 while k is unfinished."""

_AT_ONCE = -_LAG
"""The epoch given to feedback that any job may use at once."""


def epoch_of(index: int) -> int:
    """The epoch that a case belongs to. Epoch k begins at case 4k^2.

    Epochs start small, so that a slow target's first cases already steer the run.
    """
    return isqrt(index // 4)


def _first_case_of(epoch: int) -> int:
    return 4 * epoch**2


class _Update(NamedTuple):
    """The feedback of one report, still pickled, and the epoch of the cases that it came from."""

    epoch: int
    pickled: bytes


class Schedule:
    """Hands out ranges of cases to jobs, each with the feedback that is due for it.

    A run with a number of `cases` is cut into epochs. The cases of epoch k are drawn with exactly the feedback from
    the epochs up to k - 2, so the run repeats whatever the number of jobs. In a timed run, `cases` is None, and a job
    gets at once what the others have reported.

    `known` is the feedback that is due for all cases still to be done. A job that joins starts from it.
    """

    def __init__(self, cases: int | None, position: Position, known: FeedbackByTarget) -> None:
        self.known: FeedbackByTarget = defaultdict(Feedback, known)
        self._cases = cases
        self._next = position.next  # the first case that has never been handed out
        self._returned = sorted(position.left)  # ranges that were handed out, but whose job is gone
        self._held: dict[object, CaseRange] = {}  # what each job has yet to do
        self._recent: list[_Update] = []  # feedback that is not in `known` yet
        self._undelivered: dict[object, list[_Update]] = {}  # feedback that each job has not been sent yet

    def join(self, job: object) -> None:
        self._undelivered[job] = [_Update(_AT_ONCE, pickle.dumps(self.known)), *self._recent]

    def leave(self, job: object) -> None:
        """Forget a job. The cases that it had yet to do go to the next job that asks."""
        self._undelivered.pop(job, None)
        if job in self._held:
            self._returned = sorted([*self._returned, self._held.pop(job)])

    def report(self, job: object, feedback: bytes, left: CaseRange | None) -> None:
        """Take a job's pickled feedback, and note what is `left` of its range."""
        if held := self._held.pop(job, None):
            update = _Update(epoch_of(held.start) if self._cases else _AT_ONCE, feedback)
            self._recent.append(update)
            for other, undelivered in self._undelivered.items():
                if self._cases or other != job:  # in a timed run, a job has used its own feedback already
                    undelivered.append(update)
        if left and left.start < left.stop:
            self._held[job] = left
        self.merge_feedback(self._oldest_open_epoch() - _LAG)

    def merge_feedback(self, last_epoch: float = float("inf")) -> None:
        """Add the feedback from the epochs up to `last_epoch` to `known`."""
        for update in self._recent:
            if update.epoch <= last_epoch:
                for name, feedback in pickle.loads(update.pickled).items():
                    self.known[name].add(feedback)
        self._recent = [update for update in self._recent if update.epoch > last_epoch]

    def _oldest_open_epoch(self) -> int:
        """The epoch of the first case that is not done."""
        starts = [cases.start for cases in (*self._returned, *self._held.values())]
        return epoch_of(min([self._next, *starts]))

    def work_for(self, job: object) -> tuple[CaseRange, list[bytes]] | None:
        """The cases that a job does next, and the pickled feedback that it needs first. None if it must wait."""
        if job not in self._held:
            cases = self._returned.pop(0) if self._returned else self._new_range()
            if cases is None:
                return None
            self._held[job] = cases
        last_epoch = epoch_of(self._held[job].start) - _LAG
        updates = self._undelivered[job]
        self._undelivered[job] = [update for update in updates if update.epoch > last_epoch]
        return self._held[job], [update.pickled for update in updates if update.epoch <= last_epoch]

    def _new_range(self) -> CaseRange | None:
        """Cases that have not been handed out yet. None if there are none, or if their feedback is not complete."""
        start = self._next
        if self._cases:
            epoch = epoch_of(start)
            if start >= self._cases or epoch - _LAG >= self._oldest_open_epoch():
                return None
            end = min(_first_case_of(epoch + 1), self._cases)
            per_job = ceil((end - _first_case_of(epoch)) / len(self._undelivered))
            self._next = min(end, start + per_job)
        else:
            self._next = start + _TIMED_RANGE
        return CaseRange(start, self._next)

    @property
    def is_done(self) -> bool:
        """Whether all cases are done. A timed run never is."""
        return self._cases is not None and self._next >= self._cases and not (self._returned or self._held)

    def position(self) -> Position:
        """How far the run has come, for its checkpoint."""
        return Position(self._next, [*self._returned, *self._held.values()])
