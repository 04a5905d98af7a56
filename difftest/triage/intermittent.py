"""Failures that do not come back in every run: telling them from the others, measuring them, and replaying them."""

import re
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from difftest.execution.executor import Request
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
_BOARD_RESTART_EVERY = 10
"""A board's program may be slow to start, so a lone case gets a fresh one only once in this many runs."""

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


def _shown_in(tester: Tester, result: RunResult, original: RunResult) -> RunResult | None:
    """Return the original failure as this run shows it, judged without the target's inner values. Or else None."""
    if not (original.layered and original.verdict and result.outcome.status == Status.RAN):
        return result if result.fails_like(original) else None
    whole = tester.judge(result, layered=False)
    return whole if whole.kind else localized(tester, result, original.verdict.violations[0].tensor)


def unrepeated(tester: Tester, original: RunResult, reruns: int) -> RunResult | None:
    """Rerun a failure's very model. If a rerun does not fail, the failure is intermittent: return it, or else None.

    So a failure that needs the inner tensors as outputs, but then comes each time, is not intermittent. Nor is one
    whose reruns find the device down, or one that comes whenever the runtime is asked for its kernels.
    """
    failure = _shown_in(tester, original, original)
    if failure is None or _FROM_OUTSIDE.match(original.outcome.message):
        return None
    if reruns > 1:  # a single rerun is only a first look, and a board's program may be slow to start
        tester.restart()
    for _ in range(reruns):
        again = tester.judge(tester.submit(Request(original.prepared, watch=original.watched)))
        if again.outcome.status != Status.DOWN and not _shown_in(tester, again, original):
            return failure
    return None


class _OutOfTime(Exception):
    pass


class Measurement:
    """Finds which of the preceding cases an intermittent failure needs, and how often it then comes."""

    def __init__(self, tester: Tester, failure: RunResult, seconds: float) -> None:
        self._tester, self._failure = tester, failure
        self._prepared = failure.prepared.like(failure.failing_case)
        self._deadline = time.monotonic() + seconds
        self._alone = [True, False]  # whether each run failed: the first one, and the rerun that did not repeat it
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
        if self._tester.stopping() or time.monotonic() > self._deadline:
            raise _OutOfTime
        result = _replayed_once(self._tester, before, self._prepared, self._runs)
        self._runs += 1
        return result.fails_like(self._failure)

    def _run_alone(self, most: int) -> None:
        """Run the case by itself up to `most` times, or until it has failed often enough to give a rate."""
        for _ in range(most):
            if sum(self._alone) < _ENOUGH_FAILURES:
                self._alone.append(self._fails_after(()))

    def _try_sequence(self, before: Cases) -> bool:
        """Run the case after these, and keep them as the needed ones if it fails."""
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
    """Run the case after those `before` it, in a fresh worker. `number` counts the replays so far."""
    if before or not tester.target.device or number % _BOARD_RESTART_EVERY == 0:
        tester.restart()
    return tester.judge(tester.submit(Request(prepared, after=before, exclusive=True)))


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
