"""Runs one case on one target, and judges it."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from difftest.adapters.captured.definition import Captured
from difftest.adapters.outcome import Outcome
from difftest.adapters.redaction import redacted_outcome
from difftest.adapters.selection import SelectedTarget
from difftest.adapters.supervisor import Run, Supervisor
from difftest.execution import host
from difftest.execution.board import Board
from difftest.execution.history import History, Preceding
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import CaseResult, RunResult
from difftest.ops.evaluate import stays_in_domain
from difftest.results.errors import Stopped, TargetUnavailable, Unsupported
from difftest.results.status import Kind, Status

_DOWN_LIMIT = 5
"""A device that is down so many times in a row is given up."""

_ENDS_THE_WORKER = (Kind.CRASH, Kind.TIMEOUT)
_QUICK_SECONDS = 0.004
ROUND = 32
"""A quick target has so many cases drawn, then exported, run and judged. So each step stays in the cache."""


class Tester:
    """A `strict` one takes running an invalid case for a failure.

    `flaky` holds the kinds of failure that this target has been seen to give by chance.
    """

    def __init__(
        self, selected: SelectedTarget, stopping: Callable[[], bool] = lambda: False, strict: bool = True
    ) -> None:
        self.selected, self.stopping, self._strict = selected, stopping, strict
        self.target, self.arithmetic = selected.target, selected.arithmetic()
        self.supervisor = Supervisor(self.target, stopping)
        self.seconds_per_run = 0.0
        self.wrong_copies: dict[int, bool] = {}
        self._down = 0
        self.flaky: set[Kind | None] = set()
        self._history = History()
        self._ahead: dict[PreparedCase, RunResult] = {}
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

    def run(
        self, prepared: PreparedCase, timeout: float | None = None, options: Mapping[str, Any] | None = None
    ) -> RunResult:
        """Without a verdict. `options` override the runner's."""
        try:
            prepared.model_for(self.target)
        except Unsupported as reason:
            return RunResult(prepared, Outcome(Status.UNSUPPORTED, message=str(reason)))
        if self.board:
            return replace(self.board.vouched(partial(self._judged_run, prepared, timeout, options)), verdict=None)
        return self._run(prepared, timeout, options)

    def _run(self, prepared: PreparedCase, timeout: float | None, options: Mapping[str, Any] | None) -> RunResult:
        return self._interpreted(*self._results({prepared: options or {}}, timeout))

    def _judged_run(
        self, prepared: PreparedCase, timeout: float | None = None, options: Mapping[str, Any] | None = None
    ) -> RunResult:
        return self.judge(self._run(prepared, timeout, options), layered=False)

    def run_ahead(self, work: Sequence[tuple[PreparedCase, bool, bool]]) -> None:
        """Take the arguments of the calls of `test` that will follow, and do their work step by step for all."""
        try:
            if len(work) > 1:
                self._run_ahead(work)
        except Stopped:
            raise
        except Exception:  # the case that raised it does so again in its turn, and it is recorded then
            self.close()

    def _run_ahead(self, work: Sequence[tuple[PreparedCase, bool, bool]]) -> None:
        runs, whole = {}, set()
        for prepared, by_layers, watch in work:
            whole.add(prepared)
            for each in (
                (prepared, prepared.exposed_for(self.target)) if by_layers and not prepared.defect else (prepared,)
            ):
                if each not in runs and each.has_form_for(self.target):
                    runs[each] = {"watch": watch and each is prepared}
        self._ahead = dict(zip(runs, self._results(runs))) if runs else {}
        for prepared, result in self._ahead.items():
            if result.outcome.status == Status.RAN and prepared in whole and not prepared.defect:
                prepared.oracle(self.arithmetic).prepare()

    def _results(
        self, options: Mapping[PreparedCase, Mapping[str, Any]], timeout: float | None = None
    ) -> list[RunResult]:
        """Run each subject with its options, in turn. The outcomes are the supervisor's own."""
        sent = [Preceding(*prepared.model_for(self.target), prepared.case) for prepared in options]
        outcomes = self._outcomes([Run(s.model, s.case, own) for s, own in zip(sent, options.values())], timeout)
        results = []
        for (prepared, own), latest, outcome in zip(options.items(), sent, outcomes):
            results.append(
                RunResult(prepared, outcome, before=self._history.add(latest), watched=bool(own.get("watch")))
            )
            if outcome.status in _ENDS_THE_WORKER:
                self._forget()
        return results

    def _outcomes(self, runs: Sequence[Run], timeout: float | None = None) -> list[Outcome]:
        self.supervisor.start()
        began = time.monotonic()
        outcomes = self.supervisor.run(runs, timeout)
        if any(outcome.status == Status.RAN for outcome in outcomes):
            seconds = (time.monotonic() - began) / len(runs)
            self.seconds_per_run = 0.75 * (self.seconds_per_run or seconds) + 0.25 * seconds
        return outcomes

    def _recalled(self, prepared: PreparedCase, watch: bool = False) -> RunResult:
        result = self._ahead.pop(prepared, None)
        return self._interpreted(result) if result else self.run(prepared, options={"watch": watch})

    def _interpreted(self, result: RunResult) -> RunResult:
        prepared, outcome = result.prepared, result.outcome
        self._down = self._down + 1 if outcome.status == Status.DOWN else 0
        if outcome.status != Status.RAN:
            outcome = redacted_outcome(outcome, self.target)
        if self._down >= _DOWN_LIMIT and not self.board:
            raise TargetUnavailable(f"stays down: {outcome.message}")
        # No format defines a result outside an operator's domain, so an error is as right there as any value.
        if outcome.status == Kind.RUN_ERROR and not stays_in_domain(prepared.case):
            outcome = Outcome(
                Status.UNSUPPORTED, message=f"it refuses values outside an operator's domain: {outcome.message}"
            )
        outcome = _of_invalid(outcome) if prepared.defect else outcome
        return result if outcome is result.outcome else replace(result, outcome=outcome)

    def run_and_judge(
        self,
        prepared: PreparedCase,
        layered: bool = False,
        timeout: float | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> RunResult:
        return self.judge(self.run(prepared, timeout, options), layered)

    def attempt_after(self, before: Sequence[Preceding], prepared: PreparedCase) -> RunResult:
        """Run these cases without judging them, and then attempt the subject. No other job uses a board meanwhile."""

        def run() -> RunResult:
            for earlier in before:
                self._outcomes([Run(earlier.model, earlier.case, {})])
            return self._judged_run(prepared)

        if not prepared.has_form_for(self.target):
            return self.run_and_judge(prepared)
        return self.board.vouched(run, alone=True) if self.board else run()

    def judge(self, result: RunResult, layered: bool) -> RunResult:
        if result.outcome.status != Status.RAN:
            return result
        judge = result.prepared.oracle(self.arithmetic)
        verdict = (judge.layers if layered else judge.whole)(result.outcome.outputs)
        return RunResult(result.prepared, result.outcome, verdict, layered, result.before, result.watched)

    def test(self, prepared: PreparedCase, by_layers: bool, watch: bool = False) -> CaseResult:
        """Judge the untouched model, then its layers: on request, after an alarm, and when its bounds are loose."""
        whole = self.judge(self._recalled(prepared, watch), layered=False)
        found = self._examined(whole, by_layers)
        kernels, on_cpu = whole.outcome.kernels, whole.outcome.on_cpu
        return replace(found, kernels=kernels, on_cpu=on_cpu) if kernels or on_cpu else found

    def _examined(self, whole: RunResult, by_layers: bool) -> CaseResult:
        prepared = whole.prepared
        if whole.kind == Kind.ACCEPTED_INVALID and not self._strict:
            return CaseResult(Status.UNDECIDED)
        if whole.verdict is None:
            return _without_verdict(whole)
        if whole.verdict.tight and not (whole.kind or by_layers):
            return CaseResult(Status.PASSED, excused=whole.verdict.excused)
        exposed = prepared.exposed_for(self.target)
        layers = self.judge(whole if exposed is prepared else self._recalled(exposed), layered=True)
        if whole.kind or layers.kind:
            return CaseResult(Status.FAILED, failure=whole if whole.kind else layers, layers=layers)
        verdicts = [verdict for verdict in (whole.verdict, layers.verdict) if verdict]
        status = Status.PASSED if any(verdict.tight for verdict in verdicts) else Status.UNDECIDED
        excused = tuple(each for verdict in verdicts for each in verdict.excused)
        return CaseResult(
            status, excused=excused, down=status == Status.UNDECIDED and layers.outcome.status == Status.DOWN
        )


def _without_verdict(result: RunResult) -> CaseResult:
    if result.kind:
        return CaseResult(Status.FAILED, failure=result)
    if result.outcome.status == Status.DOWN:
        return CaseResult(Status.UNDECIDED, result.outcome.message, down=True)
    if result.outcome.status == Status.REFUSED:
        return CaseResult(Status.PASSED)
    return CaseResult(Status.UNSUPPORTED, result.title, refusal=result.outcome.message)


def _of_invalid(outcome: Outcome) -> Outcome:
    """Any error is the right answer to an invalid case. A crash or a hang stays what it is."""
    if outcome.status in (Status.RAN, Kind.MISMATCH):
        return Outcome(Kind.ACCEPTED_INVALID, message="ran it without complaint")
    if outcome.status in (Status.UNSUPPORTED, Kind.COMPILE_ERROR, Kind.RUN_ERROR):
        return replace(outcome, status=Status.REFUSED)
    return outcome
