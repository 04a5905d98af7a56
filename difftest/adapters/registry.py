"""The targets that a workspace knows: the built-in ones, and one for each adapters/*.toml."""

import os
import re
import tomllib
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from difftest.adapters.armnn.definition import ArmNN
from difftest.adapters.base import Definition, require_known
from difftest.adapters.command.definition import Command
from difftest.adapters.litert.definition import LiteRT, TfliteRuntime
from difftest.adapters.micro.definition import Micro
from difftest.adapters.npu.definition import NPU
from difftest.adapters.onnxruntime.definition import OnnxRuntime
from difftest.adapters.openvino.definition import OpenVINO
from difftest.adapters.target import Target
from difftest.adapters.tengine.definition import Tengine
from difftest.adapters.tvm.definition import TVM
from difftest.adapters.vela.definition import EthosU
from difftest.npu.hardware import Hardware, shipped_profiles
from difftest.results.errors import UsageError, unknown

MAX_DEFINITION_BYTES = 1 << 20
ENTRY_POINTS = "difftest.adapters"

_ADAPTERS: dict[str, type[Definition]] = {
    str(kind.__struct_config__.tag): kind
    for kind in (Command, NPU, EthosU, OnnxRuntime, LiteRT, TfliteRuntime, Micro, OpenVINO, TVM, ArmNN, Tengine)
    if isinstance(kind, type) and issubclass(kind, Definition) and kind is not Definition
}


def holds_a_case(folder: Path) -> bool:
    """Whether it is a finding or an entry of the corpus. Those come from anyone, so they define no targets."""
    return os.path.lexists(folder / "case.json")


def known_targets(workspace: Path | None) -> dict[str, Target]:
    """Without a workspace, only the built-in ones."""
    tables = tomllib.loads(Path(__file__).with_name("builtin.toml").read_text("utf-8"))
    targets = {name: Target(name, define(table), workspace or Path.cwd()) for name, table in tables.items()}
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


def toml_files(folder: Path) -> dict[str, Path]:
    """The folder's TOML files by their names without the suffix, which may be in any case."""
    files: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.]*.[tT][oO][mM][lL]")):
        if path.stem in files:
            raise UsageError(f"{folder.name}/ has both {files[path.stem].name} and {path.name}: keep one")
        files[path.stem] = path
    return files


def read_table(path: Path) -> dict[str, Any]:
    """Raises ValueError or OSError with the cause."""
    if path.stat().st_size > MAX_DEFINITION_BYTES:
        raise ValueError("is larger than 1 MiB")
    return tomllib.loads(path.read_text("utf-8-sig"))


def _hardware(given: Any, workspace: Path) -> Any:
    """A table, which may name a `base`, or else the name of a shipped profile or the path of a file."""
    if isinstance(given, str) and given.lower().endswith(".toml"):
        try:
            given = read_table(workspace / given)
        except (OSError, ValueError) as error:
            raise ValueError(f"{given}: {getattr(error, 'strerror', error)}") from None
    given = {"base": given} if isinstance(given, str) else given
    if not isinstance(given, dict):
        return given
    require_known("key of a hardware profile", list(given), ("base", *Hardware.__struct_fields__))
    bases = [str(given["base"])] if "base" in given else []
    require_known("hardware profile", bases, list(shipped_profiles()))
    return {
        key: value
        for table in (*map(shipped_profiles().__getitem__, bases), given)
        for key, value in table.items()
        if key != "base"
    }


def define(table: Mapping[str, Any], workspace: Path = Path()) -> Definition:
    """Raises ValueError with the cause."""
    if "adapter" not in table:
        raise ValueError(f"the key 'adapter' is missing. Set it to one of: {', '.join(_ADAPTERS)}")
    kind = _ADAPTERS.get(str(table["adapter"])) or _plugged_in(str(table["adapter"]))
    require_known("key", list(table), ("adapter", *kind.__struct_fields__))
    if "hardware" in table:
        table = {**table, "hardware": _hardware(table["hardware"], workspace)}
    definition = msgspec.convert(table, kind)
    if definition.version and not definition.packages:
        raise ValueError(f"the adapter {definition.adapter} has no releases, so it takes no version")
    if "version" in table and "python" in table:
        raise ValueError("give python or version, not both")
    definition.check()
    return definition


def _plugged_in(name: str) -> type[Definition]:
    """Another package's adapter. It is imported only when a target asks for it."""
    points = {point.name: point for point in metadata.entry_points(group=ENTRY_POINTS)}
    if name not in points:
        raise ValueError(unknown("adapter", name, [*_ADAPTERS, *points]))
    try:
        kind = points[name].load()
    except Exception as error:
        raise ValueError(f"the adapter {name} cannot be loaded from {points[name].value}: {error!r}") from None
    is_adapter = isinstance(kind, type) and issubclass(kind, Definition) and kind.__struct_config__.tag == name
    if not (is_adapter and kind.runner and "format" in kind.__struct_fields__):
        raise ValueError(f"{points[name].value} must be a Definition with the tag {name!r}, a runner and a format")
    return kind
