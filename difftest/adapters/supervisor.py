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
from difftest.adapters.outcome import Outcome, outcome_of
from difftest.adapters.redaction import without_secrets
from difftest.adapters.target import Target
from difftest.adapters.titles import former_titles
from difftest.graph import Array, Case, Graph, Values
from difftest.results.errors import Stopped, TargetUnavailable
from difftest.results.status import Kind, Status
from difftest.workers import worker
from difftest.workers.client import Lost, Message, WorkerClient, call_request, ending

_NO_FAILURE = (Status.RAN, Status.UNSUPPORTED, Status.DOWN)
_LIFE_RUNS, _LIFE_SECONDS = 4000, 20.0
"""After so many runs, or so long at work, a worker is restarted, which gives back what the runtime has leaked."""

_NO_ROOM = re.compile("|".join(map(os.strerror, (errno.ENOSPC, errno.EDQUOT))))


class Run(NamedTuple):
    """A model's bytes, and the case whose inputs it gets. `overrides` change the runner's options."""

    model: bytes
    case: Case
    overrides: Mapping[str, Any]
    timeout: float | None = None


class Reply(NamedTuple):
    """What a runner's function has returned."""

    value: Any
    arrays: list[Array]


class _Request(NamedTuple):
    """An encoded request, with what is needed to set its time limit and to read an error."""

    message: bytes
    outputs: int = 0
    graph: Graph | None = None
    timeout: float | None = None


