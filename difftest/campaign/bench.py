"""Runs one case on one target, and judges it."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from difftest.adapters.boards import Captured
from difftest.adapters.redaction import redacted_outcome
from difftest.adapters.supervisor import Run, Supervisor
from difftest.campaign import host
from difftest.campaign.board import Board
from difftest.campaign.history import History
from difftest.campaign.selection import Selected
from difftest.campaign.subject import Subject
from difftest.campaign.trial import Examination, Trial
from difftest.ops.evaluate import stays_in_domain
from difftest.results.errors import Stopped, TargetUnavailable, Unsupported
from difftest.results.finding import Preceding
from difftest.results.outcome import Kind, Outcome

_DOWN_LIMIT = 5
"""A device that is down so many times in a row is given up."""

_ENDS_THE_WORKER = (Kind.CRASH, Kind.TIMEOUT)
_QUICK_SECONDS = 0.004
ROUND = 32
"""A quick target has so many cases drawn, then exported, run and judged. So each step stays in the cache."""


class Bench:
    """A `strict` one takes running an invalid case for a failure.

    `flaky` holds the kinds of failure that this target has been seen to give by chance.
    """

    def __init__(self, selected: Selected, stopping: Callable[[], bool] = lambda: False, strict: bool = True) -> None:
        self.selected, self.stopping, self._strict = selected, stopping, strict
        self.target, self.arithmetic = selected.target, selected.arithmetic()
        self.supervisor = Supervisor(self.target, stopping)
        self.seconds_per_run = 0.0
        self.wrong_copies: dict[int, bool] = {}
        self._down = 0
        self.flaky: set[Kind | None] = set()
        self._history = History()
        self._ahead: dict[Subject, Trial] = {}
        self.board = Board(self.supervisor, self._judged_run, stopping) if self.target.is_board else None

    @property
    def is_quick(self) -> bool:
        """Whether switching between processes would take much of its time."""
        return 0 < self.seconds_per_run < _QUICK_SECONDS and not self.board

    @property
    def machine(self) -> host.Machine:
        if self.board:
            return self.board.machine
        return host.Machine() if isinstance(self.target.definition, Captured) else host.this_machine()

    def start(self) -> None:
        """Raises TargetUnavailable. The target's version is known after it."""
        self.supervisor.start()
        if self.board:
            self.board.start()

    def close(self) -> None:
        self.supervisor.close()
        self._forget()

    def renew(self) -> None:
        """Have the next case run in a fresh worker."""
        self.supervisor.renew()
        self._forget()

    def _forget(self) -> None:
        if not self.board:  # a board keeps its state when its worker is replaced
            self._history.clear()

    def run(self, subject: Subject, timeout: float | None = None, options: Mapping[str, Any] | None = None) -> Trial:
        """Without a verdict. `options` override the runner's."""
        try:
            subject.model_for(self.target)
        except Unsupported as reason:
            return Trial(subject, Outcome("unsupported", message=str(reason)))
        if self.board:
            return replace(self.board.vouched(partial(self._judged_run, subject, timeout, options)), verdict=None)
        return self._run(subject, timeout, options)

    def _run(self, subject: Subject, timeout: float | None, options: Mapping[str, Any] | None) -> Trial:
        return self._interpreted(*self._trials({subject: options or {}}, timeout))

    def _judged_run(
        self, subject: Subject, timeout: float | None = None, options: Mapping[str, Any] | None = None
    ) -> Trial:
        return self.judged(self._run(subject, timeout, options), layered=False)

    def run_ahead(self, work: Sequence[tuple[Subject, bool, bool]]) -> None:
        """Take the arguments of the calls of `examine` that will follow, and do their work step by step for all."""
        try:
            if len(work) > 1:
                self._run_ahead(work)
        except Stopped:
            raise
        except Exception:  # the case that raised it does so again in its turn, and it is recorded then
            self.close()

    def _run_ahead(self, work: Sequence[tuple[Subject, bool, bool]]) -> None:
        runs, whole = {}, set()
        for subject, by_layers, watch in work:
            whole.add(subject)
            for each in (subject, subject.exposed_for(self.target)) if by_layers and not subject.defect else (subject,):
                if each not in runs and each.has_form_for(self.target):
                    runs[each] = {"watch": watch and each is subject}
        self._ahead = dict(zip(runs, self._trials(runs))) if runs else {}
        for subject, trial in self._ahead.items():
            if trial.outcome.status == "ran" and subject in whole and not subject.defect:
                subject.judge(self.arithmetic).prepare()

    def _trials(self, options: Mapping[Subject, Mapping[str, Any]], timeout: float | None = None) -> list[Trial]:
        """Run each subject with its options, in turn. The outcomes are the supervisor's own."""
        sent = [Preceding(*subject.model_for(self.target), subject.case) for subject in options]
        outcomes = self._outcomes([Run(s.model, s.case, own) for s, own in zip(sent, options.values())], timeout)
        trials = []
        for (subject, own), latest, outcome in zip(options.items(), sent, outcomes):
            trials.append(Trial(subject, outcome, before=self._history.add(latest), watched=bool(own.get("watch"))))
            if outcome.status in _ENDS_THE_WORKER:
                self._forget()
        return trials

    def _outcomes(self, runs: Sequence[Run], timeout: float | None = None) -> list[Outcome]:
        self.supervisor.start()
        began = time.monotonic()
        outcomes = self.supervisor.run(runs, timeout)
        if any(outcome.status == "ran" for outcome in outcomes):
            seconds = (time.monotonic() - began) / len(runs)
            self.seconds_per_run = 0.75 * (self.seconds_per_run or seconds) + 0.25 * seconds
        return outcomes

    def _recalled(self, subject: Subject, watch: bool = False) -> Trial:
        trial = self._ahead.pop(subject, None)
        return self._interpreted(trial) if trial else self.run(subject, options={"watch": watch})

    def _interpreted(self, trial: Trial) -> Trial:
        subject, outcome = trial.subject, trial.outcome
        self._down = self._down + 1 if outcome.status == "down" else 0
        if outcome.status != "ran":
            outcome = redacted_outcome(outcome, self.target)
        if self._down >= _DOWN_LIMIT and not self.board:
            raise TargetUnavailable(f"stays down: {outcome.message}")
        # No format defines a result outside an operator's domain, so an error is as right there as any value.
        if outcome.status == Kind.RUN_ERROR and not stays_in_domain(subject.case):
            outcome = Outcome(
                "unsupported", message=f"it refuses values outside an operator's domain: {outcome.message}"
            )
        outcome = _of_invalid(outcome) if subject.defect else outcome
        return trial if outcome is trial.outcome else replace(trial, outcome=outcome)

    def attempt(
        self,
        subject: Subject,
        layered: bool = False,
        timeout: float | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Trial:
        return self.judged(self.run(subject, timeout, options), layered)

    def attempt_after(self, before: Sequence[Preceding], subject: Subject) -> Trial:
        """Run these cases without judging them, and then attempt the subject. No other job uses a board meanwhile."""

        def run() -> Trial:
            for earlier in before:
                self._outcomes([Run(earlier.model, earlier.case, {})])
            return self._judged_run(subject)

        if not subject.has_form_for(self.target):
            return self.attempt(subject)
        return self.board.vouched(run, alone=True) if self.board else run()

    def judged(self, trial: Trial, layered: bool) -> Trial:
        if trial.outcome.status != "ran":
            return trial
        judge = trial.subject.judge(self.arithmetic)
        verdict = (judge.layers if layered else judge.whole)(trial.outcome.outputs)
        return Trial(trial.subject, trial.outcome, verdict, layered, trial.before, trial.watched)

    def examine(self, subject: Subject, by_layers: bool, watch: bool = False) -> Examination:
        """Judge the untouched model, then its layers: on request, after an alarm, and when its bounds are loose."""
        whole = self.judged(self._recalled(subject, watch), layered=False)
        found = self._examined(whole, by_layers)
        kernels, on_cpu = whole.outcome.kernels, whole.outcome.on_cpu
        return replace(found, kernels=kernels, on_cpu=on_cpu) if kernels or on_cpu else found

    def _examined(self, whole: Trial, by_layers: bool) -> Examination:
        subject = whole.subject
        if whole.kind == Kind.ACCEPTED_INVALID and not self._strict:
            return Examination("undecided")
        if whole.verdict is None:
            return _without_verdict(whole)
        if whole.verdict.tight and not (whole.kind or by_layers):
            return Examination("passed", excused=whole.verdict.excused)
        exposed = subject.exposed_for(self.target)
        layers = self.judged(whole if exposed is subject else self._recalled(exposed), layered=True)
        if whole.kind or layers.kind:
            return Examination("failed", alarm=whole if whole.kind else layers, layers=layers)
        verdicts = [verdict for verdict in (whole.verdict, layers.verdict) if verdict]
        status = "passed" if any(verdict.tight for verdict in verdicts) else "undecided"
        excused = tuple(each for verdict in verdicts for each in verdict.excused)
        return Examination(status, excused=excused, down=status == "undecided" and layers.outcome.status == "down")


def _without_verdict(trial: Trial) -> Examination:
    if trial.kind:
        return Examination("failed", alarm=trial)
    if trial.outcome.status == "down":
        return Examination("undecided", trial.outcome.message, down=True)
    if trial.outcome.status == "refused":
        return Examination("passed")
    return Examination("unsupported", trial.title, refusal=trial.outcome.message)


def _of_invalid(outcome: Outcome) -> Outcome:
    """Any error is the right answer to an invalid case. A crash or a hang stays what it is."""
    if outcome.status in ("ran", Kind.MISMATCH):
        return Outcome(Kind.ACCEPTED_INVALID, message="ran it without complaint")
    if outcome.status in ("unsupported", Kind.COMPILE_ERROR, Kind.RUN_ERROR):
        return replace(outcome, status="refused")
    return outcome
