"""The records of runs, from which `report` draws its tables and charts."""

import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from difftest.corpus.folders import naming, read, replace_file
from difftest.results.errors import UsageError
from difftest.results.tally import STATUSES, TargetTally
from difftest.results.verification import LayerError


class TargetRecord(msgspec.Struct):
    version: str
    passed: int
    failed: int
    unsupported: int
    undecided: int
    error: str | None = None
    operators: dict[str, int] = {}
    answer: str = ""
    layers: list[tuple[str, str, float]] = []
    wrong: list[tuple[str, str, str]] = []


class Mention(msgspec.Struct):
    id: str
    standing: str


class Run(msgspec.Struct):
    """What the command printed with --json, as far as a report needs it. `subject` is the model's name.

    Runs that were merged together have one `group`.
    """

    command: str
    ended: str
    subject: str = ""
    cases: int = 0
    seconds: float = 0
    seed: int | None = None
    harness_errors: int = 0
    targets: dict[str, TargetRecord] = {}
    findings: list[Mention] = []
    timeline: list[tuple[float, int, int, int]] = []
    layers: list[LayerError] = []
    tolerance: float = 0
    mean_ops: float = 0
    unfiled: int = 0
    failure: str | None = None
    shard: tuple[int, int] | None = None
    group: str | None = None


def new_name(command: str) -> str:
    """Names sort by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}-{command}-{uuid.uuid4().hex[:6]}"


def record(out: Path, command: str, document: Mapping[str, Any], subject: str = "", name: str | None = None) -> None:
    head = {"command": command, "ended": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC", "subject": subject}
    _write(out, name or new_name(command), {**head, **document})


def _write(out: Path, name: str, document: Mapping[str, Any]) -> None:
    with naming(out / "runs"):
        (out / "runs").mkdir(parents=True, exist_ok=True)
        replace_file(out / "runs" / f"{name}.json", msgspec.json.encode(document))


def copy_together(places: Mapping[str, Path], out: Path) -> None:
    """`places` gives the output folder of each run."""
    for name, source in places.items():
        _write(out, name, {**msgspec.json.decode(read(source / "runs" / f"{name}.json")), "group": max(places)})


def load_all(out: Path) -> tuple[dict[str, Run], list[str]]:
    """By name, the oldest first, and what is wrong with those that cannot be read."""
    runs, damaged = {}, []
    for path in sorted(out.glob("runs/*.json")):
        try:
            with naming(path):
                runs[path.stem] = msgspec.json.decode(read(path), type=Run)
        except UsageError as error:
            damaged.append(str(error))
    return runs, damaged


def latest(runs: Sequence[Run], command: str) -> list[Run]:
    """The last run of the command, with those that it was merged with."""
    own = [run for run in runs if run.command == command]
    return [run for run in own if run is own[-1] or (run.group and run.group == own[-1].group)]


def totals(runs: Sequence[Run]) -> dict[str, TargetTally]:
    """By target."""
    total: dict[str, TargetTally] = {}
    for name, own in ((name, own) for run in runs for name, own in run.targets.items()):
        target = total.setdefault(name, TargetTally())
        target.version = ", ".join(sorted({*target.version.split(", "), own.version} - {""}))
        target.error = target.error or own.error
        target.counts.update({status: getattr(own, status) for status in STATUSES})
    return total
