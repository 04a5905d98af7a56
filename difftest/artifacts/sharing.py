"""Makes stored findings and run records fit to pass on: without local paths, and without a target's secrets.

A finding whose record says `redacted` was written that way. An older one holds its target's settings as they were.
"""

import ast
import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from difftest.adapters.captured.definition import Captured
from difftest.adapters.outcome import Outcome
from difftest.adapters.redaction import is_private, redacted
from difftest.adapters.registry import known_targets
from difftest.adapters.target import Target
from difftest.artifacts.folder import Evidence, render
from difftest.oracle.verdict import Bounds
from difftest.runs.records import Run
from difftest.store import findings
from difftest.store.finding import Finding
from difftest.store.findings import BOARD_LOG, StoredFinding
from difftest.store.folders import read_all
from difftest.workers.client import ENVIRONMENT


class Copy(NamedTuple):
    """A finding's files, fit to pass on. `refused` says which could not be read, and `notes` what else is left out.

    `withholds_log` is set if the finding has a board's log that was not asked for.
    """

    files: dict[str, bytes]
    refused: list[str]
    notes: list[str]
    withholds_log: bool


_WITH_SETTINGS = ("repro.py", "report.md")
_FOLDERS_OF_A_PATH = re.compile(r"(?<![\w.:/])(?:/[^\s/\"':]+)+(?=/[^\s/])")


class Redactor:
    """Takes secrets from the workspace's definitions, and from an older finding's own repro.py."""

    def __init__(self, workspace: Path) -> None:
        self._workspace, self._targets = workspace.absolute(), known_targets(workspace)

    def text(self, text: str, target_name: str = "") -> str:
        """A message of a run. It may come from another machine, so every absolute path loses its folders."""
        return _FOLDERS_OF_A_PATH.sub("/...", redacted(text, self._defined(target_name)))

    def run(self, run: Run) -> Run:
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
        """Its path stays, since that says where to read the rest."""
        if stored.redacted:
            return stored.finding
        finding, settings = stored.finding, _settings_in(read_all(Path(stored.finding.path))[0])
        texts = {key: self._of(finding, settings, getattr(finding, key)) for key in ("message", "title", "version")}
        notes, diagnosis = [self._of(finding, settings, note) for note in finding.notes], finding.diagnosis
        if diagnosis:
            others = {name: self.text(result, name) for name, result in diagnosis.others.items()}
            capped = {name: self._of(finding, settings, text) for name, text in diagnosis.instruction_sets.items()}
            diagnosis = replace(diagnosis, others=others, instruction_sets=capped)
        return replace(finding, **texts, notes=notes, diagnosis=diagnosis)

    def copy(self, stored: StoredFinding, with_board_log: bool = False) -> Copy:
        """The finding's own files, and a user's notes. Any other could be private, or be run as code."""
        (everything, refused), finding = read_all(Path(stored.finding.path)), self.finding(stored)
        files = {name: data for name, data in everything.items() if findings.is_own_file(name)}
        settings, notes = _settings_in(files), []
        for name, data in everything.items():
            if "/" not in name and name.endswith((".txt", ".md")):  # report.md, or notes
                files[name] = redacted(data.decode("utf-8", "replace")).encode()
        if others := len(everything) - len(files):
            notes.append(f"{finding.id} comes without the files in its folder that are no part of a finding: {others}")
        log = files.pop(BOARD_LOG, None)
        if log is not None and with_board_log:
            # An older repro.py lacks the board's other commands, so only the definition tells all of the log's secrets.
            if stored.redacted or self._defined(finding.target):
                files[BOARD_LOG] = self._of(finding, settings, log.decode("utf-8", "replace")).encode()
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
        return self._targets.get(name.partition("@")[0])

    def _of(self, finding: Finding, settings: Mapping[str, Any] | None, text: str) -> str:
        """Redact with the settings as they were then, and as they are defined here."""
        if settings and (secrets := dict(enumerate(_secrets(settings)))):
            then = Captured(format="onnx", env={str(number): secret for number, secret in secrets.items()})
            workspace = Path(str(settings.get("folder") or self._workspace))
            text = redacted(text, Target(finding.target, then, workspace, source=Path("repro.py")))
        return redacted(text, self._defined(finding.target))

    def _shows_secrets(self, stored: StoredFinding, settings: Mapping[str, Any] | None) -> bool:
        """Whether an older finding's repro.py and report.md may hold any. The report also names a target's Python."""
        target = self._defined(stored.finding.target)
        if settings is None or target is None:
            return True
        if target.source is None:
            return any("/" in secret for secret in _secrets(settings))
        return bool(target.definition.python) or any(_secrets(settings))

    def _rendered(self, stored: StoredFinding, finding: Finding, files: Mapping[str, bytes]) -> dict[str, bytes]:
        """repro.py and report.md as they are written today. Nothing, unless the target and the arrays are here."""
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
    """The runner's options in repro.py, with the target's variables under "env". The script is read, never run."""
    script = files.get("repro.py", b"").decode("utf-8", "replace")
    lines = dict(re.findall(r"(?m)^(OPTIONS|ENVIRONMENT) = (\{.*\})\s*$", script))
    try:
        options, variables = dict(ast.literal_eval(lines["OPTIONS"])), dict(ast.literal_eval(lines["ENVIRONMENT"]))
    except (KeyError, ValueError, SyntaxError, TypeError, RecursionError):
        return None
    options.pop("layouts", None)  # the outputs' names and shapes
    return {**options, "env": {name: value for name, value in variables.items() if name not in ENVIRONMENT}}


def _secrets(settings: Mapping[str, Any]) -> Iterator[str]:
    for key, value in settings.items():
        for entry, each in value.items() if isinstance(value, dict) else [("", value)]:
            if is_private(key, each, entry):
                yield from map(str, each if isinstance(each, list | tuple) else [each])
