"""Executors that tell a target which is out of order from a case that it gets wrong."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from difftest.adapters.outcome import Outcome
from difftest.execution.board import Board
from difftest.execution.executor import Executor, Request
from difftest.execution.prepared import PreparedCase
from difftest.execution.probe_cases import canaries
from difftest.execution.result import RunResult
from difftest.graph import Case
from difftest.models.opening import open_model
from difftest.results.errors import Stopped, TargetUnavailable, UsageError
from difftest.results.status import MOST_DOWN, Kind, Status

_MOST_DOWN_IN_A_ROW = 5

_FIRST_WAIT_SECONDS = 3.0
"""How long to wait for a board that has never worked and has no reset command."""


class DownLimitExecutor:
    """Wraps the executor of a target without a canary. It gives the target up if that stays down."""

    def __init__(self, inner: Executor) -> None:
        self._inner = inner
        self._down_in_a_row = 0

    def run(self, requests: Sequence[Request]) -> list[RunResult]:
        results = self._inner.run(requests)
        for result in results:
            self._down_in_a_row = self._down_in_a_row + 1 if result.outcome.status == Status.DOWN else 0
            if self._down_in_a_row >= _MOST_DOWN_IN_A_ROW:
                raise TargetUnavailable(f"stays down: {result.outcome.message}")
        return results


class CanaryExecutor:
    """Wraps the executor of a board. After each failure it runs a canary, which is a case known to be good.

    If the canary passes, the failure stands. If not, the board is reset, and the failure must come again once the
    board has recovered. `judge` gives a result its verdict, since a wrong value is a failure too.
    """

    def __init__(self, inner: Executor, board: Board, judge: Callable[[RunResult], RunResult]) -> None:
        self._inner, self._board, self._judge = inner, board, judge
        self._canary: PreparedCase | None = None
        self._users_canaries: list[Case] = []
        self._started = False
        self._created = time.monotonic()
        self._recoveries = 0

    def start(self) -> None:
        """Make sure that the board works, and ask what it is. Raises TargetUnavailable."""
        if not self._started:
            with self._board.lock.exclusive():
                self._require_health()
                self._board.identify()
            self._started = True

    def run(self, requests: Sequence[Request]) -> list[RunResult]:
        self.start()
        return [replace(self._checked(request), verdict=None) for request in requests]

    def take_recoveries(self) -> int:
        """Return how often the board has failed its canary and recovered, since the last call."""
        recoveries, self._recoveries = self._recoveries, 0
        return recoveries

    def is_users_canary(self, case: Case) -> bool:
        """Whether the case comes from the model that the definition names as `canary`, which may be private."""
        return any(case is each for each in self._users_canaries)

    def _checked(self, request: Request) -> RunResult:
        lock = self._board.lock
        with lock.exclusive() if request.exclusive else lock.shared():
            last_reset = lock.last_reset
            first = self._run_and_judge(request)
        if not _has_failed(first):
            return first
        if not self._board.device.canary:
            return self._with_log(first)
        with lock.exclusive():
            first = self._with_log(first)
            self._require_health()
            if first.kind and lock.last_reset == last_reset:
                return first
            second = self._run_and_judge(request)
            if not _has_failed(second):
                return second
            second = self._with_log(second)
            self._require_health()
            if lock.last_reset != last_reset and not second.fails_like(first):
                return RunResult(request.prepared, Outcome(Status.DOWN, message="it fails in one way after another"))
            return second

    def _run_and_judge(self, request: Request) -> RunResult:
        return self._judge(*self._inner.run([request]))

    def _with_log(self, result: RunResult) -> RunResult:
        return replace(result, outcome=replace(result.outcome, board_log=self._board.log()))

    def _require_health(self) -> None:
        """If the canary fails, reset the board once, and try the canary until the time for recovery is up."""
        device = self._board.device
        if not device.canary or (error := self._canary_error()) is None:
            return
        began, printed = time.monotonic(), ""
        seconds = device.recovery
        if not (self._started or device.reset_command):
            seconds = min(seconds, _FIRST_WAIT_SECONDS)
        try:
            printed = self._board.reset()
            deadline, pause = time.monotonic() + seconds, 0.1
            while (latest := self._canary_error()) is not None and time.monotonic() < deadline:
                error, pause = latest, min(2 * pause, 5)
                self._board.wait(min(pause, deadline - time.monotonic()))
            if latest is None:
                self._recoveries += 1
                return
        except Stopped:  # a run may end amid a reboot, but must not end well if the board was down for much of it
            if time.monotonic() - began < MOST_DOWN * (time.monotonic() - self._created):
                raise
        after_reset = ""
        if device.reset_command:
            after_reset = f", also after a reset ({printed[:200]})" if printed else ", also after a reset"
        raise TargetUnavailable(f"fails a known-good case{after_reset}, so the set-up is at fault: {error}")

    def _canary_error(self) -> str | None:
        """Run the canary, and say what went wrong. Return None if the board works.

        At first several are tried, and the one that passes is kept. So a bug in one operator does not condemn a board.
        """
        may_decline = self._canary is None and self._board.device.canary is True
        failures = []
        for prepared in [self._canary] if self._canary else self._possible_canaries():
            result = self._run_and_judge(Request(prepared))
            if result.outcome.status == Status.RAN and not result.kind:
                self._canary = prepared
                return None
            if not (may_decline and result.outcome.status == Status.UNSUPPORTED):
                failures.append(result)
            if result.outcome.status == Status.DOWN or sum(each.kind == Kind.TIMEOUT for each in failures) > 1:
                break
        if not failures:  # it has declined them all, and so at least answers
            return None
        return " ".join((failures[0].outcome.message or "the result is wrong").split())

    def _possible_canaries(self) -> list[PreparedCase]:
        target, named = self._board.target, self._board.device.canary
        if isinstance(named, bool):
            return [prepared for prepared in map(PreparedCase, canaries()) if prepared.has_form_for(target)]
        path = target.workspace / named
        try:
            if (opened := open_model(path, None, {}, 0)).errors:
                raise UsageError(f"{path} is invalid: {opened.errors[0]}")
            prepared = PreparedCase(opened.case(0).sample(0), opened.files, opened.model.source)
            if not prepared.has_form_for(target):
                raise UsageError(f"{path} has no {target.format} form")
        except UsageError as error:
            raise TargetUnavailable(f"has no canary: {error}") from None
        self._users_canaries.append(prepared.case)
        return [prepared]


def _has_failed(result: RunResult) -> bool:
    return result.outcome.status == Status.DOWN or result.kind not in (None, Kind.ACCEPTED_INVALID)
