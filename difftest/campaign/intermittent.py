"""Failures that do not come back in every run: telling them from the others, measuring them, and replaying them."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from difftest.adapters.channel import OUT_OF_MEMORY
from difftest.campaign.bench import Bench
from difftest.campaign.subject import Subject
from difftest.campaign.trial import Trial
from difftest.corpus.folders import models_in, read_case, refuse_links
from difftest.graph import Case
from difftest.results.errors import Stopped
from difftest.results.finding import MOST_PRECEDING, PRECEDING_FOLDER, Finding, Preceding, Rate

_FROM_OUTSIDE = re.compile(rf"killed by SIG(KILL|TERM|INT|HUP)|{OUT_OF_MEMORY}")
"""A user, the system or difftest's own limit ended the worker. That says nothing of the runtime unless it repeats."""

_FIRST_RUNS, _MOST_RUNS, _ENOUGH_FAILURES = 5, 100, 8
_BOARD_RENEWAL = 10
"""A board's program may be slow to start, so a lone case gets a fresh one only once in so many runs."""

Cases = tuple[Preceding, ...]


def localized(bench: Bench, trial: Trial, wrong: str) -> Trial | None:
    """Cut out the nodes that lead to the tensor `wrong` from others that the target gave, with the target's values.

    Nothing is run. Return None if that piece is legal, or has no inputs.
    """
    graph, values = trial.case.graph, {**trial.case.inputs, **trial.outcome.outputs}
    piece = replace(graph.window(graph.cone([graph.producers[wrong]], values)), outputs=(wrong,))
    if not piece.inputs:
        return None
    subject = trial.subject.like(Case.fed(piece, values))
    outcome = replace(trial.outcome, outputs={wrong: values[wrong]})
    smaller = bench.judged(replace(trial, subject=subject, outcome=outcome), layered=False)
    return smaller if smaller.kind else None


def _shown_in(bench: Bench, trial: Trial, alarm: Trial) -> Trial | None:
    """Return the alarm's failure as this run shows it, by bounds that need no values of the target's."""
    if not (alarm.layered and alarm.verdict and trial.outcome.status == "ran"):
        return trial if trial.fails_like(alarm) else None
    whole = bench.judged(trial, layered=False)
    return whole if whole.kind else localized(bench, trial, alarm.verdict.violations[0].tensor)


def unrepeated(bench: Bench, alarm: Trial, reruns: int) -> Trial | None:
    """Run the very model of the alarm again. If an answer lacks the failure, return that as a trial of its own.

    So an alarm that needs the target's intermediate values exposed, but then comes each time, is not intermittent.
    Nor is one whose reruns find the device down, or one that comes whenever the runtime is asked for its kernels.
    """
    failure = _shown_in(bench, alarm, alarm)
    if failure is None or _FROM_OUTSIDE.match(alarm.outcome.message):
        return None
    if reruns > 1:  # a single rerun is only a first look, and a board's program may be slow to start
        bench.renew()
    for _ in range(reruns):
        again = bench.attempt(alarm.subject, options={"watch": alarm.watched})
        if again.outcome.status != "down" and not _shown_in(bench, again, alarm):
            return failure
    return None


class _OutOfTime(Exception):
    pass


class Measurement:
    """Finds which of the preceding cases an intermittent failure needs, and how often it then comes."""

    def __init__(self, bench: Bench, failure: Trial, stopping: Callable[[], bool], seconds: float) -> None:
        self._bench, self._failure, self._stopping = bench, failure, stopping
        self._subject = failure.subject.like(failure.failing_case)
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
        trial = _replayed_once(self._bench, before, self._subject, self._runs)
        self._runs += 1
        return trial.fails_like(self._failure)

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


def _replayed_once(bench: Bench, before: Cases, subject: Subject, number: int) -> Trial:
    if before or not bench.board or number % _BOARD_RENEWAL == 0:
        bench.renew()
    return bench.attempt_after(before, subject)


def replay(bench: Bench, subject: Subject, finding: Finding) -> Trial:
    """Run a stored finding's case, and return the run that fails as the finding did, or else the last one.

    An intermittent finding is run after the cases in its folder, and as often as its rate calls for. Any other is run
    once. Raises UsageError if those cases cannot be read.
    """
    if finding.rate is None:
        return bench.attempt(subject)
    folder = Path(finding.path, PRECEDING_FOLDER)
    refuse_links(folder, *folder.rglob("*"))
    stored = map(read_case, sorted(folder.glob("*/"))[-MOST_PRECEDING:])
    earlier = [Subject(case, models_in(files)) for case, files in stored]
    before = tuple(Preceding(*s.model_for(bench.target), s.case) for s in earlier if s.has_form_for(bench.target))
    for number in range(finding.rate.replays(len(before))):
        trial = _replayed_once(bench, before, subject, number)
        if trial.kind == finding.kind or trial.outcome.status == "unsupported":
            break
    return replace(trial, before=before)
