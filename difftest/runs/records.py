"""The record that each run leaves in OUT/runs, from which `report` draws its tables and charts."""

import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from difftest.models.float_compare import LayerError
from difftest.results.errors import UsageError
from difftest.results.status import STANDINGS, STATUSES, Standing, Status
from difftest.runs.stats import Count, TargetCounts, TargetStats
from difftest.store.finding import Finding, Mention
from difftest.store.folders import as_usage_error, read, refuse_links, replace_file


class TargetRecord(msgspec.Struct):
    """One target's entry in a run's record: its part of the --json output, as far as a report needs it.

    Only a checked model has the last three fields: the verdict in words, and the `layers` and `wrong` of its Coverage.
    """

    version: str
    passed: int
    failed: int
    unsupported: int
    undecided: int
    unconfirmed: int = 0
    down: int = 0
    error: str | None = None
    operators: dict[str, int] = {}
    answer: str = ""
    layers: list[tuple[str, str, float]] = []
    wrong: list[tuple[str, str, str]] = []

    @staticmethod
    def of(target: TargetCounts) -> "TargetRecord":
        """The record of a target of which only the counts are known."""
        keys: tuple[Status | Count, ...] = (*STATUSES, Count.UNCONFIRMED, Status.DOWN)
        counts: dict[str, Any] = {key: target.counts[key] for key in keys}
        return TargetRecord(target.version, **counts)

    @property
    def judged(self) -> int:
        return self.passed + self.failed


class _Problem(msgspec.Struct):
    """Something that is wrong with a checked model. Only its severity is read."""

    severity: str


class Run(msgspec.Struct):
    """The record of one run: what the command printed with --json, as far as a report needs it.

    `subject` is the name of the checked model. Runs that were merged together have one `group`. `required` are the
    targets that the user named, and those `without_verdict` kept the run from being a pass. Older records have
    neither, and no `exit_code`.

    The record of a `killed` run is made from its checkpoint. A merge leaves a record only if it could not read
    something, and lists that in `notes`.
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
    interrupted: bool = False
    killed: bool = False
    exit_code: int | None = None
    required: list[str] = []
    without_verdict: list[str] = []
    baseline: str | None = None
    notes: list[str] = []
    problems: list[_Problem] = []

    @property
    def is_of_model(self) -> bool:
        """Whether it checked or verified one model. The cases of `fuzz` and of a batch are drawn from a seed."""
        return self.command in ("check", "verify") and self.seed is None

    def without_model(self) -> "Run":
        """A copy that names neither the user's model nor its layers."""
        if not self.is_of_model:
            return replace(self, subject="")
        targets = {name: replace(target, answer="", layers=[], wrong=[]) for name, target in self.targets.items()}
        return replace(self, subject="", targets=targets, layers=[], notes=[])


def new_name(command: str) -> str:
    """A unique name for a run's record and checkpoint. Names sort by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}-{command}-{uuid.uuid4().hex[:6]}"


def time_of(timestamp: float) -> str:
    """Format a Unix time as a record shows it."""
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M} UTC"


def record(out: Path, command: str, document: Mapping[str, Any], subject: str = "", name: str | None = None) -> None:
    """Store the --json output of a run that has just ended. `subject` is the name of the checked model."""
    head = {"command": command, "ended": time_of(time.time()), "subject": subject}
    write(out, name or new_name(command), {**head, **document})


def write(out: Path, name: str, document: Mapping[str, Any] | Run) -> None:
    """Store a record as OUT/runs/NAME.json, in place of any that is there."""
    with as_usage_error(out / "runs"):
        (out / "runs").mkdir(parents=True, exist_ok=True)
        replace_file(out / "runs" / f"{name}.json", msgspec.json.encode(document))


def set_group(out: Path, name: str, group: str) -> None:
    """Mark a record as merged, and keep all else that it holds."""
    write(out, name, {**msgspec.json.decode(read(out / "runs" / f"{name}.json")), "group": group})


def load_all(out: Path) -> tuple[dict[str, Run], list[str]]:
    """Read the records in `out`. Return them by name, the oldest first, and a message for each unreadable one."""
    runs, damaged = {}, []
    for path in sorted(out.glob("runs/*.json")):
        try:
            refuse_links(path.parent)
            with as_usage_error(path):
                runs[path.stem] = msgspec.json.decode(read(path), type=Run)
        except UsageError as error:
            damaged.append(str(error))
    return runs, list(dict.fromkeys(damaged))


def latest(runs: Sequence[Run], command: str) -> list[Run]:
    """The last run of the command, with those that it was merged with."""
    own = [run for run in runs if run.command == command]
    if not own:
        return []
    last = own[-1]
    return [run for run in own if run is last or (run.group and run.group == last.group)]


def standings(mentions: Iterable[Mention]) -> dict[str, Standing]:
    """The standing of each finding, by id. Where runs differ, the one that needs the most attention counts.

    That is "changed" before all, since the corpus can excuse a finding that was new, and would then hide the change.
    """
    order = (Standing.CHANGED, *STANDINGS)
    most_urgent_last = sorted(mentions, key=lambda each: -order.index(each.standing))
    return {each.id: each.standing for each in most_urgent_last}


def totals(runs: Sequence[Run]) -> dict[str, TargetStats]:
    """Add up the cases of several runs, for each target."""
    total: dict[str, TargetStats] = {}
    for run in runs:
        for name, own in run.targets.items():
            target = total.setdefault(name, TargetStats())
            target.version = ", ".join(sorted({*target.version.split(", "), own.version} - {""}))
            target.error = target.error or own.error
            target.counts.update({status: getattr(own, status) for status in STATUSES})
    return total


def as_in_runs(findings: Iterable[Finding], mentions: Sequence[Mention]) -> list[Finding]:
    """Give stored findings the standing and the corpus entry that runs have found for them. Any other is new."""
    in_runs, by_id = standings(mentions), defaultdict[str, list[Mention]](list)
    for mention in mentions:
        by_id[mention.id].append(mention)
    result = []
    for finding in findings:
        own = [each for each in by_id[finding.id] if each.bug in ("", finding.bug, *finding.former_bugs)]
        standing = standings(own).get(finding.id, in_runs.get(finding.id, Standing.NEW))
        if standing == Standing.KNOWN and not own and finding.bug:  # that was another bug with the same symptoms
            standing = Standing.NEW
        result.append(
            replace(
                finding,
                standing=standing,
                entry=next((each.entry for each in reversed(own) if each.standing == standing), None),
            )
        )
    return result
