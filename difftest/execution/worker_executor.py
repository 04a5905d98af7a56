"""The executor that runs cases in a target's worker process."""

import time
from collections.abc import Sequence
from dataclasses import replace

from difftest.adapters.outcome import Outcome
from difftest.adapters.redaction import redacted_outcome
from difftest.adapters.supervisor import Run, Supervisor
from difftest.execution.executor import Request
from difftest.execution.history import History, Preceding
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import RunResult
from difftest.ops.evaluate import stays_in_domain
from difftest.results.status import Kind, Status

_ENDS_THE_WORKER = (Kind.CRASH, Kind.TIMEOUT)


class WorkerExecutor:
    """Encodes cases, has the supervisor run them, and remembers what the worker ran before each."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor, self._target = supervisor, supervisor.target
        self._history = History()
        self.seconds_per_run = 0.0
        """A moving average. It is 0 until a case has run."""

    def run(self, requests: Sequence[Request]) -> list[RunResult]:
        for request in requests:
            for earlier in request.after:
                self._timed([Run(earlier.model, earlier.case, {})])
        sent = [Preceding(*request.prepared.model_for(self._target), request.prepared.case) for request in requests]
        runs = [
            Run(each.model, each.case, {"watch": request.watch, **request.options}, request.timeout)
            for each, request in zip(sent, requests)
        ]
        results = []
        for request, each, outcome in zip(requests, sent, self._timed(runs)):
            before = self._history.add(each)
            if outcome.status in _ENDS_THE_WORKER:
                self._forget_history()
            outcome = self._interpreted(outcome, request.prepared)
            results.append(RunResult(request.prepared, outcome, before=before, watched=request.watch))
        return results

    def restart(self) -> None:
        """Have the next case run in a fresh worker."""
        self._supervisor.restart()
        self._forget_history()

    def close(self) -> None:
        self._supervisor.close()
        self._forget_history()

    def _forget_history(self) -> None:
        if not self._target.device:  # a device keeps its state when its worker is replaced
            self._history.clear()

    def _timed(self, runs: Sequence[Run]) -> list[Outcome]:
        self._supervisor.start()
        began = time.monotonic()
        outcomes = self._supervisor.run(runs)
        if any(outcome.status == Status.RAN for outcome in outcomes):
            seconds = (time.monotonic() - began) / len(runs)
            self.seconds_per_run = 0.75 * (self.seconds_per_run or seconds) + 0.25 * seconds
        return outcomes

    def _interpreted(self, outcome: Outcome, prepared: PreparedCase) -> Outcome:
        """Remove secrets from an error, and allow for the cases on which an error is the right answer."""
        if outcome.status != Status.RAN:
            outcome = redacted_outcome(outcome, self._target)
        # No format defines a result outside an operator's domain, so an error is as right there as any value.
        if outcome.status == Kind.RUN_ERROR and not stays_in_domain(prepared.case):
            message = f"it refuses values outside an operator's domain: {outcome.message}"
            outcome = Outcome(Status.UNSUPPORTED, message=message)
        return _for_invalid_model(outcome) if prepared.defect else outcome


def _for_invalid_model(outcome: Outcome) -> Outcome:
    """Any error is the right answer to an invalid model, and running it is wrong. A crash or a hang stays one."""
    if outcome.status in (Status.RAN, Kind.MISMATCH):
        return Outcome(Kind.ACCEPTED_INVALID, message="ran it without complaint")
    if outcome.status in (Status.UNSUPPORTED, Kind.COMPILE_ERROR, Kind.RUN_ERROR):
        return replace(outcome, status=Status.REJECTED_INVALID)
    return outcome
