"""Writes the folders of findings, each all at once, and reads them back."""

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
    as_usage_error,
    models_in,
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
    """The contents of finding.json.

    `digest` is a hash of case.json and the model file, and shows whether either was edited since. `runs` gives the
    finding's hits by the name of the run. A `redacted` folder was written without its target's secrets and without
    local paths.
    """

    version: int
    digest: str
    finding: Finding
    runs: dict[str, int] = {}
    redacted: bool = False

    def hits_by_run(self) -> dict[str, int]:
        """The finding's hits by run. Those of no named run go under the digest, so that they count once."""
        unnamed = self.finding.hits - sum(self.runs.values())
        return {**self.runs, self.digest: unnamed} if unnamed > 0 else self.runs


@dataclass(frozen=True)
class StoredFinding:
    """A finding as read from its folder, with its case.

    `models` holds the folder's model file by format. It is empty if that file or the case was edited since.
    """

    finding: Finding
    case: Case
    models: dict[str, bytes]
    hits_by_run: dict[str, int]
    redacted: bool = False


class FindingStore:
    """The findings of one output folder, in OUT/findings. Several runs may write there at the same time."""

    def __init__(self, out: Path) -> None:
        self.root = out / "findings"

    def prepare(self) -> None:
        """Make sure that findings can be written, or raise UsageError. Remove what killed runs left half written."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.root.parent).close()
        except OSError as error:
            raise UsageError(f"cannot write findings to {self.root}: {error.strerror}") from None
        for partial in self.root.parent.glob(".partial-*"):
            with suppress(OSError):
                if partial.stat().st_mtime < time.time() - 3600:  # a newer one may belong to a run that still goes on
                    shutil.rmtree(partial)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the lock that keeps other runs from changing the findings."""
        self.root.mkdir(parents=True, exist_ok=True)
        with lock_folder(self.root):
            yield

    def folders(self, id: str) -> list[Path]:
        """The folders with this id, the oldest first: ID, ID.2, ID.3 and so on.

        A folder is never overwritten, so a finding whose old case no longer fails gets a numbered one.
        """
        numbered = sorted(self.root.glob(f"{glob.escape(id)}.*"), key=lambda folder: (len(folder.name), folder.name))
        if (self.root / id).exists():
            return [self.root / id, *numbered]
        return numbered

    def everything(self) -> tuple[list[StoredFinding], list[str]]:
        """Read all findings. Return them, the gravest first, and a message for each folder that cannot be read."""
        found, damaged = [], []
        for folder in self.root.glob("[!.]*/"):
            try:
                found.append(load_unlinked(folder))
            except UsageError as error:
                damaged.append(str(error))
        return sorted(found, key=lambda each: (each.finding.order, each.finding.path)), sorted(set(damaged))

    def with_bugs(self) -> list[Finding]:
        """Read the findings that have been put under a bug, without their cases. Damaged ones are left out."""
        found = []
        for folder in sorted(self.root.glob("[!.]*/")):
            with suppress(UsageError):
                refuse_links(folder)
                found.append(replace(_record(folder / "finding.json").finding, path=str(folder)))
        return [finding for finding in found if finding.bug and finding.clues]

    def write(self, finding: Finding, case: Case, files: Mapping[str, bytes]) -> Finding:
        """Write a finding's folder: `files`, case.json and finding.json. Return the finding with its `path`."""
        return self.put(finding, with_record(finding, case, files))

    def put(self, finding: Finding, contents: Mapping[str, bytes]) -> Finding:
        """Write a folder with exactly these contents, under the first free name. Return the finding with its `path`.

        If a folder of this id has the same case and report already, that one is used instead.
        """
        if Path(finding.id).name != finding.id or finding.id.startswith("."):
            raise UsageError(f"{finding.path}: {finding.id!r} is no finding's id")
        same = {name: contents.get(name, b"") for name in ("case.json", "report.md")}
        for number in count(1):
            folder = self.root / (finding.id if number == 1 else f"{finding.id}.{number}")
            if write_whole(folder, contents, self.root.parent) or _holds(folder, same):
                break
        return replace(finding, path=str(folder))

    def count_hits(self, finding: Finding, by_run: Mapping[str, int]) -> None:
        """Add the hits of these runs to a finding's finding.json, with its CPUs and other operators.

        A run that is there already counts once, with its larger number. Nothing happens if the folder is gone.
        """
        path = Path(finding.path, "finding.json")
        with self.locked():
            if not path.exists():
                return
            record = _record(path)
            runs = Counter(record.hits_by_run()) | Counter(by_run)
            total = replace(
                record.finding,
                hits=runs.total(),
                also_in=sorted({*record.finding.also_in, *finding.also_in}),
                cpus=sorted({*record.finding.cpus, *finding.cpus}),
            )
            replace_file(path, _encoded(replace(record, finding=total, runs=runs)))


def record_bug(finding: Finding) -> None:
    """Store a finding's bug and clues in its finding.json, if it has one. The caller holds the lock."""
    path = Path(finding.path, "finding.json")
    if path.exists():
        record = _record(path)
        fields = {name: getattr(finding, name) for name in ("bug", "former_bugs", "evidence", "clues")}
        if (updated := replace(record.finding, **fields)) != record.finding:
            with as_usage_error(path):
                replace_file(path, _encoded(replace(record, finding=updated)))


def is_own_file(name: str) -> bool:
    """Whether difftest writes a file of this name, which is a path relative to a finding's folder."""
    if name in _OTHER_FILES or re.fullmatch(r"inputs_before_[0-9]+\.npz", name):
        return True
    return re.sub(rf"^{PRECEDING_FOLDER}/[0-9]+/", "", name) in _FILES_OF_A_CASE


def with_record(finding: Finding, case: Case, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """All the files of a finding's folder: `files`, with case.json and finding.json added."""
    contents = {**files, "case.json": stored.dumps(case)}
    return {**contents, "finding.json": _encoded(_Record(stored.VERSION, _digest(contents), finding, redacted=True))}


def redacted_record(data: bytes, finding: Finding) -> bytes:
    """Rewrite a finding.json that `load` has accepted, with the redacted `finding` in place of its own."""
    return _encoded(replace(_decoded(data), finding=replace(finding, path=""), redacted=True))


def _holds(folder: Path, contents: Mapping[str, bytes]) -> bool:
    """Whether the folder has each of these files, with these very bytes."""
    return all((folder / name).is_file() and (folder / name).read_bytes() == data for name, data in contents.items())


def load(folder: Path) -> StoredFinding:
    """Read a finding's folder. Raises UsageError with the cause."""
    if not (folder / "case.json").is_file():
        if folder.is_dir():
            cause = "has no case.json"
        elif folder.exists():
            cause = "is not a folder"
        else:
            cause = "does not exist"
        raise UsageError(f"{folder} {cause}. Give a finding's folder, such as reports/findings/NAME")
    case, contents = read_case(folder)
    record = _record(folder / "finding.json")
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
    with as_usage_error(path):
        return _decoded(read(path))


def _decoded(data: bytes) -> _Record:
    return msgspec.json.decode(data.decode("utf-8-sig"), type=_Record)


def _digest(contents: Mapping[str, bytes]) -> str:
    return hashlib.sha256(b"".join(contents.get(name, b"") for name in ("case.json", *ALL_MODEL_FILES))).hexdigest()


def _encoded(record: _Record) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record)) + b"\n"
