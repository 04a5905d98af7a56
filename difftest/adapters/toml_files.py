"""Finds and reads the TOML files that users write in their workspace."""

import tomllib
from pathlib import Path
from typing import Any

from difftest.results.errors import UsageError

MAX_DEFINITION_BYTES = 1 << 20


def toml_files(folder: Path) -> dict[str, Path]:
    """The folder's TOML files by their names without the suffix, which may be in any case."""
    files: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.]*.[tT][oO][mM][lL]")):
        if path.stem in files:
            raise UsageError(f"{folder.name}/ has both {files[path.stem].name} and {path.name}: keep one")
        files[path.stem] = path
    return files


def read_table(path: Path) -> dict[str, Any]:
    """Parse a TOML file. Raises ValueError or OSError with the cause."""
    if path.stat().st_size > MAX_DEFINITION_BYTES:
        raise ValueError("is larger than 1 MiB")
    return tomllib.loads(path.read_text("utf-8-sig"))
