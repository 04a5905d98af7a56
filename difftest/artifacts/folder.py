"""The files of a finding's folder, apart from case.json and finding.json."""

import base64
import io
import math
import textwrap
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np

from difftest.adapters.command.runner import npz
from difftest.adapters.outcome import Outcome
from difftest.adapters.supervisor import timeout_factor
from difftest.adapters.target import Target
from difftest.adapters.titles import MEMORY_CORRUPTION, pattern_of
from difftest.artifacts.describe import listing
from difftest.artifacts.private_settings import settings_of, shareable
from difftest.artifacts.rendering import templates
from difftest.execution.history import Preceding
from difftest.formats import FORMATS
from difftest.formats.spelling import GRAPH_FLAGS, NODE_FLAGS, opset_of
from difftest.graph import Array, Case, Values, stored
from difftest.oracle.verdict import Bounds
from difftest.results.status import Kind
from difftest.results.text import printable
from difftest.store.finding import PRECEDING_FOLDER, Finding, Rate
from difftest.store.findings import BOARD_LOG
from difftest.store.folders import files_of
from difftest.workers.client import ENVIRONMENT, OUT_OF_MEMORY

_WRONG_ELEMENTS_SHOWN, _MOST_LISTED_BYTES = 8, 8192
_MOST_WORKERS = 20
"""The most fresh processes over which repro.py spreads the replays of an intermittent failure."""

_HOW = "Run `{} repro.py` in this folder. It exits 1 for this failure, 0 if that is gone, 2 if it could not run."


@dataclass(frozen=True)
class Evidence:
    """A failing run, with all that a finding's files are made from.

    The failure shows on the last sample of `case`. `expected`, `bounds` and `actual` belong to that sample.
    """

    target: Target
    case: Case
    models: dict[str, bytes]
    """The model file that the target ran, by format. It is empty for a target that takes the graph itself."""

    outcome: Outcome
    """How the run ended. Its texts are already redacted."""

    expected: Values
    bounds: dict[str, Bounds]
    actual: Values
    before: tuple[Preceding, ...] = ()
    """The cases that ran before it in the same worker. They are written only for an intermittent finding."""


def render(finding: Finding, evidence: Evidence) -> dict[str, bytes]:
    """Return the files by name: the model, its arrays, report.md, repro.py and any board log."""
    files = {**_data(finding, evidence), "report.md": report(finding, evidence, _how(evidence.target)).encode()}
    files["repro.py"] = _reproducer(finding, evidence).encode()
    if evidence.outcome.board_log:
        files[BOARD_LOG] = printable(evidence.outcome.board_log).encode()
    if evidence.actual:
        files["actual.npz"] = npz(dict(evidence.actual))
    return files


def _how(target: Target) -> str:
    """Return the sentence that says how to run repro.py.

    A target's own Python is named only if it is the system's, since any other path is local to this machine.
    """
    if not target.definition.python or target.definition.version or target.capabilities.emulated:
        return _HOW.format("python")
    if target.python.startswith("/usr/bin/") or "/" not in target.python:
        return _HOW.format(target.python)
    return _HOW.format("python") + " Use the Python that the target's definition names."


def standalone(finding: Finding, evidence: Evidence, as_test: bool = False) -> str:
    """Return repro.py as a single file, with the model and the arrays packed inside it."""
    archive = io.BytesIO()
    own = {"case.json": stored.dumps(evidence.case)} if evidence.target.format == "graph" else {}
    with zipfile.ZipFile(archive, "w") as packed:
        for name, data in (_data(finding, evidence) | own).items():
            packed.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return _reproducer(finding, evidence, textwrap.fill(base64.b64encode(archive.getvalue()).decode(), 116), as_test)


def _input_files(case: Case) -> list[str]:
    """Return the names of the input files, one for each sample. The last sample is the one that fails."""
    return [*(f"inputs_before_{i + 1}.npz" for i in range(case.samples - 1)), "inputs.npz"]


def _data(finding: Finding, evidence: Evidence) -> dict[str, bytes]:
    """Return the files that repro.py reads."""
    case, files = evidence.case, files_of(evidence.models)
    for sample, name in enumerate(_input_files(case)):
        files[name] = npz({key: case.inputs[key][sample] for key in case.graph.inputs})
    files["expected.npz"] = npz(dict(evidence.expected))
    files["bounds.npz"] = npz(
        {f"{name}.{end}": getattr(legal, end) for name, legal in evidence.bounds.items() for end in ("lo", "hi")}
    )
    for folder, earlier in _preceding(finding, evidence).items():
        own = {"case.json": stored.dumps(earlier.case), "inputs.npz": npz(_inputs_in_order(earlier.case))}
        if earlier.format != "graph":
            own |= files_of({earlier.format: earlier.model})
        files |= {f"{folder}/{name}": data for name, data in own.items()}
    return files


def _inputs_in_order(case: Case) -> dict[str, Array]:
    return {name: case.inputs[name] for name in case.graph.inputs}


def _preceding(finding: Finding, evidence: Evidence) -> dict[str, Preceding]:
    """Return the cases that run before an intermittent finding's own, by their folder."""
    before = evidence.before if finding.rate else ()
    return {f"{PRECEDING_FOLDER}/{number:02}": earlier for number, earlier in enumerate(before, 1)}


