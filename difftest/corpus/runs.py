"""The records of runs, from which `report` draws its tables and charts."""

import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from difftest.corpus.folders import naming, read, replace_file
from difftest.results.errors import UsageError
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
    """What the command printed with --json, as far as a report needs it. `subject` is the model's name."""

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


def record(out: Path, command: str, document: Mapping[str, Any], subject: str = "") -> None:
    now = datetime.now(UTC)
    path = out / "runs" / f"{now:%Y%m%dT%H%M%S.%f}-{command}-{uuid.uuid4().hex[:6]}.json"
    with naming(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        head = {"command": command, "ended": f"{now:%Y-%m-%d %H:%M} UTC", "subject": subject}
        replace_file(path, msgspec.json.encode({**head, **document}))


def load_all(out: Path) -> tuple[list[Run], list[str]]:
    """The oldest first, and what is wrong with those that cannot be read."""
    runs, damaged = [], []
    for path in sorted(out.glob("runs/*.json")):
        try:
            with naming(path):
                runs.append(msgspec.json.decode(read(path), type=Run))
        except UsageError as error:
            damaged.append(str(error))
    return runs, damaged
