"""A batch: cases in folders, to be run on a board that is out of reach and brought back with their outputs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from difftest.store.folders import naming, read

VERSION = 1
MANIFEST, CANARY = "batch.json", "canary"
FIRST_ATTEMPT = "first-"
"""run.sh puts this before the names of the status and the log of a failure, when it runs the case again."""


class Batch(msgspec.Struct, frozen=True):
    """`cases` are the folders' names. Without a `target`, the arithmetic is the widest.

    It is `private` if it was drawn around a user's model. One that does not say is taken to be.
    """

    version: int
    target: str | None
    format: Literal["onnx", "tflite", "tmfile"]
    tensors: Literal["npz", "raw"]
    seed: int
    cases: list[Annotated[str, msgspec.Meta(pattern=r"\A[0-9]+\Z")]]
    private: bool = True


@dataclass(frozen=True)
class Return:
    """What run.sh leaves beside the outputs. Without a `status`, the outputs alone tell whether it ran."""

    status: int | None
    log: str


def load(folder: Path) -> Batch:
    with naming(folder / MANIFEST):
        batch = msgspec.json.decode(read(folder / MANIFEST).decode("utf-8-sig"), type=Batch)
        if batch.version != VERSION:
            raise ValueError(f"has format version {batch.version}: upgrade difftest")
        return batch


def returned(folder: Path, prefix: str = "") -> Return:
    """Raises UsageError if the status is damaged."""
    paths = folder / f"{prefix}status", folder / f"{prefix}log"
    status, log = (read(path).decode("utf-8-sig", "replace") if path.exists() else "" for path in paths)
    with naming(paths[0]):
        return Return(int(status) if status.strip() else None, log[-4096:].strip())


def holds_links(folder: Path) -> bool:
    """A link in a batch that came back could bring any file of this machine into a finding."""
    return folder.is_symlink() or any(path.is_symlink() for path in folder.rglob("*"))
