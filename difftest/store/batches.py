"""A batch: cases in folders, to be run on a board that is out of reach and brought back with their outputs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from difftest.formats import FileFormat
from difftest.store.folders import as_usage_error, read

VERSION = 1
MANIFEST = "batch.json"

CANARY = "canary"
"""The folder of a case that any working board gets right. If it fails, the setup is at fault and not the runtime."""

FIRST_ATTEMPT = "first-"
"""When run.sh runs a failed case again, it keeps the first attempt's status and log under names with this prefix."""


class Batch(msgspec.Struct, frozen=True):
    """The contents of a batch's batch.json.

    `cases` are the names of the cases' folders. `target` names the arithmetic to judge by, and without one the widest
    is used. A batch is `private` if it was drawn around a user's model. One that does not say is taken to be private.
    """

    version: int
    target: str | None
    format: FileFormat
    tensors: Literal["npz", "raw"]
    seed: int
    cases: list[Annotated[str, msgspec.Meta(pattern=r"\A[0-9]+\Z")]]
    private: bool = True


@dataclass(frozen=True)
class Return:
    """The exit status and the end of the log that run.sh left for one case.

    Without a `status`, only the outputs tell whether the case ran.
    """

    status: int | None
    log: str


def load(folder: Path) -> Batch:
    """Read a batch's batch.json. Raises UsageError with the cause."""
    with as_usage_error(folder / MANIFEST):
        batch = msgspec.json.decode(read(folder / MANIFEST).decode("utf-8-sig"), type=Batch)
        if batch.version != VERSION:
            raise ValueError(f"has format version {batch.version}: upgrade difftest")
        return batch


def returned(folder: Path, prefix: str = "") -> Return:
    """Read what run.sh left in a case's folder. Raises UsageError if the status is damaged."""
    status_file = folder / f"{prefix}status"
    status, log = _text(status_file), _text(folder / f"{prefix}log")
    with as_usage_error(status_file):
        return Return(int(status) if status.strip() else None, log[-4096:].strip())


def _text(path: Path) -> str:
    return read(path).decode("utf-8-sig", "replace") if path.exists() else ""


def holds_links(folder: Path) -> bool:
    """Whether a folder is or holds a symbolic link, which could bring any file of this machine into a finding."""
    return folder.is_symlink() or any(path.is_symlink() for path in folder.rglob("*"))
