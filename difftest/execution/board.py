"""A board's commands that run no model: those that reset it, and give its version and its log."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from typing import IO

from difftest.adapters.capabilities import Device
from difftest.adapters.redaction import redacted
from difftest.adapters.supervisor import Supervisor
from difftest.execution import host
from difftest.execution.device_lock import DeviceLock
from difftest.results.errors import Stopped, TargetUnavailable

_LOG_BYTES = 1 << 16
_DRAIN_SECONDS = 0.5
"""How long to wait for a command's output after it has ended. It may leave a server running that holds that open."""


class Board:
    """Controls the device behind a target. Hold `lock` while using it."""

    def __init__(self, supervisor: Supervisor, device: Device, stopping: Callable[[], bool]) -> None:
        self._supervisor, self._stopping = supervisor, stopping
        self.target, self.device = supervisor.target, device
        self.lock = DeviceLock(self.target, device.max_jobs, stopping)
        self.version = ""
        self.machine = host.Machine()

    def identify(self) -> None:
        """Ask the board for its `version`, and for its `machine` if it has a shell."""
        self.version = " ".join(self._output(self.device.version_command).split())[:100]
        if self.device.shell:
            self.machine = host.from_answer(self._printed([*self.device.shell, f"exec sh -c '{host.QUESTION}'"]))

    def log(self) -> str:
        return self._output(self.device.log_command)

    def reset(self) -> str:
        """End the worker and run the reset command, if there is one. Return the last line that it printed."""
        self.lock.note_reset()
        self._supervisor.close()
        return self._output(self.device.reset_command).strip().rpartition("\n")[2]

    def wait(self, seconds: float, is_done: Callable[[], bool] = lambda: False) -> None:
        """Sleep, but raise Stopped as soon as the run ends."""
        deadline = time.monotonic() + seconds
        while not is_done() and time.monotonic() < deadline:
            if self._stopping():
                raise Stopped
            time.sleep(0.01)

    def _output(self, command: Sequence[str] | None) -> str:
        """Run a command, and return the end of what it prints, without secrets.

        Its exit status is ignored. A reset may well fail, as `reboot` does over ssh: the canary is what counts.
        """
        return redacted(self._printed(command), self.target) if command else ""

    def _printed(self, command: Sequence[str]) -> str:
        try:
            process = subprocess.Popen(
                command,
                bufsize=0,
                cwd=self.target.workspace,
                env={**os.environ, **self.target.environment},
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
            self.wait(max(self.target.definition.timeout, self.device.recovery), lambda: process.poll() is not None)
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
