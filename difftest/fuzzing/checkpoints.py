"""Checkpoints: the saved state of unfinished runs, from which `--resume` goes on.

Each is a folder in OUT/checkpoints with two files: the run's options and counts, and what it has learnt of its targets.
"""

import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import get_origin

import msgspec

from difftest.fuzzing.feedback import COUNTERS, Feedback, FeedbackByTarget
from difftest.fuzzing.run_state import Options, Position
from difftest.results.errors import UsageError
from difftest.results.status import Standing
from difftest.runs.records import Run, TargetRecord, load_all, new_name, time_of
from difftest.runs.stats import RunStats, TargetCounts
from difftest.store.finding import Finding, Mention, Signature
from difftest.store.folders import as_usage_error, read, refuse_links, replace_file
from difftest.store.locks import lock_folder

VERSION = 1

KEPT = 32
"""The number of checkpoints that an output folder keeps."""

_STATE_FILE = "state.json"
_FEEDBACK_FILE = "lessons.json"


class _Failure(msgspec.Struct):
    """One distinct failure that the run has met. It has no `finding` if it got no folder."""

    signature: Signature
    hits: int
    cpus: set[str]
    finding: Finding | None


class _State(msgspec.Struct):
    """The contents of state.json."""

    version: int
    options: Options
    position: Position
    cases: int = 0
    nodes: int = 0
    targets: dict[str, TargetCounts] = {}
    failures: list[_Failure] = []
    harness_errors: dict[str, int] = {}


class Checkpoint:
    """The checkpoint of one run. Its folder is locked until `close`, so that no other run resumes or deletes it.

    Raises BlockingIOError if another run holds the lock. `position`, `stats` and `feedback` are what the run starts
    from: nothing, unless they are loaded.
    """

    def __init__(self, folder: Path, options: Options) -> None:
        self.name = folder.name
        self.options = options
        self.position = Position()
        self.stats = RunStats.empty(())
        self.feedback: FeedbackByTarget = {}
        self._folder = folder
        self._lock = ExitStack()
        self._lock.enter_context(lock_folder(folder, wait=False))

    def close(self) -> None:
        self._lock.close()

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def save(self, position: Position, stats: RunStats) -> None:
        failures = [
            _Failure(signature, stats.hits[signature], stats.cpus.get(signature, set()), stats.filed.get(signature))
            for signature in {**stats.filed, **stats.hits}
        ]
        state = _State(
            version=VERSION,
            options=self.options,
            position=position,
            cases=stats.cases,
            nodes=stats.nodes,
            targets={name: target.only_counts() for name, target in stats.targets.items()},
            failures=failures,
            harness_errors=stats.harness_errors,
        )
        replace_file(self._folder / _STATE_FILE, msgspec.json.encode(state))

    def save_feedback(self, feedback: FeedbackByTarget) -> None:
        """Save the counters of the feedback. Its example cases are not saved, since they are soon found again."""
        counts = {name: {key: getattr(own, key) for key in COUNTERS} for name, own in feedback.items()}
        replace_file(self._folder / _FEEDBACK_FILE, msgspec.json.encode(counts))

    def load(self) -> None:
        """Read `position` and `stats`. Raises UsageError with the cause.

        The output folder may have moved, so each finding's folder is looked for beside the checkpoints.
        """
        state = _state(self._folder)
        self.position = state.position
        self.stats = stats = RunStats.empty(state.targets)
        stats.cases = state.cases
        stats.nodes = state.nodes
        stats.harness_errors.update(state.harness_errors)
        for name, counts in state.targets.items():
            stats.targets[name].add(counts)
        for failure in state.failures:
            stats.hits[failure.signature] = failure.hits
            stats.cpus[failure.signature] = failure.cpus
            if failure.finding:
                folder = self._folder.parents[1] / "findings" / Path(failure.finding.path).name
                if folder.is_dir():
                    stats.filed[failure.signature] = msgspec.structs.replace(failure.finding, path=str(folder))

    def load_feedback(self) -> None:
        """Read `feedback`, if the run has saved any. Raises UsageError with the cause."""
        path = self._folder / _FEEDBACK_FILE
        with as_usage_error(path):
            if not path.exists():
                return
            counts = msgspec.json.decode(read(path), type=dict[str, dict[str, dict[str, int]]])
        for name, own in counts.items():
            self.feedback[name] = Feedback()
            for key in COUNTERS:
                getattr(self.feedback[name], key).update(own.get(key, {}))


