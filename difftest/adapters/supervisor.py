"""Keeps one target's worker alive, within its limits of time and memory."""

import contextlib
import os
import re
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from difftest.adapters.runners import worker
from difftest.adapters.targets import Target
from difftest.graph import OPAQUE, Array, Case, Values
from difftest.results.errors import Stopped, TargetUnavailable
from difftest.results.outcome import Kind, Outcome

ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    # Jobs already fill the cores.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TVM_NUM_THREADS": "1",
}
OUT_OF_MEMORY = "exceeded the memory limit"
_START_SECONDS = 120.0
_POLL_MILLISECONDS = 50
_LOG_BYTES = 8192


class _Lost(Exception):
    def __init__(self, kind: Kind, message: str) -> None:
        self.kind, self.message = kind, message


class Supervisor:
    """Starts the worker when it is first needed, and again after it died. `stopping` is asked while it waits."""

    def __init__(self, target: Target, stopping: Callable[[], bool] = lambda: False, runner: str | None = None) -> None:
        self.target, self._stopping = target, stopping
        self.version, self.seconds_to_start = "", 0.0
        self._runner = target.runner.with_stem(runner) if runner else target.runner
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, model: bytes, case: Case, timeout: float | None, overrides: Mapping[str, Any]) -> Outcome:
        """The override `watch` asks which kernels ran."""
        inputs, options = (
            {name: case.inputs[name] for name in case.graph.inputs},
            {**self.target.options_for(case.graph), **overrides},
        )
        results = self.call(model, inputs, case.graph.outputs, options, timeout)
        return results if isinstance(results, Outcome) else replace(_collected(case, results), **self._told)

    def call(
        self, model: bytes, inputs: Values, outputs: Sequence[str], options: Any = None, timeout: float | None = None
    ) -> list[Array] | Outcome:
        """The results of all samples in turn, or else what went wrong. The limits grow with the size of the job."""
        request = {"options": options or self.target.options, "inputs": list(inputs), "outputs": outputs}
        arrays = [np.frombuffer(model, np.uint8), *inputs.values()]
        self.start()
        size = sum(array.nbytes for array in arrays) / 2**20
        self._memory_mb = self.target.definition.memory_mb + 64 * size
        self._allow((timeout or self.target.definition.timeout) * allowance_for(size, len(outputs)))
        try:
            self._send(worker.pack(request, arrays))
            reply, results = worker.unpack(self._read)
        except _Lost as lost:
            stage = worker.STAGES[self._stage.read_bytes()[0] or 1]
            outcome = Outcome(lost.kind, message=lost.message, stage=stage, log=self._log_tail())
            self.close()
            return outcome
        if reply["status"] == "died":
            return Outcome(Kind.CRASH, message=ending(reply["code"]), stage=reply["stage"], log=self._log_tail())
        self._told: dict[str, Any] = {key: tuple(reply.get(key, ())) for key in ("kernels", "notes")}
        return results if reply["status"] == "ran" else self._refusal(reply)

    def _refusal(self, reply: dict[str, Any]) -> Outcome:
        status, message, definition = reply["status"], reply["message"], self.target.definition
        if definition.complains_in_log:
            message += ": " + " ".join(self._log_tail().partition("Traceback")[0].split())
        if any(re.search(pattern, message) for pattern in (*definition.declines, "difftest cannot take")):
            status = "unsupported"
        elif definition.emulated and not any(re.search(pattern, message) for pattern in definition.blames):
            raise RuntimeError(f"difftest's own emulator failed:\n{self._log_tail()}")
        if status in ("unsupported", "down"):
            return Outcome(status, message=message.removeprefix("Unsupported: ").removeprefix("CommandError: "))
        return Outcome(Kind(status), message=message, stage=reply["stage"], log=self._log_tail())

    def start(self) -> None:
        """Unless the worker is running."""
        if self._process is not None:
            return
        began = time.monotonic()
        self._scratch = tempfile.TemporaryDirectory(prefix="difftest-", ignore_cleanup_errors=True)
        self._log, self._stage = Path(self._scratch.name, "log"), Path(self._scratch.name, "stage")
        self._stage.write_bytes(b"\0")
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [self.target.worker_python, worker.__file__, self._runner, self.target.package, self._stage],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._scratch.name,
                env={**os.environ, **ENVIRONMENT, "TMPDIR": self._scratch.name, **self.target.environment},
                start_new_session=True,
            )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin.fileno(), self._process.stdout.fileno()
        os.set_blocking(self._requests, False)
        self._poll, self._received = select.poll(), bytearray()
        self._poll.register(self._replies, select.POLLIN)
        self._memory_mb = float("inf")
        self._allow(_START_SECONDS)
        try:
            self.version = worker.unpack(self._read)[0]["version"]
        except _Lost as lost:
            cause = self._log_tail().strip().rpartition("\n")[2] or lost.message
            self.close()
            raise TargetUnavailable(f"could not start: {cause}") from None
        self.seconds_to_start = time.monotonic() - began

    def renew(self) -> None:
        """Have the next case run in a process that has only imported the runtime."""
        if self._process is not None:
            self._allow(_START_SECONDS)
            try:
                self._send(worker.pack({"renew": True}))
                worker.unpack(self._read)
            except _Lost:
                self.close()

    def _allow(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def _send(self, message: bytes) -> None:
        left = memoryview(message)
        while left:
            try:
                left = left[os.write(self._requests, left) :]
            except BlockingIOError:
                writable = select.poll()
                writable.register(self._requests, select.POLLOUT)
                self._wait(writable)
            except BrokenPipeError:
                raise self._death() from None

    def _read(self, length: int) -> bytes:
        while len(self._received) < length:
            self._wait(self._poll)
            chunk = os.read(self._replies, 1 << 16)
            if not chunk:
                raise self._death()
            self._received += chunk
        data = bytes(self._received[:length])
        del self._received[:length]
        return data

    def _wait(self, poll: "select.poll") -> None:
        while not poll.poll(_POLL_MILLISECONDS):
            if self._stopping():
                self.close()
                raise Stopped
            if self._resident_mb() > self._memory_mb:
                raise _Lost(Kind.CRASH, OUT_OF_MEMORY)
            if time.monotonic() > self._deadline:
                raise _Lost(Kind.TIMEOUT, "gave no answer in time")

    def _resident_mb(self) -> float:
        """Resident, not virtual: compilers reserve far more address space than they use."""
        assert self._process
        total = 0
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            for member in (process, *process.children(recursive=True)):
                total += member.memory_info().rss
        return total / 2**20

    def _death(self) -> _Lost:
        assert self._process
        return _Lost(Kind.CRASH, ending(self._process.wait()))

    def _log_tail(self) -> str:
        with self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - _LOG_BYTES))
            return log.read().decode(errors="replace")

    def close(self) -> None:
        """Kill the worker and all that it started."""
        if self._process is None:
            return
        with self._process, contextlib.suppress(ProcessLookupError, PermissionError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.terminate()
                self._process.wait(1)
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process = None
        self._scratch.cleanup()


def ending(code: int) -> str:
    return f"killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"


def allowance_for(megabytes: float, outputs: int) -> float:
    """A limit is meant for a small graph. A real model gets it again for each 100 kB, and for each ten outputs."""
    return 1 + int(megabytes * 10) + outputs // 10


def _collected(case: Case, results: list[Array]) -> Outcome:
    """An output of the wrong shape or type is a wrong result with no values to judge."""
    names = case.graph.outputs
    if len(results) != len(names) * case.samples:
        return Outcome(Kind.MISMATCH, message=f"gave {len(results) // case.samples} outputs, not {len(names)}")
    outputs = {}
    for position, name in enumerate(names):
        tensor, samples = case.graph.tensors[name], results[position :: len(names)]
        derived = name in case.graph.producers and case.graph.producers[name].op != OPAQUE
        if not derived and any(
            (result.dtype.name, result.shape) != (tensor.storage, tensor.shape) for result in samples
        ):
            return Outcome("unsupported", message=f"{name!r} has another type or shape than the file states")
        for result in samples:
            if result.dtype != tensor.dtype:
                return Outcome(Kind.MISMATCH, message=f"output {name!r} has type {result.dtype}, not {tensor.dtype}")
            if result.shape != tensor.shape:
                message = f"output {name!r} has shape {list(result.shape)}, not {list(tensor.shape)}"
                return Outcome(Kind.MISMATCH, message=message)
        outputs[name] = np.array(samples)
    return Outcome("ran", outputs)