def _wrong_elements(evidence: Evidence, is_disagreement: bool) -> str:
    """List the first wrong elements of each output, with their expected values."""
    if not evidence.actual:
        return ""
    lines = []
    for name, legal in evidence.bounds.items():
        actual, expected = evidence.actual[name], evidence.expected[name]
        wrong: Array = np.argwhere(~legal.admit(actual))
        if len(wrong):
            lines.append(
                f"{name}: {len(wrong)} of {actual.size} elements {'differ' if is_disagreement else 'are wrong'}"
            )
        for index in map(tuple, wrong[:_WRONG_ELEMENTS_SHOWN].tolist()):
            if is_disagreement:
                lines.append(f"  at {list(index)}: {actual[index]!s} here, and {expected[index]!s} there")
                continue
            lo, hi = legal.lo[index], legal.hi[index]
            span = "the only legal value" if lo == hi else f"legal: {lo:.8g} to {hi:.8g}"
            lines.append(f"  at {list(index)}: got {actual[index]!s}, expected {expected[index]!s} ({span})")
    return "\n".join(lines)


def _spellings(evidence: Evidence) -> list[str]:
    """Describe those of the graph's spelling flags that affect the model file."""
    graph, meanings = evidence.case.graph, {**GRAPH_FLAGS, **NODE_FLAGS}
    flags = sorted(graph.spelling.flags.union(*(node.spelling for node in graph.nodes)))
    formats = [FORMATS[name] for name in evidence.models]
    return [meanings[flag] for flag in flags if any(flag in format.spelling_flags for format in formats)]


def _native_listing(finding: Finding, evidence: Evidence) -> str | None:
    """The model in its format's own words, if it is valid and small enough to read."""
    for format, model in evidence.models.items():
        if not finding.defect and len(model) <= _MOST_LISTED_BYTES:
            return FORMATS[format].listing(model)
    return None


def report(finding: Finding, evidence: Evidence, how: str, as_ticket: bool = False) -> str:
    """Return report.md. `how` is the sentence that says how to reproduce the failure.

    A ticket has its title apart, and shows the model as the runtime's maintainers know it.
    """
    graph = evidence.case.graph
    settings = settings_of(evidence.target, graph)
    return (
        templates()
        .get_template("report.md.j2")
        .render(
            finding=shareable(finding, evidence.target),
            looks_up=bool(settings.options_to_find or settings.variables_to_find),
            how=how,
            preceding=len(_preceding(finding, evidence)),
            wrong=_wrong_elements(evidence, is_disagreement=finding.kind == Kind.DISAGREEMENT),
            as_ticket=as_ticket,
            listing=(as_ticket and _native_listing(finding, evidence)) or listing(evidence.case),
            opset=opset_of(graph) if "onnx" in evidence.models else None,
            spellings=_spellings(evidence),
            options="\n".join(f"{key} = {value}" for key, value in (settings.options | settings.environment).items()),
            log=evidence.outcome.log.strip()[-2000:],
        )
    )


def _model_files(format: str) -> tuple[str, ...]:
    """Return the files that repro.py gives to the runner. A target that takes the graph itself gets case.json."""
    return FORMATS[format].files or ("case.json",)


def _replay_settings(rate: Rate, preceding: dict[str, Preceding], evidence: Evidence) -> dict[str, Any]:
    """Return the constants with which repro.py replays an intermittent failure often enough to see it.

    A wrong value needs more replays than an error, since repro.py judges only the last sample's values.
    """
    definition = evidence.target.definition
    before = [
        (folder, _model_files(format), case.graph.outputs, definition.options_for(case.graph))
        for folder, (format, _, case) in preceding.items()
    ]
    replays = rate.replays(len(before), evidence.case.samples if evidence.actual else 1)
    workers = min(replays, _MOST_WORKERS)
    return {"BEFORE": before, "WORKERS": workers, "REPEATS": math.ceil(replays / workers)}


def _reproducer(finding: Finding, evidence: Evidence, archive: str = "", as_test: bool = False) -> str:
    """Return repro.py, which holds the target's runner. `archive` is its data in base64, if it is to stand alone."""
    target, graph = evidence.target, evidence.case.graph
    finding = shareable(finding, target)
    own = settings_of(target, graph)
    size = sum(map(len, evidence.models.values())) + sum(values.nbytes for values in evidence.case.inputs.values())
    formats = ["graph"] if target.format == "graph" else list(evidence.models)
    repeats = 50 if finding.title == MEMORY_CORRUPTION and not target.device else 1
    settings: dict[str, Any] = {
        "KIND": str(Kind.MISMATCH if finding.kind == Kind.DISAGREEMENT else finding.kind),
        "INVALID": bool(finding.defect),
        "MESSAGE": pattern_of(finding.title) if not target.definition.error_rules.reason_is_printed else "",
        "MODEL": [name for format in formats for name in _model_files(format)],
        "INPUT_FILES": _input_files(evidence.case),
        "OUTPUTS": list(graph.outputs),
        "OPTIONS": own.options,
        "ENVIRONMENT": {**ENVIRONMENT, **own.environment},
        "DECLINES": list(target.definition.declines),
        "REPEATS": repeats,
        "TIMEOUT": repeats * target.definition.timeout * timeout_factor(size / 2**20, len(graph.outputs)),
        "MEMORY_MB": target.definition.memory_mb if finding.message == OUT_OF_MEMORY else None,
    }
    if finding.rate:
        settings |= _replay_settings(finding.rate, _preceding(finding, evidence), evidence)
    if own.options_to_find or own.variables_to_find:
        settings["DEFINITION"] = f"adapters/{target.source.name}" if target.source else None
        settings["PRIVATE_OPTIONS"] = own.options_to_find
        settings["PRIVATE_VARIABLES"] = own.variables_to_find
    runner = target.runner.read_text("utf-8").replace("from __future__ import annotations\n\n", "")
    body = "\n".join(f"    {line}" if line else "" for line in runner.splitlines())
    return (
        templates()
        .get_template("repro.py.j2")
        .render(settings=settings, runner=body, finding=finding, archive=archive, as_test=as_test)
    )