def _decode_counter(wanted: type, value: object) -> Counter[str]:
    """Teaches msgspec to read a Counter."""
    if get_origin(wanted) is not Counter:
        raise NotImplementedError(wanted)
    return Counter(msgspec.convert(value, dict[str, int]))


def _state(folder: Path) -> _State:
    """Read a checkpoint's state.json. Raises UsageError with the cause."""
    refuse_links(folder.parent, folder)
    with as_usage_error(folder / _STATE_FILE):
        state = msgspec.json.decode(read(folder / _STATE_FILE), type=_State, dec_hook=_decode_counter)
        if state.version != VERSION:
            raise ValueError(f"has format version {state.version}: upgrade difftest")
        return state


def folders(out: Path) -> list[Path]:
    """The checkpoints in an output folder, the newest first."""
    return sorted((path.parent for path in out.glob(f"checkpoints/*/{_STATE_FILE}")), reverse=True)


def begin(out: Path, options: Options) -> Checkpoint:
    """Make the checkpoint of a new run. The oldest ones are deleted to make room, unless their runs still go on."""
    for old in folders(out)[KEPT - 1 :]:
        with suppress(OSError), closing(Checkpoint(old, options)) as checkpoint:
            checkpoint.discard()
    folder = out / "checkpoints" / new_name("fuzz")
    with as_usage_error(folder.parent):
        folder.mkdir(parents=True)
        checkpoint = Checkpoint(folder, options)
        checkpoint.save(checkpoint.position, checkpoint.stats)
    return checkpoint


def latest(out: Path, asked: Options, warn: Callable[[str], None]) -> Checkpoint | None:
    """Open the checkpoint of the newest unfinished run that has every option that is `asked`, if there is one.

    `seconds` and `cases` need not match: they replace the run's own, provided that it has the same one of the two.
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
        has_options = all(getattr(own, key) == value for key, value in given.items())
        if has_options and all(getattr(own, key) for key in budget):
            with suppress(BlockingIOError, FileNotFoundError):  # the run still goes on, or has just finished
                checkpoint = Checkpoint(folder, msgspec.structs.replace(own, **budget))
                checkpoint.load()
                if checkpoint.position.next > budget.get("cases", float("inf")):
                    raise UsageError(f"the run to resume is past {budget['cases']} cases already")
                try:
                    checkpoint.load_feedback()
                except UsageError as error:
                    warn(f"{error}. The run goes on without what it had learnt of its targets")
                return checkpoint
    return None


def with_killed_runs(out: Path) -> tuple[dict[str, Run], list[str]]:
    """Read the records in `out` as records.load_all does, and add one for each run that left only a checkpoint."""
    records, damaged = load_all(out)
    killed = {}
    for folder in folders(out):
        with suppress(FileNotFoundError):  # the run has just finished
            killed[folder.name] = _record_of_killed_run(folder)
    return killed | records, damaged


def _record_of_killed_run(folder: Path) -> Run:
    """A run's record with the counts that its checkpoint saved last."""
    ended = time_of(folder.lstat().st_mtime)
    try:
        state = _state(folder)
    except UsageError:  # a damaged checkpoint still shows that a run did not finish
        return Run("fuzz", ended, killed=True)
    filed = [failure.finding for failure in state.failures if failure.finding]
    return Run(
        "fuzz",
        ended,
        killed=True,
        cases=state.cases,
        seconds=state.position.seconds,
        seed=state.options.seed,
        shard=state.options.shard,
        harness_errors=sum(state.harness_errors.values()),
        unfiled=sum(failure.hits for failure in state.failures if failure.finding is None),
        findings=[Mention.of(finding, Standing.NEW) for finding in filed],
        targets={name: TargetRecord.of(counts) for name, counts in state.targets.items()},
    )
