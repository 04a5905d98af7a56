"""Keeps one target's worker alive and fresh, and says what it did with each case."""

import errno
import os
import re
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from difftest.adapters import refusals
from difftest.adapters.outcome import Outcome
from difftest.adapters.redaction import without_secrets
from difftest.adapters.target import Target
from difftest.adapters.titles import former_titles
from difftest.graph import OPAQUE, Array, Case, Graph, Tensor, Values
from difftest.results.errors import Stopped, TargetUnavailable
from difftest.results.status import Kind, Status
from difftest.workers import worker
from difftest.workers.client import Lost, Message, WorkerClient, ending

_START_SECONDS = 120.0
_LIFE_RUNS, _LIFE_SECONDS = 4000, 20.0
"""After so many runs, or so long at work, a worker is renewed, which gives back what the runtime has leaked."""

_NO_ROOM = re.compile("|".join(map(os.strerror, (errno.ENOSPC, errno.EDQUOT))))


class Run(NamedTuple):
    """`overrides` change the runner's options. `watch` among them asks which kernels ran."""

    model: bytes
    case: Case
    overrides: Mapping[str, Any]


class _Request(NamedTuple):
    message: bytes
    outputs: int
    graph: Graph | None = None


class Supervisor:
    """Starts the worker when it is first needed, and again after it died. `stopping` is asked while it waits."""

    def __init__(self, target: Target, stopping: Callable[[], bool] = lambda: False, runner: str | None = None) -> None:
        self.target, self._stopping = target, stopping
        self.stated_version = self._own_version = ""
        self.seconds_to_start = 0.0
        self._runner = target.runner.with_stem(runner) if runner else target.runner
        self._channel: WorkerClient | None = None
        self._age = 0.0

    @property
    def version(self) -> str:
        """What a board says of itself goes before what the worker does."""
        return self.stated_version or self._own_version

    def run(self, runs: Sequence[Run], timeout: float | None = None) -> list[Outcome]:
        """Several at once spare both processes a switch for each, and keep the runtime in the cache."""
        requests = [
            _request(
                model,
                {name: case.inputs[name] for name in case.graph.inputs},
                case.graph.outputs,
                {**self.target.options_for(case.graph), **overrides},
                case.graph,
            )
            for model, case, overrides in runs
        ]
        replies: list[Message | Outcome] = []
        while len(replies) < len(requests):
            replies += self._until_death(requests[len(replies) :], timeout)
        return [
            self._titled(reply) if isinstance(reply, Outcome) else collected(run.case, reply[1], reply[0])
            for run, reply in zip(runs, replies)
        ]

    def _titled(self, outcome: Outcome) -> Outcome:
        """Add the titles that older findings made of a failure's own words, which redaction is about to change.

        A stored title may have been redacted since, so each comes in both forms.
        """
        if not isinstance(outcome.status, Kind):
            return outcome
        titles = former_titles(outcome)
        return replace(outcome, unredacted_titles=(*titles, *(without_secrets(each, self.target) for each in titles)))

    def call(self, model: bytes, inputs: Values, outputs: Sequence[str], options: Any = None) -> list[Array] | Outcome:
        """The results of all samples in turn, or else what went wrong."""
        (reply,) = self._until_death([_request(model, inputs, outputs, options or self.target.options)], None)
        return reply if isinstance(reply, Outcome) else reply[1]

    def _until_death(self, requests: Sequence[_Request], timeout: float | None) -> list[Message | Outcome]:
        """The results or failures of the requests, up to one for which the worker died or hung."""
        messages, lost = self._exchange(requests, timeout)
        replies = [
            message if message[0]["status"] == Status.RAN else self._failure(request, message[0], timeout)
            for request, message in zip(requests, messages)
        ]
        return [*replies, lost] if lost else replies

    def _exchange(self, requests: Sequence[_Request], timeout: float | None) -> tuple[list[Message], Outcome | None]:
        """The worker's replies, and how it was lost, if it was. The limits grow with the size of the job."""
        if self._age > 1 and not self.target.is_board:  # its program may take long to start
            self.renew()
        channel, definition, began = self.start(), self.target.definition, time.monotonic()
        size = max(len(request.message) for request in requests) / 2**20
        seconds = (timeout or definition.timeout) * timeout_factor(size, max(request.outputs for request in requests))
        several = [np.frombuffer(request.message, np.uint8) for request in requests]
        message = worker.pack({"several": True}, several) if several[1:] else requests[0].message
        lost = None
        try:
            last = [channel.ask(message, seconds, definition.memory_mb + 64 * size)]
        except Lost as error:
            last, lost = [], Outcome(error.status, message=error.message, stage=channel.stage, log=channel.log_tail())
        except Stopped:
            self.close()
            raise
        messages = [*(channel.spooled() if several[1:] else ()), *last]
        self._age += len(messages) / _LIFE_RUNS + (time.monotonic() - began) / _LIFE_SECONDS
        failures = [
            reply for reply, _ in messages if reply["status"] not in (Status.RAN, Status.UNSUPPORTED, Status.DOWN)
        ]
        for reply in failures:
            if reply["status"] == "died":
                reply["log"], self._age = channel.log_tail(), 0
        try:
            if failures or (lost and lost.status != Status.DOWN):
                _require_room(channel, [reply.get("message", "") for reply in failures])
        finally:
            if lost:
                self.close()
        return messages, lost

    def _failure(self, request: _Request, reply: dict[str, Any], timeout: float | None) -> Outcome:
        definition, status, log = self.target.definition, reply["status"], reply["log"]
        if status == "died":
            return Outcome(Kind.CRASH, message=ending(reply["code"]), stage=reply["stage"], log=log)
        message = refusals.message_of(definition, reply)
        if self._is_refusal(request, reply, timeout):
            status = Status.UNSUPPORTED
        if status in (Status.UNSUPPORTED, Status.DOWN):
            message = message.removeprefix("Unsupported: ").removeprefix("CommandError: ").removeprefix("Down: ")
            return Outcome(status, message=message)
        if definition.emulated and not any(re.search(pattern, message) for pattern in definition.blames):
            raise RuntimeError(f"difftest's own emulator failed:\n{log}")
        return Outcome(Kind(status), message=message, stage=reply["stage"], log=log)

    def _is_refusal(self, request: _Request, reply: dict[str, Any], timeout: float | None) -> bool:
        """Whether the error says "not implemented" in the runtime's own words.

        Errors quote names from the model. So if the model holds those words, it runs again without them.
        """
        definition = self.target.definition
        phrases = refusals.refusing_phrases(definition, reply, request.graph)
        masked = refusals.masked(request.message, phrases)
        if masked == request.message:
            return bool(phrases)
        again, _ = self._exchange([request._replace(message=masked)], timeout)
        return any(refusals.refusing_phrases(definition, header, request.graph) for header, _ in again)

    def start(self) -> WorkerClient:
        """Unless the worker is running."""
        if self._channel is None:
            began = time.monotonic()
            try:
                self._channel, self._age = (
                    WorkerClient(
                        self.target.worker_python,
                        self._runner,
                        self.target.package,
                        self.target.environment,
                        self._stopping,
                    ),
                    0,
                )
                self._own_version = self._channel.ask(b"", _START_SECONDS)[0]["version"]
            except (Lost, OSError) as error:
                log = self._channel.log_tail() if self._channel else ""
                self.close()
                cause = log.strip().rpartition("\n")[2] or (error.message if isinstance(error, Lost) else error)
                raise TargetUnavailable(f"could not start: {cause}") from None
            except Stopped:
                self.close()
                raise
            self.seconds_to_start = time.monotonic() - began
        return self._channel

    def renew(self) -> None:
        """Have the next case run in a process that has only imported the runtime."""
        if self._channel is not None:
            try:
                self._channel.ask(worker.pack({"renew": True}), _START_SECONDS)
            except (Lost, Stopped):
                self.close()
        self._age = 0

    def close(self) -> None:
        if self._channel is not None:
            self._channel.close()
            self._channel = None


