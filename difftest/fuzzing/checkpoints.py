"""The state of unfinished runs, from which `--resume` goes on."""

import fcntl
import os
import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from difftest.fuzzing.feedback import COUNTERS, Feedback, Lessons
from difftest.fuzzing.progress import Options, Position
from difftest.results.errors import UsageError
from difftest.results.status import STATUSES, Standing, Status
from difftest.runs.records import Run, TargetRecord, load_all, new_name, time_of
from difftest.runs.stats import RunStats, ShortcutUse, TargetStats
from difftest.store.finding import Finding, Mention, Signature
from difftest.store.folders import naming, read, refuse_links, replace_file

VERSION = 1
KEPT = 32


class _Target(msgspec.Struct):
    version: str
    counts: dict[str, int]
    declined: dict[str, int]
    on_cpu: dict[str, int]
    excused: dict[str, ShortcutUse] = {}


class _Failure(msgspec.Struct):
    signature: Signature
    hits: int
    cpus: set[str]
    finding: Finding | None


class _State(msgspec.Struct):
    version: int
    options: Options
    position: Position
    cases: int = 0
    nodes: int = 0
    targets: dict[str, _Target] = {}
    failures: list[_Failure] = []
    harness_errors: dict[str, int] = {}


class Checkpoint:
    """A folder in OUT/checkpoints, locked while its run lives. Raises BlockingIOError if another has it."""

    def __init__(self, folder: Path, options: Options) -> None:
        self.name, self.options, self._folder = folder.name, options, folder
        self.position, self.stats, self.lessons = Position(), RunStats.empty(()), Lessons()
        self._lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        os.close(self._lock)

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def save(self, position: Position, stats: RunStats) -> None:
        state = _State(
            VERSION,
            self.options,
            position,
            stats.cases,
            stats.nodes,
            {name: _Target(t.version, t.counts, t.declined, t.on_cpu, t.excused) for name, t in stats.targets.items()},
            [
                _Failure(s, stats.hits[s], stats.cpus.get(s, set()), stats.filed.get(s))
                for s in {**stats.filed, **stats.hits}
            ],
            stats.harness_errors,
        )
        replace_file(self._folder / "state.json", msgspec.json.encode(state))

    def save_lessons(self, lessons: Lessons) -> None:
        """Only the counts. The cases that are worth varying are soon found again."""
        counts = {name: {key: getattr(each, key) for key in COUNTERS} for name, each in lessons.items()}
        replace_file(self._folder / "lessons.json", msgspec.json.encode(counts))

    def load(self) -> None:
        """A finding's folder is looked for beside the checkpoints, wherever those are now."""
        state = _state(self._folder)
        targets = {
            n: TargetStats(
                t.version, Counter(t.counts), Counter(t.declined), on_cpu=Counter(t.on_cpu), excused=t.excused
            )
            for n, t in state.targets.items()
        }
        self.position, self.stats = state.position, RunStats(targets, state.cases, state.nodes)
        self.stats.harness_errors.update(state.harness_errors)
        for each in state.failures:
            self.stats.hits[each.signature], self.stats.cpus[each.signature] = each.hits, each.cpus
            folder = each.finding and self._folder.parents[1] / "findings" / Path(each.finding.path).name
            if each.finding and folder and folder.is_dir():
                self.stats.filed[each.signature] = msgspec.structs.replace(each.finding, path=str(folder))

    def load_lessons(self) -> None:
        path = self._folder / "lessons.json"
        with naming(path):
            counts = msgspec.json.decode(read(path), type=dict[str, dict[str, dict[str, int]]]) if path.exists() else {}
        for name, own in counts.items():
            self.lessons[name] = Feedback()
            for key in COUNTERS:
                getattr(self.lessons[name], key).update(own.get(key, {}))


def _state(folder: Path) -> _State:
    refuse_links(folder.parent, folder)
    with naming(folder / "state.json"):
        state = msgspec.json.decode(read(folder / "state.json"), type=_State)
        if state.version != VERSION:
            raise ValueError(f"has format version {state.version}: upgrade difftest")
        return state


def folders(out: Path) -> list[Path]:
    """The newest first."""
    return sorted((path.parent for path in out.glob("checkpoints/*/state.json")), reverse=True)


def begin(out: Path, options: Options) -> Checkpoint:
    """The oldest checkpoints make room for it."""
    for old in folders(out)[KEPT - 1 :]:
        with suppress(OSError):
            checkpoint = Checkpoint(old, options)
            checkpoint.discard()
            checkpoint.close()
    folder = out / "checkpoints" / new_name("fuzz")
    with naming(folder.parent):
        folder.mkdir(parents=True)
        checkpoint = Checkpoint(folder, options)
        checkpoint.save(checkpoint.position, checkpoint.stats)
    return checkpoint


def latest(out: Path, asked: Options, warn: Callable[[str], None]) -> Checkpoint | None:
    """The newest unfinished run that has every option that is `asked`. A time or a number of cases replaces its own.

    A checkpoint that cannot be read is passed over with a warning, and left as it is.
    """
    given = {key: value for key, value in msgspec.structs.asdict(asked).items() if value != getattr(Options(), key)}
    budget = {key: given.pop(key) for key in ("seconds", "cases") if key in given}
    for folder in folders(out):
        try:
            own = _state(folder).options
        except UsageError as error:
            warn(f"{error}. That run cannot be resumed. Its findings are kept, so you can delete {folder}")
            continue
        if all(getattr(own, key) == value for key, value in given.items()) and all(getattr(own, k) for k in budget):
            with suppress(BlockingIOError, FileNotFoundError):
                checkpoint = Checkpoint(folder, msgspec.structs.replace(own, **budget))
                checkpoint.load()
                if checkpoint.position.next > budget.get("cases", float("inf")):
                    raise UsageError(f"the run to resume is past {budget['cases']} cases already")
                try:
                    checkpoint.load_lessons()
                except UsageError as error:
                    warn(f"{error}. The run goes on without what it had learnt of its targets")
                return checkpoint
    return None


def with_killed_runs(out: Path) -> tuple[dict[str, Run], list[str]]:
    """The records of a folder's runs, also of those that left only a checkpoint, and what cannot be read."""
    records, damaged = load_all(out)
    return _unfinished(out) | records, damaged


def _unfinished(out: Path) -> dict[str, Run]:
    """A record for each checkpoint, by the run's name, with the counts that it saved last."""
    records = {}
    for folder in folders(out):
        with suppress(FileNotFoundError):  # the run has just finished
            run = records[folder.name] = Run("fuzz", time_of(folder.lstat().st_mtime), killed=True)
            with suppress(UsageError):  # a damaged checkpoint still shows that a run did not finish
                state = _state(folder)
                run.cases, run.seconds = state.cases, state.position.seconds
                run.seed, run.shard = state.options.seed, state.options.shard
                run.harness_errors = sum(state.harness_errors.values())
                run.unfiled = sum(each.hits for each in state.failures if each.finding is None)
                filed = (each.finding for each in state.failures if each.finding)
                run.findings = [Mention(f.id, Standing.NEW, f.target, f.kind, f.version) for f in filed]
                for name, target in state.targets.items():
                    keys = (*STATUSES, "unconfirmed", Status.DOWN)
                    counts: dict[str, Any] = {key: target.counts.get(key, 0) for key in keys}
                    run.targets[name] = TargetRecord(target.version, **counts)
    return records
