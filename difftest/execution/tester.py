"""Runs cases on one target, and has the oracle judge them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from difftest.adapters.outcome import Outcome
from difftest.adapters.selection import SelectedTarget
from difftest.adapters.supervisor import Supervisor
from difftest.execution import host
from difftest.execution.batching import BatchingExecutor
from difftest.execution.board import Board
from difftest.execution.executor import Executor, Request
from difftest.execution.health import CanaryExecutor, DownLimitExecutor
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import CaseResult, RunResult
from difftest.execution.worker_executor import WorkerExecutor
from difftest.results.errors import Stopped, Unsupported
from difftest.results.status import Kind, Status

_QUICK_SECONDS = 0.004


class PlannedTest(NamedTuple):
    """The arguments of a call of `Tester.test` that is to come."""

    prepared: PreparedCase
    by_layers: bool = False
    watch: bool = False


class Tester:
    """One target's executor, together with the arithmetic by which its results are judged.

    `stopping` says whether the run has ended. A call that waits for the target then raises Stopped. Unless
    `report_accepted` is set, a target that runs an invalid model is undecided on it, and has not failed.
    """

    def __init__(
        self, selected: SelectedTarget, stopping: Callable[[], bool] = lambda: False, report_accepted: bool = True
    ) -> None:
        self.selected, self.stopping = selected, stopping
        self.target, self.arithmetic = selected.target, selected.arithmetic()
        self._report_accepted = report_accepted
        self.supervisor = Supervisor(self.target, stopping)
        self._worker = WorkerExecutor(self.supervisor)
        self._batching = BatchingExecutor(self._worker)
        self._executor: Executor = DownLimitExecutor(self._batching)
        self._board: Board | None = None
        self.canary: CanaryExecutor | None = None
        if device := self.target.device:
            self._board = Board(self.supervisor, device, stopping)
            self._executor = self.canary = CanaryExecutor(self._batching, self._board, self.judge)

    @property
    def version(self) -> str:
        """The runtime's version, once the target has started. What a board says of itself comes first."""
        return (self._board and self._board.version) or self.supervisor.version

    @property
    def machine(self) -> host.Machine:
        """The machine on which the target computes, as far as that is known."""
        if self._board:
            return self._board.machine
        return host.this_machine() if self.target.capabilities.runs_here else host.Machine()

    @property
    def seconds_per_run(self) -> float:
        """How long a case has taken of late. It is 0 until one has run."""
        return self._worker.seconds_per_run

    @property
    def is_quick(self) -> bool:
        """Whether a case takes so little time that `run_ahead` pays. A board never runs ahead: others share it."""
        return 0 < self.seconds_per_run < _QUICK_SECONDS and not self._board

    def start(self) -> None:
        """Start the target now, rather than with its first case. Raises TargetUnavailable."""
        self.supervisor.start()
        if self.canary:
            self.canary.start()

    def restart(self) -> None:
        """Have the next case run in a fresh worker."""
        self._worker.restart()

    def close(self) -> None:
        """End the worker. Another starts if a further case comes."""
        self._worker.close()

    def submit(self, request: Request) -> RunResult:
        """Run one request without judging it. A case that the target's format cannot express is unsupported."""
        try:
            request.prepared.model_for(self.target)
        except Unsupported as reason:
            return RunResult(request.prepared, Outcome(Status.UNSUPPORTED, message=str(reason)))
        return self._executor.run([request])[0]

    def run(
        self, prepared: PreparedCase, timeout: float | None = None, options: Mapping[str, Any] | None = None
    ) -> RunResult:
        """Run a case without judging it. `options` override the runner's."""
        return self.submit(Request(prepared, options or {}, timeout))

    def judge(self, result: RunResult, layered: bool = False) -> RunResult:
        """Return the result with the oracle's verdict, if the target gave outputs.

        With `layered`, each node is judged on the target's own values for its inputs, not from the model's inputs on.
        """
        if result.outcome.status != Status.RAN:
            return result
        oracle, outputs = result.prepared.oracle(self.arithmetic), result.outcome.outputs
        verdict = oracle.layers(outputs) if layered else oracle.whole(outputs)
        return RunResult(result.prepared, result.outcome, verdict, layered, result.before, result.watched)

    def run_and_judge(
        self,
        prepared: PreparedCase,
        layered: bool = False,
        timeout: float | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> RunResult:
        return self.judge(self.run(prepared, timeout, options), layered)

    def test(self, prepared: PreparedCase, by_layers: bool, watch: bool = False) -> CaseResult:
        """Decide whether the target passes a case. With `watch`, also ask it which kernels it ran.

        The model is first judged as it is. It then runs again with its inner tensors as outputs, and is judged layer
        by layer, if `by_layers` asks for that, if it failed, or if its bounds were too loose for a pass.
        """
        whole = self.judge(self.submit(Request(prepared, watch=watch, batchable=True)))
        result = self._decide(whole, by_layers)
        kernels, on_cpu = whole.outcome.kernels, whole.outcome.on_cpu
        return replace(result, kernels=kernels, on_cpu=on_cpu) if kernels or on_cpu else result

    def _decide(self, whole: RunResult, by_layers: bool) -> CaseResult:
        if whole.kind == Kind.ACCEPTED_INVALID and not self._report_accepted:
            return CaseResult(Status.UNDECIDED)
        if whole.verdict is None:
            return _without_verdict(whole)
        if whole.verdict.tight and not (whole.kind or by_layers):
            return CaseResult(Status.PASSED, excused=whole.verdict.excused)
        exposed = whole.prepared.exposed_for(self.target)
        run = whole if exposed is whole.prepared else self.submit(Request(exposed, batchable=True))
        layers = self.judge(run, layered=True)
        if whole.kind or layers.kind:
            return CaseResult(Status.FAILED, failure=whole if whole.kind else layers, layers=layers)
        verdicts = [verdict for verdict in (whole.verdict, layers.verdict) if verdict]
        excused = tuple(each for verdict in verdicts for each in verdict.excused)
        if any(verdict.tight for verdict in verdicts):
            return CaseResult(Status.PASSED, excused=excused)
        return CaseResult(Status.UNDECIDED, excused=excused, down=layers.outcome.status == Status.DOWN)

    def run_ahead(self, planned: Sequence[PlannedTest]) -> None:
        """Run the models of these tests in one batch and work out their bounds, so that the tests find that done."""
        if len(planned) < 2:
            return
        whole_models = {each.prepared for each in planned if not each.prepared.defect}
        try:
            for result in self._batching.run_ahead(self._requests_of(planned)):
                if result.outcome.status == Status.RAN and result.prepared in whole_models:
                    result.prepared.oracle(self.arithmetic).prepare()
        except Stopped:
            raise
        except Exception:  # the case that raised it does so again in its turn, and it is recorded then
            self.close()

    def _requests_of(self, planned: Sequence[PlannedTest]) -> list[Request]:
        requests: dict[PreparedCase, Request] = {}
        for prepared, by_layers, watch in planned:
            requests.setdefault(prepared, Request(prepared, watch=watch, batchable=True))
            if by_layers and not prepared.defect:
                exposed = prepared.exposed_for(self.target)
                requests.setdefault(exposed, Request(exposed, batchable=True))
        return [request for prepared, request in requests.items() if prepared.has_form_for(self.target)]


def _without_verdict(result: RunResult) -> CaseResult:
    """Decide a case for which the target gave no outputs."""
    if result.kind:
        return CaseResult(Status.FAILED, failure=result)
    if result.outcome.status == Status.DOWN:
        return CaseResult(Status.UNDECIDED, result.outcome.message, down=True)
    if result.outcome.status == Status.REJECTED_INVALID:
        return CaseResult(Status.PASSED)
    return CaseResult(Status.UNSUPPORTED, result.title, refusal=result.outcome.message)
