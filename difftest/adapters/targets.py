"""The targets that a workspace knows: the built-in ones, and one for each adapters/*.toml."""

import re
import shutil
import sys
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any, get_args

import msgspec

from difftest.adapters.definitions import NPU, AnyDefinition, Captured, Command, Definition, EthosU, OpenVINO
from difftest.graph import Graph
from difftest.npu.faults import FAULTS
from difftest.npu.hardware import Hardware, shipped_profiles
from difftest.ops import OPERATORS
from difftest.results.errors import UsageError, unknown

_HERE = Path(__file__).parent
_ADAPTERS = {kind.__struct_config__.tag: kind for kind in get_args(AnyDefinition)}
MAX_DEFINITION_BYTES = 1 << 20


@dataclass(frozen=True)
class Target:
    """`source` is the file that defines it, unless it is built in."""

    name: str
    definition: AnyDefinition | Captured
    workspace: Path
    source: Path | None = None

    @property
    def format(self) -> str:
        return self.definition.format

    @property
    def reads(self) -> tuple[str, ...]:
        """The formats whose files it takes as they are."""
        return (
            (self.format, "ir") if isinstance(self.definition, OpenVINO) and self.format == "onnx" else (self.format,)
        )

    @property
    def runs_by_default(self) -> bool:
        """A workspace's own may be hardware, and a release must be downloaded first, so those must be named."""
        return not (self.source or self.definition.version)

    @property
    def runner(self) -> Path:
        return _HERE / "runners" / f"{self.definition.runner or self.definition.adapter}_runner.py"

    @property
    def package(self) -> str:
        """The distribution whose version is the target's."""
        return "quant-difftest" if isinstance(self.definition, NPU) else next(iter(self.definition.packages), "")

    @property
    def worker_python(self) -> str:
        return sys.executable if isinstance(self.definition, EthosU) else self.python

    @property
    def environment(self) -> dict[str, str]:
        other = isinstance(self.definition, EthosU) and self.definition.python
        return {**self.definition.environment(), **({"VELA_PYTHON": self.python} if other else {})}

    @property
    def python(self) -> str:
        """The one that has the runtime."""
        own = self.definition.python
        return sys.executable if own is None else str(self.workspace / Path(own).expanduser()) if "/" in own else own

    def at(self, release: str) -> "Target":
        if not self.definition.packages:
            raise UsageError(f"{self.name} has no releases to choose from")
        definition = msgspec.structs.replace(self.definition, version=release, python=None)
        return replace(self, name=f"{self.name}@{release}", definition=definition)

    def installed(self) -> "Target":
        """With the environment of its release built, if it asks for one."""
        release = self.definition.version
        if release is None or self.definition.python:
            return self
        from difftest.adapters.releases import environment

        python = environment(self.package, release, self.definition.packages[1:], self.workspace)
        return replace(self, definition=msgspec.structs.replace(self.definition, python=str(python)))

    @cached_property
    def options(self) -> dict[str, Any]:
        """What the runner is told."""
        own = {k: v for k, v in msgspec.to_builtins(self.definition).items() if k not in Definition.__struct_fields__}
        del own["adapter"]
        return {**own, "folder": str(self.workspace)} if isinstance(self.definition, Command) else own

    def options_for(self, graph: Graph) -> dict[str, Any]:
        """With the variants that the graph asks for."""
        return self.options | {
            key: next((value for value in values if f"{key}={value}" in graph.spelling.flags), values[0])
            for key, values in self.definition.variants().items()
        }

    def installed_version(self) -> str:
        """Without importing the runtime. Only for a target that is not `missing`."""
        if self.definition.python or not self.package:
            return "unknown"
        return self.definition.version or metadata.version(self.package)

    def missing(self) -> str | None:
        """What the user must do before this target can run."""
        if isinstance(self.definition, Command):
            program = self.definition.command[0]
            search = self.definition.env.get("PATH")
            found = shutil.which(self.workspace / program if "/" in program else program, path=search)
            return None if found else f"the program {program!r} is not found, or is not executable"
        if self.definition.python and not shutil.which(self.python):
            return f"there is no Python at {self.definition.python!r}"
        if (self.definition.python or self.definition.version) and not isinstance(self.definition, EthosU):
            return None  # that emulator reads any release's streams with the installed one's tables
        absent = [name for name in self.definition.packages if not any(metadata.distributions(name=name))]
        return f"run `pip install {' '.join(absent)}`" if absent else None


def known_targets(workspace: Path | None) -> dict[str, Target]:
    """Without a workspace, only the built-in ones."""
    tables = tomllib.loads((_HERE / "builtin.toml").read_text("utf-8"))
    targets = {name: Target(name, define(table), workspace or Path.cwd()) for name, table in tables.items()}
    if workspace is None:
        return targets
    for path in sorted((workspace / "adapters").glob("[!.]*.toml")):
        source = path.relative_to(workspace)
        try:
            if path.stem in (*targets, "outputs") or not re.fullmatch(r"\w[\w.+-]*", path.stem):
                raise ValueError("rename this file: a target's name is new, and made of letters, digits and . _ + -")
            targets[path.stem] = Target(path.stem, define(read_table(path), workspace), workspace, source)
        except (OSError, ValueError) as error:
            raise UsageError(f"{source}: {error}") from None
    return targets


def read_table(path: Path) -> dict[str, Any]:
    """Raises ValueError or OSError with the cause."""
    if path.stat().st_size > MAX_DEFINITION_BYTES:
        raise ValueError("is larger than 1 MiB")
    return tomllib.loads(path.read_text("utf-8-sig"))


def _hardware(given: Any, workspace: Path) -> Any:
    """A table, which may name a `base`, or else the name of a shipped profile or the path of a file."""
    if isinstance(given, str) and given.endswith(".toml"):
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


def define(table: Mapping[str, Any], workspace: Path = Path()) -> AnyDefinition:
    """Raises ValueError with the cause."""
    if "adapter" not in table:
        raise ValueError(f"the key 'adapter' is missing. Set it to one of: {', '.join(_ADAPTERS)}")
    kind = _ADAPTERS.get(str(table["adapter"]))
    if kind is None:
        raise ValueError(unknown("adapter", str(table["adapter"]), _ADAPTERS))
    require_known("key", list(table), ("adapter", *kind.__struct_fields__))
    if "hardware" in table:
        table = {**table, "hardware": _hardware(table["hardware"], workspace)}
    definition = msgspec.convert(table, kind)
    if definition.version and not definition.packages:
        raise ValueError(f"the adapter {definition.adapter} has no releases, so it takes no version")
    if "version" in table and "python" in table:
        raise ValueError("give python or version, not both")
    if isinstance(definition, NPU):
        require_known("fault", definition.faults, list(FAULTS))
        require_known(
            "operator", [*definition.hardware.rounding_by_op, *definition.hardware.missing_ops], list(OPERATORS)
        )
    if isinstance(definition, EthosU) and definition.accelerator:
        require_known("accelerator", [definition.accelerator], definition.accelerators())
    if isinstance(definition, Command):
        placeholders = re.findall(r"(?<!\$)\{[a-z]+\}", " ".join(definition.command[1:]))
        if "{outputs}" not in placeholders:
            raise ValueError("the command needs {outputs} among its arguments, and may use {model} and {inputs}")
        require_known("placeholder", [w for w in definition.command if w in placeholders], _PLACEHOLDERS)
    return definition


_PLACEHOLDERS = ("{model}", "{inputs}", "{outputs}")


def require_known(what: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(unknown(what, name, known))
