"""A batch: cases in folders, to be run on a board that is out of reach and brought back with their outputs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from difftest.corpus.folders import naming, read

VERSION = 1
MANIFEST, CANARY = "batch.json", "canary"


class Batch(msgspec.Struct, frozen=True):
    """`cases` are the folders' names. Without a `target`, the arithmetic is the widest."""

    version: int
    target: str | None
    format: Literal["onnx", "tflite", "tmfile"]
    tensors: Literal["npz", "raw"]
    seed: int
    cases: list[str]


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


def returned(folder: Path) -> Return:
    status, log = (
        read(p).decode("utf-8-sig", "replace") if p.exists() else "" for p in (folder / "status", folder / "log")
    )
    with naming(folder / "status"):
        return Return(int(status) if status.strip() else None, log[-4096:].strip())
