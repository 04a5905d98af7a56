"""Safe reading and writing of the folders of findings and corpus entries: case.json, and perhaps a model file."""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from difftest.formats import FORMATS
from difftest.graph import Case, stored
from difftest.ops import validate
from difftest.ops.cost import excess_of_case
from difftest.results.errors import UsageError

MAX_FILE_BYTES = 256 << 20

MODEL_FILES = {name: format.files for name, format in FORMATS.items() if format.files}
"""The names of a model's files in a folder, by format. In memory, a model is its files joined by a zero byte."""

ALL_MODEL_FILES = [name for names in MODEL_FILES.values() for name in names]


@contextmanager
def as_usage_error(path: Path) -> Iterator[None]:
    """Turn an OSError or ValueError into a UsageError whose message names `path`."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None


def refuse_links(*paths: Path) -> None:
    """Raise UsageError for a symbolic link. In a folder from elsewhere, it could point to any file on this machine."""
    for path in paths:
        if path.is_symlink():
            raise UsageError(f"{path} is a symbolic link, which difftest does not follow. Put a copy in its place")


def read(path: Path) -> bytes:
    """The bytes of a stored file. Raises UsageError for a link, a pipe, a device, or a file that is too large."""
    refuse_links(path)
    with as_usage_error(path):
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError("is not a regular file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"is larger than {MAX_FILE_BYTES >> 20} MiB")
        return path.read_bytes()


def read_all(folder: Path) -> tuple[dict[str, bytes], list[str]]:
    """Read all files in a folder and below. Return them by relative path, and a message for each refused one."""
    files, refused = {}, []
    for root, folders, names in os.walk(folder):
        for path in (Path(root, name) for name in sorted([*folders, *names])):
            if path.is_symlink() or not path.is_dir():
                try:
                    files[str(path.relative_to(folder))] = read(path)
                except UsageError as error:
                    refused.append(str(error))
    return files, refused


def read_case(folder: Path) -> tuple[Case, dict[str, bytes]]:
    """Read and validate a folder's case. Return it, and the bytes of case.json and of the model files.

    Raises UsageError with the cause.
    """
    names = ("case.json", *(name for name in ALL_MODEL_FILES if os.path.lexists(folder / name)))
    contents = {name: read(folder / name) for name in names}
    with as_usage_error(folder / "case.json"):
        case = stored.loads(contents["case.json"].decode("utf-8-sig"))
        if problems := validate(case.graph):
            raise ValueError("is not a valid graph:" + "".join(f"\n  {problem}" for problem in problems))
        if excess := excess_of_case(case):
            raise ValueError(f"is too large: {excess}")
    return case, contents


def models_in(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The models among a folder's files, by format."""
    return {
        format: b"\0".join(files[name] for name in names)
        for format, names in MODEL_FILES.items()
        if files.keys() >= set(names)
    }


def files_of(models: Mapping[str, bytes]) -> dict[str, bytes]:
    """The files that hold these models, by file name. It is the inverse of `models_in`."""
    files: dict[str, bytes] = {}
    for format, model in models.items():
        names = MODEL_FILES[format]
        files.update(zip(names, model.split(b"\0", len(names) - 1)))
    return files


def write_whole(folder: Path, files: Mapping[str, bytes], scratch: Path) -> bool:
    """Create a folder with all its files at once. Return False if a folder with files is there already.

    The files are written in a temporary folder in `scratch`, which must be on the same file system, and then moved.
    """
    staging = scratch / f".partial-{uuid.uuid4().hex}"
    try:
        for name, data in files.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_bytes(data)
        staging.rename(folder)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return True


def replace_file(path: Path, data: bytes) -> None:
    """Write a file so that a reader sees the old content or the new, never a part."""
    staged = path.with_name(f".partial-{uuid.uuid4().hex}")
    try:
        staged.write_bytes(data)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