class Supervisor:
    """Starts a target's worker when it is first needed, and again after it has died or hung.

    `stopping` is asked while it waits. `runner` names another file in the runtime's folder to load instead.
    """

    def __init__(self, target: Target, stopping: Callable[[], bool] = lambda: False, runner: str | None = None) -> None:
        self.target, self._stopping = target, stopping
        self.version = ""
        self.seconds_to_start = 0.0
        self._runner = target.runner.with_stem(runner) if runner else target.runner
        self._client: WorkerClient | None = None
        self._age = 0.0  # the share of its life that the worker has used up

    def run(self, runs: Sequence[Run]) -> list[Outcome]:
        """Run cases in order. They go in one message, which spares both processes a switch for each."""
        requests = []
        for model, case, overrides, timeout in runs:
            graph = case.graph
            inputs = {name: case.inputs[name] for name in graph.inputs}
            message = _inference(model, inputs, graph.outputs, {**self.target.options_for(graph), **overrides})
            requests.append(_Request(message, len(graph.outputs), graph, timeout))
        replies: list[Message | Outcome] = []
        while len(replies) < len(requests):
            replies += self._until_death(requests[len(replies) :])
        return [
            self._titled(reply) if isinstance(reply, Outcome) else outcome_of(run.case, reply[1], reply[0])
            for run, reply in zip(runs, replies)
        ]

    def run_file(self, model: bytes, inputs: Values, outputs: Sequence[str]) -> list[Array] | Outcome:
        """Run a model whose outputs' types and shapes are not known. Return each sample's in turn, or the failure."""
        (reply,) = self._until_death([_Request(_inference(model, inputs, outputs, self.target.options), len(outputs))])
        return reply if isinstance(reply, Outcome) else reply[1]

    def call(self, function: str, model: bytes, options: Mapping[str, Any]) -> Reply | Outcome:
        """Call one of the runner's functions in the worker. Return what it returns, or the failure."""
        (reply,) = self._until_death([_Request(call_request(function, model, options))])
        return reply if isinstance(reply, Outcome) else Reply(reply[0]["value"], reply[1])

    def _titled(self, outcome: Outcome) -> Outcome:
        """Add the titles that older findings made of a failure's own words, which redaction is about to change.

        A stored title may have been redacted since, so each comes in both forms.
        """
        if not isinstance(outcome.status, Kind):
            return outcome
        titles = former_titles(outcome)
        return replace(outcome, unredacted_titles=(*titles, *(without_secrets(each, self.target) for each in titles)))

    def _until_death(self, requests: Sequence[_Request]) -> list[Message | Outcome]:
        """Return the reply or the failure of each request, up to one on which the worker died or hung."""
        messages, lost = self._exchange(requests)
        replies = [
            message if message[0]["status"] == Status.RAN else self._failure(request, message[0])
            for request, message in zip(requests, messages)
        ]
        return [*replies, lost] if lost else replies

    def _exchange(self, requests: Sequence[_Request]) -> tuple[list[Message], Outcome | None]:
        """Send requests. Return the worker's replies, and how it was lost, if it was. Large models get wider limits."""
        if self._age > 1 and not self.target.device:  # a board's program may take long to start
            self.restart()
        client, definition = self.start(), self.target.definition
        began = time.monotonic()
        megabytes = max(len(request.message) for request in requests) / 2**20
        seconds = max(request.timeout or definition.timeout for request in requests)
        seconds *= timeout_factor(megabytes, max(request.outputs for request in requests))
        message = requests[0].message
        if len(requests) > 1:
            message = worker.pack({"several": True}, [np.frombuffer(each.message, np.uint8) for each in requests])
        messages, lost = [], None
        try:
            messages.append(client.ask(message, seconds, definition.memory_mb + 64 * megabytes))
        except Lost as error:
            lost = Outcome(error.status, message=error.message, stage=client.stage, log=client.log_tail())
        except Stopped:
            self.close()
            raise
        if len(requests) > 1:
            messages = [*client.spooled(), *messages]
        self._age += len(messages) / _LIFE_RUNS + (time.monotonic() - began) / _LIFE_SECONDS
        failures = [reply for reply, _ in messages if reply["status"] not in _NO_FAILURE]
        for reply in failures:
            if reply["status"] == "died":
                reply["log"] = client.log_tail()
                self._age = 0
        try:
            if failures or (lost and lost.status != Status.DOWN):
                _require_room(client, [reply.get("message", "") for reply in failures])
        finally:
            if lost:
                self.close()
        return messages, lost

    def _failure(self, request: _Request, reply: dict[str, Any]) -> Outcome:
        """Turn a reply without results into an outcome."""
        definition, status, log = self.target.definition, reply["status"], reply["log"]
        if status == "died":
            return Outcome(Kind.CRASH, message=ending(reply["code"]), stage=reply["stage"], log=log)
        message = refusals.message_of(definition, reply)
        if self._is_refusal(request, reply):
            status = Status.UNSUPPORTED
        if status in (Status.UNSUPPORTED, Status.DOWN):
            message = message.removeprefix("Unsupported: ").removeprefix("CommandError: ").removeprefix("Down: ")
            return Outcome(Status(status), message=message)
        target_errors = definition.error_rules.target_errors
        if definition.capabilities.emulated and not any(re.search(pattern, message) for pattern in target_errors):
            raise RuntimeError(f"difftest's own emulator failed:\n{log}")
        return Outcome(Kind(status), message=message, stage=reply["stage"], log=log)

    def _is_refusal(self, request: _Request, reply: dict[str, Any]) -> bool:
        """Whether the error says "not implemented" in the runtime's own words.

        Errors quote names from the model. So if the model holds those words, it runs again without them.
        """
        definition = self.target.definition
        phrases = refusals.refusing_phrases(definition, reply, request.graph)
        masked = refusals.masked(request.message, phrases)
        if masked == request.message:
            return bool(phrases)
        again, _ = self._exchange([request._replace(message=masked)])
        return any(refusals.refusing_phrases(definition, header, request.graph) for header, _ in again)

    def start(self) -> WorkerClient:
        """Start the worker unless it is running. Raises TargetUnavailable."""
        if self._client is None:
            target, began = self.target, time.monotonic()
            try:
                self._client = WorkerClient(
                    target.worker_python, self._runner, target.package, target.environment, self._stopping
                )
                self._age = 0
                self.version = self._client.version()
            except (Lost, OSError) as error:
                log = self._client.log_tail() if self._client else ""
                self.close()
                cause = log.strip().rpartition("\n")[2] or (error.message if isinstance(error, Lost) else error)
                raise TargetUnavailable(f"could not start: {cause}") from None
            except Stopped:
                self.close()
                raise
            self.seconds_to_start = time.monotonic() - began
        return self._client

    def restart(self) -> None:
        """Have the next case run in a process that has only imported the runtime."""
        if self._client is not None:
            try:
                self._client.restart()
            except (Lost, Stopped):
                self.close()
        self._age = 0

    def close(self) -> None:
        if self._client is not None:
            self._client.close()
            self._client = None


def _inference(model: bytes, inputs: Values, outputs: Sequence[str], options: Mapping[str, Any]) -> bytes:
    """The message that has a worker run a model on each sample of the inputs."""
    header = {"options": options, "inputs": list(inputs), "outputs": outputs}
    return worker.pack(header, [np.frombuffer(model, np.uint8), *inputs.values()])


def _require_room(client: WorkerClient, errors: Sequence[str]) -> None:
    """Raise TargetUnavailable if the disk is full. Any runtime may then fail in any way, and is not to blame."""
    try:
        client.require_room()
    except OSError as error:
        raise TargetUnavailable(f"cannot write in {tempfile.gettempdir()}: {error.strerror}") from None
    if found := _NO_ROOM.search(" ".join(errors)):
        raise TargetUnavailable(f"cannot write its files: {found[0]}")


def timeout_factor(megabytes: float, outputs: int) -> float:
    """How many times its `timeout` a model gets: once, again for each 100 kB, and again for each ten outputs."""
    return 1 + int(megabytes * 10) + outputs // 10
