"""Writes finding folders whole, and reads them back."""

import glob
import hashlib
import os
import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec
from msgspec.structs import replace

from difftest.graph import Case, stored
from difftest.results.errors import UsageError
from difftest.store.finding import PRECEDING_FOLDER, Finding
from difftest.store.folders import (
    ALL_MODEL_FILES,
    models_in,
    naming,
    read,
    read_case,
    refuse_links,
    replace_file,
    write_whole,
)
from difftest.store.locks import lock_folder

BOARD_LOG = "board.log"
"""A board's log can show any model that the board ran earlier, so it is private even in a public finding."""

_FILES_OF_A_CASE = ("case.json", "inputs.npz", *ALL_MODEL_FILES)
_OTHER_FILES = ("finding.json", "report.md", "repro.py", "expected.npz", "bounds.npz", "actual.npz", BOARD_LOG)


class _Record(msgspec.Struct, frozen=True):
    """finding.json. `digest` ties the model file to case.json. `runs` says where the finding's hits come from.

    A folder that is `redacted` was written without its target's secrets and without local paths.
    """

    version: int
    digest: str
    finding: Finding
    runs: dict[str, int] = {}
    redacted: bool = False

    def hits_by_run(self) -> dict[str, int]:
        """Hits that no run is named for go by the case's digest."""
        unnamed = self.finding.hits - sum(self.runs.values())
        return {**self.runs, self.digest: unnamed} if unnamed > 0 else self.runs


@dataclass(frozen=True)
class StoredFinding:
    """`models` holds the folder's own model file by format, unless it or the case was edited since."""

    finding: Finding
    case: Case
    models: dict[str, bytes]
    hits_by_run: dict[str, int]
    redacted: bool = False


class FindingStore:
    def __init__(self, out: Path) -> None:
        self.root = out / "findings"

    def prepare(self) -> None:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.root.parent).close()
        except OSError as error:
            raise UsageError(f"cannot write findings to {self.root}: {error.strerror}") from None
        for left in self.root.parent.glob(".partial-*"):  # by a run that was killed while it wrote
            with suppress(OSError):
                if left.stat().st_mtime < time.time() - 3600:
                    shutil.rmtree(left)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Against other jobs and other runs."""
        self.root.mkdir(parents=True, exist_ok=True)
        with lock_folder(self.root):
            yield

    def folders(self, id: str) -> list[Path]:
        """A folder is never overwritten, so a finding whose old case no longer fails gets a numbered one."""
        numbered = sorted(self.root.glob(f"{glob.escape(id)}.*"), key=lambda folder: (len(folder.name), folder.name))
        return [self.root / id] * (self.root / id).exists() + numbered

    def everything(self) -> tuple[list[StoredFinding], list[str]]:
        """The gravest first, and what is wrong with the folders that cannot be read."""
        found, damaged = [], []
        for folder in self.root.glob("[!.]*/"):
            try:
                found.append(load_unlinked(folder))
            except UsageError as error:
                damaged.append(str(error))
        return sorted(found, key=lambda each: (each.finding.order, each.finding.path)), sorted(set(damaged))

    def write(self, finding: Finding, case: Case, files: Mapping[str, bytes]) -> Finding:
        return self.put(finding, with_record(finding, case, files))

    def put(self, finding: Finding, contents: Mapping[str, bytes]) -> Finding:
        if Path(finding.id).name != finding.id or finding.id.startswith("."):
            raise UsageError(f"{finding.path}: {finding.id!r} is no finding's id")
        same = {name: contents.get(name, b"") for name in ("case.json", "report.md")}
        for number in count(1):
            folder = self.root / (finding.id if number == 1 else f"{finding.id}.{number}")
            if write_whole(folder, contents, self.root.parent) or _holds(folder, same):
                break
        return replace(finding, path=str(folder))

    def count_hits(self, finding: Finding, by_run: Mapping[str, int]) -> None:
        """finding.json adds up all runs that met the finding, each once. The user may have taken the folder away."""
        path = Path(finding.path, "finding.json")
        with self.locked():
            if not path.exists():
                return
            record = _record(path)
            earlier, runs = record.finding, Counter(record.hits_by_run()) | Counter(by_run)
            also_in, cpus = sorted({*earlier.also_in, *finding.also_in}), sorted({*earlier.cpus, *finding.cpus})
            total = replace(earlier, hits=runs.total(), also_in=also_in, cpus=cpus)
            replace_file(path, _encoded(replace(record, finding=total, runs=runs)))


def is_own_file(name: str) -> bool:
    """Whether difftest writes a file of this name, which is a path relative to a finding's folder."""
    if name in _OTHER_FILES or re.fullmatch(r"inputs_before_[0-9]+\.npz", name):
        return True
    return re.sub(rf"^{PRECEDING_FOLDER}/[0-9]+/", "", name) in _FILES_OF_A_CASE


def with_record(finding: Finding, case: Case, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """All the files of a finding's folder."""
    contents = {**files, "case.json": stored.dumps(case)}
    return {**contents, "finding.json": _encoded(_Record(stored.VERSION, _digest(contents), finding, redacted=True))}


def redacted_record(data: bytes, finding: Finding) -> bytes:
    """A finding.json that `load` has accepted, with the redacted finding in place of its own."""
    return _encoded(replace(_decoded(data), finding=replace(finding, path=""), redacted=True))


def _holds(folder: Path, contents: Mapping[str, bytes]) -> bool:
    return all((folder / name).is_file() and (folder / name).read_bytes() == data for name, data in contents.items())


def load(folder: Path) -> StoredFinding:
    """Raises UsageError with the cause."""
    if not (folder / "case.json").is_file():
        cause = "has no case.json" if folder.is_dir() else "is not a folder" if folder.exists() else "does not exist"
        raise UsageError(f"{folder} {cause}. Give a finding's folder, such as reports/findings/NAME")
    (case, contents), record = read_case(folder), _record(folder / "finding.json")
    models = models_in(contents) if record.digest == _digest(contents) else {}
    return StoredFinding(replace(record.finding, path=str(folder)), case, models, record.hits_by_run(), record.redacted)


def load_unlinked(folder: Path) -> StoredFinding:
    """Load a finding that is to be kept or passed on. No folder in it may be a link, nor findings/ above it."""
    refuse_links(folder)
    if folder.parent.name == "findings":
        refuse_links(folder.parent)
    for parent, names, _ in os.walk(folder):
        refuse_links(*(Path(parent, name) for name in names))
    return load(folder)


def _record(path: Path) -> _Record:
    with naming(path):
        return _decoded(read(path))


def _decoded(data: bytes) -> _Record:
    return msgspec.json.decode(data.decode("utf-8-sig"), type=_Record)


def _digest(contents: Mapping[str, bytes]) -> str:
    return hashlib.sha256(b"".join(contents.get(name, b"") for name in ("case.json", *ALL_MODEL_FILES))).hexdigest()


def _encoded(record: _Record) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record)) + b"\n"
