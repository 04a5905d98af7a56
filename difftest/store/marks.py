"""The marks that users give bugs. They are kept in corpus/marks.toml, so that a team shares them through git."""

import tomllib
from pathlib import Path
from typing import Any, Literal

import msgspec

from difftest.store.clues import Clues, as_table
from difftest.store.folders import as_usage_error, read, replace_file
from difftest.store.locks import lock_folder

MARKS, _VERSION = Path("corpus", "marks.toml"), 1


class Mark(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One bug's table in marks.toml. By the `clues` of its findings, later ones are recognized on any machine."""

    mark: Literal["wontfix", "invalid", "duplicate"]

    of: str = ""
    """The bug of which it is a duplicate."""

    reason: str = ""
    title: str = ""
    clues: list[Clues] = []

    def __post_init__(self) -> None:
        if (self.mark == "duplicate") != bool(self.of):
            raise ValueError("a duplicate, and nothing else, names another bug with `of`")


class _File(msgspec.Struct, forbid_unknown_fields=True):
    version: int = _VERSION
    bugs: dict[str, Mark] = {}


def load(workspace: Path) -> dict[str, Mark]:
    """Read the marks, by bug. Raises UsageError with the cause."""
    with as_usage_error(MARKS):
        table = tomllib.loads(_text(workspace))
        if table.get("version", _VERSION) != _VERSION:
            raise ValueError(f"has format version {table['version']}, and this difftest reads {_VERSION}: upgrade it")
        return msgspec.convert(table, _File).bugs


def save(workspace: Path, bug: str, mark: Mark | None) -> None:
    """Set one bug's mark, or remove it. Comments and other marks stay."""
    import tomlkit

    with as_usage_error(MARKS):
        (workspace / MARKS).parent.mkdir(exist_ok=True)
        with lock_folder((workspace / MARKS).parent):
            document: Any = tomlkit.parse(_text(workspace) or f"version = {_VERSION}\n")
            bugs = document.setdefault("bugs", tomlkit.table(is_super_table=True))
            bugs.pop(bug, None)
            if mark:
                bugs[bug] = {**msgspec.to_builtins(mark), "clues": [as_table(each) for each in mark.clues]}
            replace_file(workspace / MARKS, tomlkit.dumps(document).encode())


def _text(workspace: Path) -> str:
    return read(workspace / MARKS).decode("utf-8-sig") if (workspace / MARKS).exists() else ""
