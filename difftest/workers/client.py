"""Starts one worker process, and talks to it through pipes and files."""

import contextlib
import fcntl
import io
import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from difftest.graph import Array
from difftest.results.errors import Stopped
from difftest.results.status import Kind, Status
from difftest.workers import worker
from difftest.workers.meter import TICK, Meter

ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(32 << 20), "MALLOC_MMAP_THRESHOLD_": str(4 << 20)}
"""Otherwise glibc hands each case's arrays back to the system, and the next case faults them in again."""

ENVIRONMENT = {
    **ALLOCATOR,
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    # Jobs already fill the cores.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TVM_NUM_THREADS": "1",
}
OUT_OF_MEMORY = "exceeded the memory limit"
_MOST_LOG_BYTES = 16 << 20
_START_SECONDS = 120.0
_STARVED = 30
"""A worker that has waited for a CPU this many times its time limit is given up, and is not blamed."""

Message = tuple[dict[str, Any], list[Array]]


class Lost(Exception):
    """The worker died, or was given up for passing a limit."""

    def __init__(self, status: Status | Kind, message: str) -> None:
        super().__init__(message)
        self.status, self.message = status, message


class WorkerClient:
    """One running worker. `package` is the distribution whose version it reports.

    Its methods raise Lost when the worker dies or passes a limit, and Stopped when `stopping` says so while they wait.
    The worker gets a session, a log and an `environment` of its own. Without an environment it is nested in the calling
    worker: it shares all three with that, and so ends with it.
    """

    def __init__(
        self,
        python: str,
        runner: Path,
        package: str,
        environment: Mapping[str, str] | None,
        stopping: Callable[[], bool] = lambda: False,
    ) -> None:
        self._stopping = stopping
        self._scratch = tempfile.TemporaryDirectory(prefix="difftest-", ignore_cleanup_errors=True)
        scratch = self._scratch.name
        self._log, self._stage, self._spool = (Path(scratch, name) for name in ("log", "stage", "spool"))
        self._stage.write_bytes(b"\0")
        self._spool.touch()
        command = [python, worker.__file__, str(runner), package, scratch]
        with self._log.open("ab") as log:
            own: dict[str, Any] = {}
            if environment is None:
                command.append("nested")
            else:
                variables = {**os.environ, **ENVIRONMENT, "TMPDIR": scratch, **environment}
                own = {"stderr": log, "cwd": scratch, "env": variables, "start_new_session": True}
            self._process = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **own)
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin.fileno(), self._process.stdout.fileno()
        with contextlib.suppress(AttributeError, OSError):  # a batch of cases then fits at once, where Linux allows it
            fcntl.fcntl(self._requests, fcntl.F_SETPIPE_SZ, 1 << 19)
        os.set_blocking(self._requests, False)
        self._readable, self._writable, self._received = select.poll(), select.poll(), bytearray()
        self._readable.register(self._replies, select.POLLIN)
        self._writable.register(self._requests, select.POLLOUT)

    def ask(self, message: bytes, seconds: float, megabytes: float = float("inf")) -> Message:
        """Send a message and return the reply. In a request for several cases, each gets `seconds` of its own."""
        self._seconds, self._megabytes, self._spooled = seconds, megabytes, 0
        self._meter = Meter(self._process.pid)
        left = memoryview(message)
        while left:
            try:
                left = left[os.write(self._requests, left) :]
            except BlockingIOError:
                self._wait(self._writable)
            except BrokenPipeError:
                raise self._death() from None
        return worker.unpack(self._read)

    def version(self) -> str:
        """Wait until a new worker has imported its runtime, and return that runtime's version. Call this first."""
        return self.ask(b"", _START_SECONDS)[0]["version"]

    def restart(self) -> None:
        """Have the next request served by a process that has only imported the runtime."""
        self.ask(worker.pack({"restart": True}), _START_SECONDS)

    def spooled(self) -> Iterator[Message]:
        """After a request for several cases, yield the replies before the last, except one that a death cut short."""
        data = self._spool.read_bytes()
        os.truncate(self._spool, 0)
        spool = io.BytesIO(data)
        with contextlib.suppress(EOFError):
            while True:
                yield worker.unpack(worker.exactly(spool))

    def _read(self, length: int) -> bytes:
        while len(self._received) < length:
            self._wait(self._readable)
            chunk = os.read(self._replies, 1 << 16)
            if not chunk:
                raise self._death()
            self._received += chunk
        data = bytes(self._received[:length])
        del self._received[:length]
        return data

    def _wait(self, poll: "select.poll") -> None:
        """Wait until the pipe is ready, and enforce the limits meanwhile."""
        while not poll.poll(1000 * TICK):
            if self._stopping():
                raise Stopped
            self._bound_logs()
            if (spooled := self._spool.stat().st_size) > self._spooled:
                self._spooled, self._meter = spooled, Meter(self._process.pid)
                continue
            self._meter.read()
            if self._meter.megabytes > self._megabytes:
                raise Lost(Kind.CRASH, OUT_OF_MEMORY)
            if self._meter.seconds > self._seconds:
                raise Lost(Kind.TIMEOUT, "gave no answer in time")
            if self._meter.waited > _STARVED * max(1.0, self._seconds):
                raise Lost(Status.DOWN, "this machine is too busy to run it")

    def _bound_logs(self) -> None:
        """Empty the worker's log, and any *.log that its runner keeps beside it, once it has grown too large."""
        for log in (self._log, *self._log.parent.glob("*.log")):
            with contextlib.suppress(FileNotFoundError):
                if log.stat().st_size > _MOST_LOG_BYTES:
                    os.truncate(log, 0)

    def _death(self) -> Lost:
        return Lost(Kind.CRASH, ending(self._process.wait()))

    @property
    def stage(self) -> str:
        """Whether the worker was last at "compile" or at "run"."""
        return worker.STAGES[self._stage.read_bytes()[0] or 1]

    def log_tail(self) -> str:
        return worker.log_tail(self._scratch.name)

    def require_room(self) -> None:
        """Raise OSError if the disk is too full for the worker to have written its files."""
        with tempfile.TemporaryFile(dir=self._scratch.name) as probe:
            probe.write(bytes(1 << 16))

    def close(self) -> None:
        """Kill the worker and all that it started."""
        with self._process, contextlib.suppress(ProcessLookupError, PermissionError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.terminate()
                self._process.wait(1)
            os.killpg(self._process.pid, signal.SIGKILL)
        self._scratch.cleanup()


def call_request(function: str, model: bytes, options: Mapping[str, Any]) -> bytes:
    """The message that has a worker call one of its runner's functions, other than `load`."""
    return worker.pack({"call": function, "options": options}, [np.frombuffer(model, np.uint8)])


def ending(code: int) -> str:
    """Say in words how a process ended, given its return code."""
    return f"killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
