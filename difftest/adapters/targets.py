"""The targets that a workspace knows: the built-in ones, and one for each adapters/*.toml."""

import re
import shutil
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, get_args

import msgspec

from difftest.adapters.definitions import NPU, AnyDefinition, Command, Definition
from difftest.npu.faults import FAULTS
from difftest.ops import OPERATORS
from difftest.results.errors import UsageError, unknown

_HERE = Path(__file__).parent
_ADAPTERS = {kind.__struct_config__.tag: kind for kind in get_args(AnyDefinition)}
MAX_DEFINITION_BYTES = 1 << 20


@dataclass(frozen=True)
class Target:
    """`source` is the file that defines it, unless it is built in."""

    name: str
    definition: AnyDefinition
    workspace: Path
    source: Path | None = None

    @property
    def format(self) -> str:
        return self.definition.format

    @property
    def runner(self) -> Path:
        return _HERE / "runners" / f"{self.definition.adapter}_runner.py"

    @property
    def options(self) -> dict[str, Any]:
        """What the runner is told."""
        own = {k: v for k, v in msgspec.to_builtins(self.definition).items() if k not in Definition.__struct_fields__}
        del own["adapter"]
        return {**own, "folder": str(self.workspace)} if isinstance(self.definition, Command) else own

    def installed_version(self) -> str:
        """Without importing the runtime. Only for a target that is not `missing`."""
        if isinstance(self.definition, Command):
            return "unknown"
        return metadata.version((*self.definition.packages, "quant-difftest")[0])

    def missing(self) -> str | None:
        """What the user must do before this target can run."""
        if isinstance(self.definition, Command):
            program = self.definition.command[0]
            search = self.definition.env.get("PATH")
            found = shutil.which(self.workspace / program if "/" in program else program, path=search)
            return None if found else f"the program {program!r} is not found, or is not executable"
        absent = [name for name in self.definition.packages if not any(metadata.distributions(name=name))]
        return f"run `pip install {' '.join(absent)}`" if absent else None


def known_targets(workspace: Path) -> dict[str, Target]:
    tables = tomllib.loads((_HERE / "builtin.toml").read_text("utf-8"))
    targets = {name: Target(name, define(table), workspace) for name, table in tables.items()}
    for path in sorted((workspace / "adapters").glob("[!.]*.toml")):
        source = path.relative_to(workspace)
        try:
            if path.stem in targets or not re.fullmatch(r"\w[\w.+-]*", path.stem):
                raise ValueError("rename this file: a target's name is new, and made of letters, digits and . _ + -")
            if path.stat().st_size > MAX_DEFINITION_BYTES:
                raise ValueError("is larger than 1 MiB")
            targets[path.stem] = Target(
                path.stem, define(tomllib.loads(path.read_text("utf-8-sig"))), workspace, source
            )
        except (OSError, ValueError) as error:
            raise UsageError(f"{source}: {error}") from None
    return targets


def define(table: Mapping[str, Any]) -> AnyDefinition:
    """Raises ValueError with the cause."""
    if "adapter" not in table:
        raise ValueError(f"the key 'adapter' is missing. Set it to one of: {', '.join(_ADAPTERS)}")
    kind = _ADAPTERS.get(str(table["adapter"]))
    if kind is None:
        raise ValueError(unknown("adapter", str(table["adapter"]), _ADAPTERS))
    _require_known("key", list(table), ("adapter", *kind.__struct_fields__))
    definition = msgspec.convert(table, kind)
    if isinstance(definition, NPU):
        _require_known("fault", definition.faults, list(FAULTS))
        _require_known("operator", list(definition.hardware.rounding_by_op), list(OPERATORS))
    if isinstance(definition, Command):
        placeholders = re.findall(r"(?<!\$)\{[a-z]+\}", " ".join(definition.command[1:]))
        if "{outputs}" not in placeholders:
            raise ValueError("the command needs {outputs} among its arguments, and may use {model} and {inputs}")
        _require_known("placeholder", [w for w in definition.command if w in placeholders], _PLACEHOLDERS)
    return definition


_PLACEHOLDERS = ("{model}", "{inputs}", "{outputs}")


def _require_known(what: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(unknown(what, name, known))
