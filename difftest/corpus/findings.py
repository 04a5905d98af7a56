"""Writes finding folders whole, and reads them back."""

import errno
import hashlib
import os
import shutil
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec

from difftest.graph import Case, stored
from difftest.ops import validate
from difftest.results.errors import UsageError
from difftest.results.finding import Finding

MAX_FILE_BYTES = 256 << 20
MODEL_FILES = {"onnx": ("model.onnx",), "tflite": ("model.tflite",), "ir": ("model.xml", "model.bin")}
"""A runner gets a format's files joined by a zero byte."""
_ALL_MODEL_FILES = [name for names in MODEL_FILES.values() for name in names]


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
            self._staging().rmdir()
        except OSError as error:
            raise UsageError(f"cannot write findings to {self.root}: {error.strerror}") from None

    def folders(self, id: str) -> list[Path]:
        """A folder is never overwritten, so a finding whose old case no longer fails gets a numbered one."""
        return [*self.root.glob(id), *sorted(self.root.glob(f"{id}.*"))]

    def _staging(self) -> Path:
        folder = self.root.parent / f".partial-{uuid.uuid4().hex}"
        folder.mkdir()
        return folder

    def write(self, finding: Finding, case: Case, files: Mapping[str, bytes]) -> Finding:
        contents = {**files, "case.json": stored.dumps(case)}
        contents["finding.json"] = _encoded(_Record(stored.VERSION, _digest(contents), finding))
        staging = self._staging()
        try:
            for name, data in contents.items():
                (staging / name).write_bytes(data)
            for number in count(1):
                folder = self.root / (finding.id if number == 1 else f"{finding.id}.{number}")
                try:
                    staging.rename(folder)
                    break
                except OSError as error:
                    if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                        raise
                if _holds(folder, {name: contents[name] for name in ("case.json", "report.md")}):
                    break
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        return msgspec.structs.replace(finding, path=str(folder))


def _holds(folder: Path, contents: Mapping[str, bytes]) -> bool:
    return all((folder / name).is_file() and (folder / name).read_bytes() == data for name, data in contents.items())


def add_hits(folder: Path, hits: int) -> None:
    """finding.json counts the hits of all runs that met the finding."""
    record = msgspec.json.decode((folder / "finding.json").read_bytes(), type=_Record)
    finding = msgspec.structs.replace(record.finding, hits=record.finding.hits + hits)
    staged = folder / f".partial-{os.getpid()}"
    staged.write_bytes(_encoded(msgspec.structs.replace(record, finding=finding)))
    staged.replace(folder / "finding.json")


def load(folder: Path) -> StoredFinding:
    """Raises UsageError with the cause."""
    if not (folder / "case.json").is_file():
        cause = "has no case.json" if folder.is_dir() else "is not a folder" if folder.exists() else "does not exist"
        raise UsageError(f"{folder} {cause}. Give a finding's folder, such as reports/findings/NAME")
    contents: dict[str, bytes] = {}
    path = folder
    try:
        for name in ("case.json", "finding.json", *(n for n in _ALL_MODEL_FILES if (folder / n).is_file())):
            path = folder / name
            if path.stat().st_size > MAX_FILE_BYTES:
                raise ValueError(f"is larger than {MAX_FILE_BYTES >> 20} MiB")
            contents[name] = path.read_bytes()
        path = folder / "case.json"
        case = stored.loads(contents[path.name].decode("utf-8-sig"))
        if problems := validate(case.graph):
            raise ValueError("is not a valid graph:" + "".join(f"\n  {problem}" for problem in problems))
        path = folder / "finding.json"
        record = msgspec.json.decode(contents[path.name].decode("utf-8-sig"), type=_Record)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    untouched = record.digest == _digest(contents)
    models = {
        f: b"\0".join(contents[n] for n in names)
        for f, names in MODEL_FILES.items()
        if untouched and names[0] in contents
    }
    return StoredFinding(msgspec.structs.replace(record.finding, path=str(folder)), case, models)


def _digest(contents: Mapping[str, bytes]) -> str:
    return hashlib.sha256(b"".join(contents.get(name, b"") for name in ("case.json", *_ALL_MODEL_FILES))).hexdigest()


def _encoded(record: _Record) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record)) + b"\n"
