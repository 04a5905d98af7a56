"""Tells a board that is at fault from a case that it gets wrong."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import IO

from difftest.adapters.command.definition import Command
from difftest.adapters.command.runner import SSH
from difftest.adapters.outcome import Outcome
from difftest.adapters.redaction import redacted
from difftest.adapters.supervisor import Supervisor
from difftest.execution import host
from difftest.execution.device_lock import DeviceLock
from difftest.execution.prepared import PreparedCase
from difftest.execution.probe_cases import canaries
from difftest.execution.result import RunResult
from difftest.graph import Case
from difftest.models.opening import open_model
from difftest.results.errors import Stopped, TargetUnavailable, UsageError
from difftest.results.status import MOST_DOWN, Kind, Status

_LOG_BYTES = 1 << 16
_DRAIN_SECONDS = 0.5
"""A command may leave a server running that holds its output open. That is read on, but not waited for."""

_FIRST_WAIT_SECONDS = 3.0
"""For a board that has never worked and has no reset."""


def _failed(result: RunResult) -> bool:
    return result.outcome.status == Status.DOWN or result.kind not in (None, Kind.ACCEPTED_INVALID)


class Board:
    """`attempt` runs and judges a case, with no questions asked.

    `recoveries` counts the times that the canary failed, and came back.
    """

    def __init__(
        self, supervisor: Supervisor, attempt: Callable[[PreparedCase], RunResult], stopping: Callable[[], bool]
    ) -> None:
        assert isinstance(supervisor.target.definition, Command)
        self._supervisor, self._attempt, self._stopping = supervisor, attempt, stopping
        self._target, self._settings = supervisor.target, supervisor.target.definition
        self._turns = DeviceLock(self._target, self._settings.max_jobs, stopping)
        self._canary: PreparedCase | None = None
        self._users_canaries: list[Case] = []
        self._started, self._created = False, time.monotonic()
        self.recoveries = 0
        self.machine = host.Machine()

    def start(self) -> None:
        if not self._started:
            with self._turns.alone():
                self._require_health()
                self._supervisor.stated_version = " ".join(self._output(self._settings.version_command).split())[:100]
                if ssh := self._target.options["ssh"]:
                    self.machine = host.from_answer(self._printed([*SSH, *ssh, f"exec sh -c '{host.QUESTION}'"]))
            self._started = True

    def vouched(self, run: Callable[[], RunResult], alone: bool = False) -> RunResult:
        """A failure stands if the canary passes after it. Otherwise it must come back on the board that has recovered.

        With `alone`, no other job has the board during the run.
        """
        self.start()
        with self._turns.alone() if alone else self._turns.shared():
            last_reset, first = self._turns.last_reset, run()
        if not _failed(first) or not self._settings.canary:
            return self._with_log(first) if _failed(first) else first
        with self._turns.alone():
            first = self._with_log(first)
            self._require_health()
            if first.kind and self._turns.last_reset == last_reset:
                return first
            if not _failed(second := run()):
                return second
            second = self._with_log(second)
            self._require_health()
            if self._turns.last_reset != last_reset and not second.fails_like(first):
                return RunResult(second.prepared, Outcome(Status.DOWN, message="it fails in one way after another"))
            return second

    def is_users_canary(self, case: Case) -> bool:
        """Whether the case comes from the model that the definition names as `canary`, which may be private."""
        return any(case is each for each in self._users_canaries)

    def _with_log(self, result: RunResult) -> RunResult:
        return replace(result, outcome=replace(result.outcome, board_log=self._output(self._settings.log_command)))

    def _require_health(self) -> None:
        """Reset once, then try the canary until the time for recovery is up."""
        if not self._settings.canary or (sickness := self._sickness()) is None:
            return
        self._turns.note_reset()
        self._supervisor.close()
        began, printed, patient = time.monotonic(), "", self._started or self._settings.reset_command
        try:
            printed = self._output(self._settings.reset_command).strip().rpartition("\n")[2]
            deadline = time.monotonic() + min(self._settings.recovery, float("inf") if patient else _FIRST_WAIT_SECONDS)
            pause = 0.1
            while (now := self._sickness()) is not None and time.monotonic() < deadline:
                sickness, pause = now, min(2 * pause, 5)
                self._wait(lambda: False, min(pause, deadline - time.monotonic()))
            if now is None:
                self.recoveries += 1
                return
        except Stopped:  # a run may end amid a reboot, but must not end well if the board was down for much of it
            if time.monotonic() - began < MOST_DOWN * (time.monotonic() - self._created):
                raise
        reset = f", also after a reset{f' ({printed[:200]})' * bool(printed)}" * bool(self._settings.reset_command)
        raise TargetUnavailable(f"fails a known-good case{reset}, so the set-up is at fault: {sickness}")

    def _sickness(self) -> str | None:
        """The first of several canaries that passes is kept, so a bug in one operator does not condemn the board."""
        troubles = []
        for prepared in [self._canary] if self._canary else self._candidates():
            result = self._attempt(prepared)
            if result.outcome.status == Status.RAN and not result.kind:
                self._canary = prepared
                return None
            if result.outcome.status != Status.UNSUPPORTED or self._canary or self._settings.canary is not True:
                troubles.append(result)
            if result.outcome.status == Status.DOWN or sum(each.kind == Kind.TIMEOUT for each in troubles) > 1:
                break
        if not troubles:  # it has declined them all, and so at least answers
            return None
        return " ".join((troubles[0].outcome.message or "the result is wrong").split())

    def _candidates(self) -> list[PreparedCase]:
        if isinstance(self._settings.canary, bool):
            return [prepared for prepared in map(PreparedCase, canaries()) if prepared.has_form_for(self._target)]
        path = self._target.workspace / self._settings.canary
        try:
            if (opened := open_model(path, None, {}, 0)).errors:
                raise UsageError(f"{path} is invalid: {opened.errors[0]}")
            prepared = PreparedCase(opened.case(0).sample(0), opened.files, opened.model.source)
            if not prepared.has_form_for(self._target):
                raise UsageError(f"{path} has no {self._target.format} form")
        except UsageError as error:
            raise TargetUnavailable(f"has no canary: {error}") from None
        self._users_canaries.append(prepared.case)
        return [prepared]

    def _wait(self, is_done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not is_done() and time.monotonic() < deadline:
            if self._stopping():
                raise Stopped
            time.sleep(0.01)

    def _output(self, command: Sequence[str] | None) -> str:
        """The end of what the command prints, redacted.

        Its status is ignored. A reset may well fail, as `reboot` does over ssh: the canary is what counts.
        """
        return redacted(self._printed(command), self._target) if command else ""

    def _printed(self, command: Sequence[str]) -> str:
        try:
            process = subprocess.Popen(
                command,
                bufsize=0,
                cwd=self._target.workspace,
                env={**os.environ, **self._target.environment},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise TargetUnavailable(f"cannot run {command[0]}: {error.strerror}") from None
        tail = bytearray()
        reader = threading.Thread(target=_keep_tail, args=(process.stdout, tail), daemon=True)
        reader.start()
        try:
            self._wait(lambda: process.poll() is not None, max(self._settings.timeout, self._settings.recovery))
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        reader.join(_DRAIN_SECONDS)
        return bytes(tail).decode(errors="replace")


def _keep_tail(stream: IO[bytes], tail: bytearray) -> None:
    """Read the stream to its end, and keep its last whole lines: half of a secret would not be recognized."""
    with stream:
        while chunk := stream.read(_LOG_BYTES):
            tail += chunk
            if (excess := len(tail) - _LOG_BYTES) > 0:
                del tail[: tail.find(b"\n", excess, -1) + 1 or excess]
