"""Reads and judges what came back for one case of a batch."""

import signal
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from difftest.adapters.command import runner as command_runner
from difftest.adapters.command.definition import layouts_of
from difftest.adapters.outcome import Outcome, outcome_of
from difftest.adapters.redaction import redacted
from difftest.adapters.target import Target
from difftest.execution.history import History, Preceding
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.formats.tensors import read_typed
from difftest.graph import Case
from difftest.results.errors import UsageError
from difftest.results.status import Kind, Status
from difftest.store import batches
from difftest.store.folders import models_in, read_case
from difftest.triage.intermittent import localized

_TIMED_OUT = 124
"""The exit status of the `timeout` program."""


class Returned(NamedTuple):
    """The judged result of the case in the folder `name`.

    If it `is_intermittent`, the result is a first attempt whose failure the second did not show.
    """

    name: str
    result: RunResult
    is_intermittent: bool = False


class Missing(NamedTuple):
    """A case that has no result. A file may have been damaged on its way, so the board is not blamed for that."""

    reason: str


def judge_returned(tester: Tester, folder: Path, board: Target, history: History) -> Returned | Missing:
    """Judge what came back in a case's folder. The secrets of `board` are removed from its log."""
    if batches.holds_links(folder):
        return Missing("its folder holds a symbolic link")
    try:
        case, files = read_case(folder)
        first, last = batches.returned(folder, batches.FIRST_ATTEMPT), batches.returned(folder)
    except UsageError:
        return Missing("its folder is missing or damaged")
    prepared = PreparedCase(case, models_in(files))
    if not prepared.has_form_for(tester.target):
        return Missing("its folder is missing or damaged")
    before = history.add(Preceding(*prepared.model_for(tester.target), case))
    outcome = _failure(last.status, redacted(last.log, board)) if last.status else _outputs(folder, case)
    result = _judge(tester, RunResult(prepared, outcome))
    if outcome.status == Status.DOWN:
        return Missing(result.title)
    if first.status and not result.kind:
        failed = RunResult(prepared, _failure(first.status, redacted(first.log, board)), before=before)
        if failed.kind:
            return Returned(folder.name, failed, is_intermittent=True)
    return Returned(folder.name, result)


def _judge(tester: Tester, result: RunResult) -> RunResult:
    """Judge a run as a whole, and by layers unless that is a tight pass. Narrow a wrong result to its node."""
    result = tester.judge(result, layered=False)
    if result.verdict and (result.kind or not result.verdict.tight):
        result = tester.judge(result, layered=True)
    if result.verdict and result.kind:
        return localized(tester, result, result.verdict.violations[0].tensor) or result
    return result


def _outputs(folder: Path, case: Case) -> Outcome:
    """Read a case's outputs. If they are absent or unusable, the outcome is DOWN."""
    graph = case.graph
    try:
        if (folder / "outputs.npz").exists():
            arrays = read_typed(folder / "outputs.npz")
            results = [arrays[name] for name in graph.outputs]
        elif any(folder.glob("outputs/*.bin")):
            results = command_runner.read_outputs(str(folder / "outputs"), list(graph.outputs), layouts_of(graph))
        else:
            return Outcome(Status.DOWN, message="no outputs came back")
    except (UsageError, KeyError, command_runner.CommandError):
        return Outcome(Status.DOWN, message="its outputs are damaged, or some are missing")
    outcome = outcome_of(case, results)
    if outcome.status == Status.UNSUPPORTED:  # the board did not refuse the case, so this must not excuse it
        return replace(outcome, status=Status.DOWN)
    return outcome


def _failure(status: int, log: str) -> Outcome:
    """Interpret a non-zero exit status as a `command` target's, except that a shell reports signal N as 128 + N."""
    if status == _TIMED_OUT:
        return Outcome(Kind.TIMEOUT, message="gave no answer in time", log=log)
    if status < 0:  # no shell reports this, so it stands for no signal
        return Outcome(Kind.RUN_ERROR, message=f"exit status {status}: " + log.rpartition("\n")[2], log=log)
    with suppress(ValueError):  # it is no signal's number
        status = -signal.Signals(status - 128)
    error = command_runner.error_for(status, log)
    if error.status in (Status.UNSUPPORTED, Status.DOWN):
        return Outcome(Status(error.status), message=str(error))
    return Outcome(Kind(error.status), message=str(error), stage=error.stage, log=log)
