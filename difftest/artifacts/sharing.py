"""Redacts stored findings and run records before they are passed on: no local paths, and no secrets of a target.

A finding whose record says `redacted` was written that way. An older one holds its target's settings as they were.
"""

import ast
import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from difftest.adapters.captured.definition import Captured
from difftest.adapters.outcome import Outcome
from difftest.adapters.redaction import private_texts, redacted
from difftest.adapters.registry import known_targets
from difftest.adapters.target import Target
from difftest.artifacts.folder import Evidence, render
from difftest.artifacts.private_settings import with_redacted_messages
from difftest.oracle.verdict import Bounds
from difftest.runs.records import Run
from difftest.store import findings
from difftest.store.finding import Finding
from difftest.store.findings import BOARD_LOG, StoredFinding
from difftest.store.folders import read_all
from difftest.workers.client import ENVIRONMENT


class Copy(NamedTuple):
    """A finding's files, ready to be passed on."""

    files: dict[str, bytes]
    refused: list[str]
    """A message for each file that could not be read."""

    notes: list[str]
    """A message for anything else that is left out."""

    withholds_log: bool
    """Whether the finding has a board's log that was left out because it was not asked for."""


_WITH_SETTINGS = ("repro.py", "report.md")
"""The files in which an older finding shows its target's settings."""

_FOLDERS_OF_A_PATH = re.compile(r"(?<![\w.:/])(?:/[^\s/\"':]+)+(?=/[^\s/])")


