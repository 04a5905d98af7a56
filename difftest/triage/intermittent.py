"""Failures that do not come back in every run: telling them from the others, measuring them, and replaying them."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from difftest.execution.history import Preceding
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.graph import Case
from difftest.results.errors import Stopped
from difftest.results.status import Status
from difftest.store.finding import MOST_PRECEDING, PRECEDING_FOLDER, Finding, Rate
from difftest.store.folders import models_in, read_case, refuse_links
from difftest.workers.client import OUT_OF_MEMORY

_FROM_OUTSIDE = re.compile(rf"killed by SIG(KILL|TERM|INT|HUP)|{OUT_OF_MEMORY}")
"""A user, the system or difftest's own limit ended the worker. That says nothing of the runtime unless it repeats."""

_FIRST_RUNS, _MOST_RUNS, _ENOUGH_FAILURES = 5, 100, 8
_BOARD_RENEWAL = 10
"""A board's program may be slow to start, so a lone case gets a fresh one only once in so many runs."""

Cases = tuple[Preceding, ...]


def localized(tester: Tester, result: RunResult, wrong: str) -> RunResult | None:
    """Cut out the nodes that lead to the tensor `wrong` from others that the target gave, with the target's values.

    Nothing is run. Return None if that piece is legal, or has no inputs.
    """
    graph, values = result.case.graph, {**result.case.inputs, **result.outcome.outputs}
    piece = replace(graph.window(graph.cone([graph.producers[wrong]], values)), outputs=(wrong,))
    if not piece.inputs:
        return None
    prepared = result.prepared.like(Case.fed(piece, values))
    outcome = replace(result.outcome, outputs={wrong: values[wrong]})
    smaller = tester.judge(replace(result, prepared=prepared, outcome=outcome), layered=False)
    return smaller if smaller.kind else None


def _shown_in(tester: Tester, result: RunResult, alarm: RunResult) -> RunResult | None:
    """Return the alarm's failure as this run shows it, by bounds that need no values of the target's."""
    if not (alarm.layered and alarm.verdict and result.outcome.status == Status.RAN):
        return result if result.fails_like(alarm) else None
    whole = tester.judge(result, layered=False)
    return whole if whole.kind else localized(tester, result, alarm.verdict.violations[0].tensor)


def unrepeated(tester: Tester, alarm: RunResult, reruns: int) -> RunResult | None:
    """Run the very model of the alarm again. If an answer lacks the failure, return that as a trial of its own.

    So an alarm that needs the target's intermediate values exposed, but then comes each time, is not intermittent.
    Nor is one whose reruns find the device down, or one that comes whenever the runtime is asked for its kernels.
    """
    failure = _shown_in(tester, alarm, alarm)
    if failure is None or _FROM_OUTSIDE.match(alarm.outcome.message):
        return None
    if reruns > 1:  # a single rerun is only a first look, and a board's program may be slow to start
        tester.renew()
    for _ in range(reruns):
        again = tester.run_and_judge(alarm.prepared, options={"watch": alarm.watched})
        if again.outcome.status != Status.DOWN and not _shown_in(tester, again, alarm):
            return failure
    return None


class _OutOfTime(Exception):
    pass


class Measurement:
    """Finds which of the preceding cases an intermittent failure needs, and how often it then comes."""

    def __init__(self, tester: Tester, failure: RunResult, stopping: Callable[[], bool], seconds: float) -> None:
        self._tester, self._failure, self._stopping = tester, failure, stopping
        self._prepared = failure.prepared.like(failure.failing_case)
        self._deadline = time.monotonic() + seconds
        self._alone = [True, False]  # whether each run failed: the alarm, and the rerun that did not repeat it
        self._needed: Cases = ()
        self._after_needed: list[bool] = []
        self._runs = len(self._alone)

    def run(self) -> tuple[Cases, Rate]:
        """Return the cases to keep, and the rate. If the failure never comes again, all of them are kept."""
        with suppress(_OutOfTime, Stopped):
            self._run_alone(_FIRST_RUNS)
            if not self._fails_alone and self._find_sequence():
                self._shorten_sequence()
                while len(self._after_needed) < 2 * _FIRST_RUNS:
                    self._after_needed.append(self._fails_after(self._needed))
            if not (self._needed and all(self._after_needed)):  # the sequence may have failed by chance
                self._run_alone(_MOST_RUNS)
        if self._fails_alone:
            return (), Rate(sum(self._alone), len(self._alone))
        if self._needed:
            return self._needed, Rate(sum(self._after_needed), len(self._after_needed))
        return self._failure.before, Rate(1, self._runs)

    @property
    def _fails_alone(self) -> bool:
        return any(self._alone[1:])

    def _fails_after(self, before: Cases) -> bool:
        if self._stopping() or time.monotonic() > self._deadline:
            raise _OutOfTime
        result = _replayed_once(self._tester, before, self._prepared, self._runs)
        self._runs += 1
        return result.fails_like(self._failure)

    def _run_alone(self, most: int) -> None:
        for _ in range(most):
            if sum(self._alone) < _ENOUGH_FAILURES:
                self._alone.append(self._fails_after(()))

    def _try_sequence(self, before: Cases) -> bool:
        if before and self._fails_after(before):
            self._needed, self._after_needed = before, [True]
            return True
        return False

    def _find_sequence(self) -> bool:
        """Try the last case, the last four, and so on: the cause tends to be recent, and long replays are slow."""
        before = self._failure.before
        lengths = sorted({min(length, len(before)) for length in (1, 4, 16, MOST_PRECEDING)})
        return any(self._try_sequence(before[-length:]) for length in lengths)

    def _shorten_sequence(self) -> None:
        """Leave out halves, then quarters, and at last single cases."""
        size = len(self._needed)
        while size > 1:
            size, start = (size + 1) // 2, 0
            while start < len(self._needed):
                if not self._try_sequence(self._needed[:start] + self._needed[start + size :]):
                    start += size


def _replayed_once(tester: Tester, before: Cases, prepared: PreparedCase, number: int) -> RunResult:
    if before or not tester.board or number % _BOARD_RENEWAL == 0:
        tester.renew()
    return tester.attempt_after(before, prepared)


def replay(tester: Tester, prepared: PreparedCase, finding: Finding) -> RunResult:
    """Run a stored finding's case, and return the run that fails as the finding did, or else the last one.

    An intermittent finding is run after the cases in its folder, and as often as its rate calls for. Any other is run
    once. Raises UsageError if those cases cannot be read.
    """
    if finding.rate is None:
        return tester.run_and_judge(prepared)
    folder = Path(finding.path, PRECEDING_FOLDER)
    refuse_links(folder, *folder.rglob("*"))
    stored = map(read_case, sorted(folder.glob("*/"))[-MOST_PRECEDING:])
    earlier = [PreparedCase(case, models_in(files)) for case, files in stored]
    before = tuple(Preceding(*s.model_for(tester.target), s.case) for s in earlier if s.has_form_for(tester.target))
    for number in range(finding.rate.replays(len(before))):
        result = _replayed_once(tester, before, prepared, number)
        if result.kind == finding.kind or result.outcome.status == Status.UNSUPPORTED:
            break
    return replace(result, before=before)
