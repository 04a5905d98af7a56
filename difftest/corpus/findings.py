"""Writes finding folders whole, and reads them back."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec
from msgspec.structs import replace

from difftest.corpus.folders import ALL_MODEL_FILES, models_in, naming, read, read_case, replace_file, write_whole
from difftest.graph import Case, stored
from difftest.results.errors import UsageError
from difftest.results.finding import Finding


class _Record(msgspec.Struct, frozen=True):
    """finding.json. `digest` ties the model file to case.json."""

    version: int
    digest: str
    finding: Finding


@dataclass(frozen=True)
class StoredFinding:
    """`models` holds the folder's own model file by format, unless it or the case was edited since."""

    finding: Finding
    case: Case
    models: dict[str, bytes]


class FindingStore:
    def __init__(self, out: Path) -> None:
        self.root = out / "findings"

    def prepare(self) -> None:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.root.parent).close()
        except OSError as error:
            raise UsageError(f"cannot write findings to {self.root}: {error.strerror}") from None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Against other jobs and other runs."""
        self.prepare()
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def folders(self, id: str) -> list[Path]:
        """A folder is never overwritten, so a finding whose old case no longer fails gets a numbered one."""
        return [*self.root.glob(id), *sorted(self.root.glob(f"{id}.*"))]

    def everything(self) -> tuple[list[StoredFinding], list[str]]:
        """The gravest first, and what is wrong with the folders that cannot be read."""
        found, damaged = [], []
        for folder in self.root.glob("[!.]*/"):
            try:
                found.append(load(folder))
            except UsageError as error:
                damaged.append(str(error))
        return sorted(found, key=lambda each: (each.finding.order, each.finding.path)), sorted(damaged)

    def write(self, finding: Finding, case: Case, files: Mapping[str, bytes]) -> Finding:
        contents = with_record(finding, case, files)
        for number in count(1):
            folder = self.root / (finding.id if number == 1 else f"{finding.id}.{number}")
            same = {name: contents[name] for name in ("case.json", "report.md")}
            if write_whole(folder, contents, self.root.parent) or _holds(folder, same):
                break
        return replace(finding, path=str(folder))

    def add_hits(self, finding: Finding) -> None:
        """finding.json counts the hits of all runs that met the finding."""
        path = Path(finding.path, "finding.json")
        with self.locked():
            record = _record(path)
            earlier = record.finding
            total = replace(
                earlier, hits=earlier.hits + finding.hits, also_in=sorted({*earlier.also_in, *finding.also_in})
            )
            replace_file(path, _encoded(replace(record, finding=total)))


def with_record(finding: Finding, case: Case, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """All the files of a finding's folder."""
    contents = {**files, "case.json": stored.dumps(case)}
    return {**contents, "finding.json": _encoded(_Record(stored.VERSION, _digest(contents), finding))}


def _holds(folder: Path, contents: Mapping[str, bytes]) -> bool:
    return all((folder / name).is_file() and (folder / name).read_bytes() == data for name, data in contents.items())


def load(folder: Path) -> StoredFinding:
    """Raises UsageError with the cause."""
    if not (folder / "case.json").is_file():
        cause = "has no case.json" if folder.is_dir() else "is not a folder" if folder.exists() else "does not exist"
        raise UsageError(f"{folder} {cause}. Give a finding's folder, such as reports/findings/NAME")
    (case, contents), record = read_case(folder), _record(folder / "finding.json")
    models = models_in(contents) if record.digest == _digest(contents) else {}
    return StoredFinding(replace(record.finding, path=str(folder)), case, models)


def _record(path: Path) -> _Record:
    with naming(path):
        return msgspec.json.decode(read(path).decode("utf-8-sig"), type=_Record)


def _digest(contents: Mapping[str, bytes]) -> str:
    return hashlib.sha256(b"".join(contents.get(name, b"") for name in ("case.json", *ALL_MODEL_FILES))).hexdigest()


def _encoded(record: _Record) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record)) + b"\n"