class Redactor:
    """Removes secrets and local paths from stored findings and runs.

    It learns the secrets from the workspace's target definitions, and from an older finding's own repro.py.
    """

    def __init__(self, workspace: Path) -> None:
        self._workspace, self._targets = workspace.absolute(), known_targets(workspace)

    def text(self, text: str, target_name: str = "") -> str:
        """Redact a message of a run. It may come from another machine, so every absolute path loses its folders."""
        return _FOLDERS_OF_A_PATH.sub("/...", redacted(text, self._defined(target_name)))

    def run(self, run: Run) -> Run:
        """Return a run's record with its messages redacted."""
        targets = {
            name: replace(
                target,
                version=self.text(target.version, name),
                answer=self.text(target.answer, name),
                error=target.error and self.text(target.error, name),
            )
            for name, target in run.targets.items()
        }
        failure, notes = run.failure and self.text(run.failure), [self.text(note) for note in run.notes]
        return replace(run, targets=targets, failure=failure, notes=notes)

    def finding(self, stored: StoredFinding) -> Finding:
        """Return a stored finding with its texts redacted. Its path stays, since that says where to read the rest."""
        if stored.redacted:
            return stored.finding
        settings = _settings_in(read_all(Path(stored.finding.path))[0])
        redact = partial(self._redact, stored.finding, settings)
        finding = with_redacted_messages(stored.finding, redact)
        diagnosis = finding.diagnosis
        if diagnosis:
            others = {name: self.text(result, name) for name, result in diagnosis.others.items()}
            instruction_sets = {name: redact(result) for name, result in diagnosis.instruction_sets.items()}
            diagnosis = replace(diagnosis, others=others, instruction_sets=instruction_sets)
        return replace(finding, notes=[redact(note) for note in finding.notes], diagnosis=diagnosis)

    def copy(self, stored: StoredFinding, with_board_log: bool = False) -> Copy:
        """Return a finding's own files and the user's notes, redacted.

        Any other file in its folder is left out, since it could be private, or be run as code.
        """
        everything, refused = read_all(Path(stored.finding.path))
        finding = self.finding(stored)
        files = {name: data for name, data in everything.items() if findings.is_own_file(name)}
        settings = _settings_in(files)
        notes = []
        for name, data in everything.items():
            if "/" not in name and name.endswith((".txt", ".md")):  # report.md, or notes
                files[name] = redacted(data.decode("utf-8", "replace")).encode()
        if others := len(everything) - len(files):
            notes.append(f"{finding.id} comes without the files in its folder that are no part of a finding: {others}")
        log = files.pop(BOARD_LOG, None)
        if log is not None and with_board_log:
            # An older repro.py lacks the board's other commands, so only the definition tells all of the log's secrets.
            if stored.redacted or self._defined(finding.target):
                files[BOARD_LOG] = self._redact(finding, settings, log.decode("utf-8", "replace")).encode()
            else:
                notes.append(
                    f"{finding.id} comes without {BOARD_LOG}. "
                    f"Its secrets can be removed only in a folder that defines {finding.target}"
                )
        if not stored.redacted and self._shows_secrets(stored, settings):
            files = {name: data for name, data in files.items() if name not in _WITH_SETTINGS}
            rewritten = self._rendered(stored, finding, files)
            files |= rewritten
            if not rewritten:
                notes.append(
                    f"{finding.id} comes without repro.py and report.md, which held its target's settings. "
                    f"Where {finding.target} can run, `difftest export --as finding` writes them anew"
                )
        files["finding.json"] = findings.redacted_record(files["finding.json"], finding)
        return Copy(files, refused, notes, withholds_log=log is not None and not with_board_log)

    def _defined(self, name: str) -> Target | None:
        """Return the workspace's target of this name, whatever release the name asks for."""
        return self._targets.get(name.partition("@")[0])

    def _redact(self, finding: Finding, settings: Mapping[str, Any] | None, text: str) -> str:
        """Redact a text by the `settings` that the finding was written with, and by its target's definition here."""
        if settings and (secrets := list(_secrets(settings))):
            # `redacted` takes its secrets from a target, so make one that has them as its variables.
            holder = Captured(format="onnx", env={str(number): secret for number, secret in enumerate(secrets)})
            workspace = Path(str(settings.get("folder") or self._workspace))
            text = redacted(text, Target(finding.target, holder, workspace, source=Path("repro.py")))
        return redacted(text, self._defined(finding.target))

    def _shows_secrets(self, stored: StoredFinding, settings: Mapping[str, Any] | None) -> bool:
        """Whether an older finding's repro.py and report.md may hold a secret, or the path of a target's Python."""
        target = self._defined(stored.finding.target)
        if settings is None or target is None:
            return True
        if target.source is None:
            return any("/" in secret for secret in _secrets(settings))
        return bool(target.definition.python) or any(_secrets(settings))

    def _rendered(self, stored: StoredFinding, finding: Finding, files: Mapping[str, bytes]) -> dict[str, bytes]:
        """Write repro.py and report.md anew. Return nothing if the target is not defined here, or an array is lost."""
        target = self._targets.get(finding.target)
        if target is None or not (stored.models or target.format == "graph"):
            return {}
        try:
            expected, ends = _arrays(files["expected.npz"]), _arrays(files["bounds.npz"])
            bounds = {name: Bounds(ends[f"{name}.lo"], ends[f"{name}.hi"]) for name in expected}
            actual = _arrays(files["actual.npz"]) if "actual.npz" in files else {}
            outcome = Outcome(finding.kind, message=finding.message, stage=finding.stage)
            rendered = render(finding, Evidence(target, stored.case, stored.models, outcome, expected, bounds, actual))
        except (KeyError, ValueError, EOFError, zipfile.BadZipFile):
            return {}
        return {name: rendered[name] for name in _WITH_SETTINGS}


def _arrays(data: bytes) -> dict[str, Any]:
    return dict(np.load(io.BytesIO(data)))


def _settings_in(files: Mapping[str, bytes]) -> dict[str, Any] | None:
    """Return the runner's options in repro.py, with the target's variables under "env", or None if it is unreadable.

    The script is only read, never run.
    """
    script = files.get("repro.py", b"").decode("utf-8", "replace")
    lines = dict(re.findall(r"(?m)^(OPTIONS|ENVIRONMENT) = (\{.*\})\s*$", script))
    try:
        options, variables = dict(ast.literal_eval(lines["OPTIONS"])), dict(ast.literal_eval(lines["ENVIRONMENT"]))
    except (KeyError, ValueError, SyntaxError, TypeError, RecursionError):
        return None
    options.pop("layouts", None)  # the outputs' names and shapes
    return {**options, "env": {name: value for name, value in variables.items() if name not in ENVIRONMENT}}


def _secrets(settings: Mapping[str, Any]) -> Iterator[str]:
    """Yield the private values among the settings of an older repro.py."""
    for key, value in settings.items():
        yield from private_texts(key, value)
