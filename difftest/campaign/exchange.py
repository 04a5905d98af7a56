"""How jobs share what they learn."""

from collections import defaultdict
from dataclasses import dataclass
from math import isqrt

from difftest.results.experience import Experience

Lessons = dict[str, Experience]
"""By target."""


def batch_of(number: int) -> int:
    """Batches start small, so that a slow target's first cases already count, and grow with the square root."""
    return isqrt(number // 4)


@dataclass(frozen=True)
class Report:
    """What `job` learnt in `batch`. Unless it is the `last`, the job waits for what is due to it."""

    job: int
    batch: int
    lessons: Lessons
    last: bool = False


class Exchange:
    """The parent's side. `total` is all that has been learnt.

    In `lockstep`, a job that has finished batch k gets exactly what all jobs learnt up to batch k - 1, so a run repeats
    whatever the number of jobs. Otherwise it gets what the others have reported so far, at once.
    """

    def __init__(self, jobs: int, lockstep: bool) -> None:
        self.total: Lessons = defaultdict(Experience)
        self._lockstep = lockstep
        self._undelivered: dict[int, list[Report]] = {job: [] for job in range(jobs)}
        self._reached = dict.fromkeys(range(jobs), -1)
        self._waiting: set[int] = set()

    def report(self, report: Report) -> None:
        for name, experience in report.lessons.items():
            self.total[name].add(experience)
        for job, reports in self._undelivered.items():
            if self._lockstep or job != report.job:
                reports.append(report)
        self._reached[report.job] = report.batch
        self._waiting.add(report.job)
        if report.last:
            self.leave(report.job)

    def leave(self, job: int) -> None:
        self._undelivered.pop(job, None)
        self._reached.pop(job, None)
        self._waiting.discard(job)

    def due(self) -> dict[int, list[Lessons]]:
        """For each waiting job that can go on."""
        answers = {}
        for job in list(self._waiting):
            last = self._reached[job] - 1 if self._lockstep else float("inf")
            if not self._lockstep or min(self._reached.values()) >= last:
                answers[job] = [report.lessons for report in self._undelivered[job] if report.batch <= last]
                self._undelivered[job] = [report for report in self._undelivered[job] if report.batch > last]
                self._waiting.remove(job)
        return answers