def _request(
    model: bytes, inputs: Values, outputs: Sequence[str], options: Mapping[str, Any], graph: Graph | None = None
) -> _Request:
    header = {"options": options, "inputs": list(inputs), "outputs": outputs}
    return _Request(worker.pack(header, [np.frombuffer(model, np.uint8), *inputs.values()]), len(outputs), graph)


def _require_room(channel: WorkerClient, errors: Sequence[str]) -> None:
    """On a full disk any runtime may fail in any way."""
    try:
        channel.require_room()
    except OSError as error:
        raise TargetUnavailable(f"cannot write in {tempfile.gettempdir()}: {error.strerror}") from None
    if found := _NO_ROOM.search(" ".join(errors)):
        raise TargetUnavailable(f"cannot write its files: {found[0]}")


def timeout_factor(megabytes: float, outputs: int) -> float:
    """A limit is meant for a small graph. A real model gets it again for each 100 kB, and for each ten outputs."""
    return 1 + int(megabytes * 10) + outputs // 10


def collected(case: Case, results: list[Array], reply: Mapping[str, Any] | None = None) -> Outcome:
    """An output of the wrong shape or type is a wrong result with no values to judge.

    Where difftest does not derive them itself, such an output is only left out, and noted.
    """
    graph, names = case.graph, case.graph.outputs
    if len(results) != len(names) * case.samples:
        return Outcome(Kind.MISMATCH, message=f"gave {len(results) // case.samples} outputs, not {len(names)}")
    outputs, left_out = {}, []
    for position, name in enumerate(names):
        tensor, samples = graph.tensors[name], results[position :: len(names)]
        if not (fault := _fault(tensor, samples)):
            outputs[name] = np.array(samples, tensor.storage)
        elif name in graph.producers and graph.producers[name].op != OPAQUE and name not in graph.dynamic_tensors:
            return Outcome(Kind.MISMATCH, message=fault)
        else:
            left_out.append(f"The {fault}, so it was not compared.")
    kernels, notes, on_cpu = (tuple(reply[key] if reply else ()) for key in ("kernels", "notes", "on_cpu"))
    return Outcome(Status.RAN, outputs, kernels=kernels, notes=(*notes, *left_out), on_cpu=on_cpu)


def _fault(tensor: Tensor, samples: list[Array]) -> str:
    """Say what is wrong with an output's type or shape. A board may write in either byte order."""
    dtype = np.dtype(tensor.storage)
    for result in samples:
        if result.dtype != dtype and result.dtype.newbyteorder() != dtype:
            return f"output {tensor.name!r} has type {result.dtype}, not {tensor.dtype}"
        if result.shape != tensor.shape:
            return f"output {tensor.name!r} has shape {list(result.shape)}, not {list(tensor.shape)}"
    return ""
