"""A job's loop in a run with `--time`: the targets share the time equally, so a fast one gets more cases."""

import time

from difftest.execution.batching import BATCH_SIZE
from difftest.execution.tester import Tester
from difftest.fuzzing.jobs.job import Job, NumberedCase
from difftest.fuzzing.run_state import CaseRange

_LEAD_SECONDS = 0.05
"""A target that has had this much more time than the one with the least is left out of a round."""


class TimedLoop:
    """Draws each round of cases for the target that has had the least time. Other targets may share those cases."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._manager = job.manager
        self._seconds_spent = dict.fromkeys(job.working_testers(), 0.0)
        self._charged_until = time.monotonic()

    def run(self) -> None:
        """Run rounds until no target has time for another case. Raises Stopped if the run ends sooner."""
        while not self._manager.stopping():
            testers = [tester for tester in self._job.working_testers() if self._has_time(tester)]
            if not testers:
                return
            first, *others = sorted(testers, key=self._seconds_spent.__getitem__)
            self._run_round(first, others)

    def _run_round(self, first: Tester, others: list[Tester]) -> None:
        job = self._job
        self._charged_until = time.monotonic()  # so drawing counts as the first target's time
        drawn = [job.draw(first, self._next_number()) for _ in range(BATCH_SIZE if first.is_quick else 1)]
        cases = [case for case in drawn if case]
        job.run_ahead(first, cases)
        for case in cases:
            self._test(first, case, is_first=True)
        for tester in others:
            # A slow target has time only for the cases that were chosen for it.
            if not job.is_slow(tester) and not self._is_ahead(tester, first):
                self._share(tester, [case for case in cases if job.suits(tester, case)], first)

    def _share(self, tester: Tester, cases: list[NumberedCase], first: Tester) -> None:
        """Test cases that were drawn for the `first` target on another one, while that is not ahead in time."""
        self._job.run_ahead(tester, cases)
        for case in cases:
            if not tester.is_quick and self._is_ahead(tester, first):  # a quick one has run them all already
                return
            self._test(tester, case, is_first=False)

    def _test(self, tester: Tester, case: NumberedCase, is_first: bool) -> None:
        """Test one case, and charge the target for the time since the last charge. Reporting is charged to none."""
        if self._has_time(tester):
            self._job.test(tester, case, is_first)
        self._seconds_spent[tester] += time.monotonic() - self._charged_until
        if self._manager.is_report_due:
            self._job.report()
        self._charged_until = time.monotonic()

    def _is_ahead(self, tester: Tester, first: Tester) -> bool:
        return self._seconds_spent[tester] > self._seconds_spent[first] + _LEAD_SECONDS

    def _next_number(self) -> int:
        """Take the next case number from the assignment. When that is used up, ask for another."""
        left = self._manager.left
        if left is None or left.start >= left.stop:
            left = self._job.report()
        self._manager.left = CaseRange(left.start + 1, left.stop)
        return self._job.plan.number(left.start)

    def _has_time(self, tester: Tester) -> bool:
        """Whether there is time to confirm and reduce a failure, if one more case on this target should give one.

        No more than the last fifth of the run is kept free for that.
        """
        plan = self._job.plan
        to_confirm = 8 * tester.seconds_per_run + 2 * tester.supervisor.seconds_to_start
        to_reduce = min(plan.time_budget or 0.0, 300 * tester.seconds_per_run)
        return self._manager.seconds_left > min((plan.seconds or 0) / 5, to_confirm + to_reduce)
