"""The targets that a workspace knows: the built-in ones, and one for each adapters/*.toml."""

import os
import re
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from difftest.adapters.base import Definition, require_known
from difftest.adapters.runtime import runtimes
from difftest.adapters.target import Target
from difftest.adapters.toml_files import read_table, toml_files
from difftest.results.errors import UsageError, unknown

ENTRY_POINTS = "difftest.adapters"

_ADAPTERS = {str(kind.__struct_config__.tag): kind for runtime in runtimes() for kind in runtime.adapters}


def holds_a_case(folder: Path) -> bool:
    """Whether the folder is a finding or a corpus entry. Those may come from anyone, so they define no targets."""
    return os.path.lexists(folder / "case.json")


def known_targets(workspace: Path | None) -> dict[str, Target]:
    """Return the built-in targets and the workspace's own, by name. Raises UsageError for a bad file."""
    folder = workspace or Path.cwd()
    targets = {name: Target(name, each, folder) for runtime in runtimes() for name, each in runtime.targets.items()}
    if workspace is None or holds_a_case(workspace):
        return targets
    for path in toml_files(workspace / "adapters").values():
        source = path.relative_to(workspace)
        try:
            if path.stem in (*targets, "outputs") or not re.fullmatch(r"\w[\w.+-]*", path.stem):
                raise ValueError("rename this file: a target's name is new, and made of letters, digits and . _ + -")
            targets[path.stem] = Target(path.stem, define(read_table(path), workspace), workspace, source)
        except (OSError, ValueError) as error:
            raise UsageError(f"{source}: {error}") from None
    return targets


def define(table: Mapping[str, Any], workspace: Path = Path()) -> Definition:
    """Turn a target's TOML table into its definition. Raises ValueError with the cause."""
    if "adapter" not in table:
        raise ValueError(f"the key 'adapter' is missing. Set it to one of: {', '.join(_ADAPTERS)}")
    kind = _ADAPTERS.get(str(table["adapter"])) or _plugged_in(str(table["adapter"]))
    require_known("key", list(table), ("adapter", *kind.__struct_fields__))
    definition = msgspec.convert(kind.expand(table, workspace), kind)
    if definition.version and not definition.packages:
        raise ValueError(f"the adapter {definition.adapter} has no releases, so it takes no version")
    if "version" in table and "python" in table:
        raise ValueError("give python or version, not both")
    definition.check()
    return definition


def _plugged_in(name: str) -> type[Definition]:
    """Load an adapter from another package's entry point. It is imported only when a target asks for it."""
    points = {point.name: point for point in metadata.entry_points(group=ENTRY_POINTS)}
    if name not in points:
        raise ValueError(unknown("adapter", name, [*_ADAPTERS, *points]))
    try:
        kind = points[name].load()
    except Exception as error:
        raise ValueError(f"the adapter {name} cannot be loaded from {points[name].value}: {error!r}") from None
    is_adapter = isinstance(kind, type) and issubclass(kind, Definition) and kind.__struct_config__.tag == name
    if not (is_adapter and kind.runner_file() and "format" in kind.__struct_fields__):
        raise ValueError(f"{points[name].value} must be a Definition with the tag {name!r}, a runner and a format")
    return kind
