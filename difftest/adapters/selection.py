"""Which targets a command uses, and the arithmetic by which each is judged."""

import platform
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from difftest.adapters.arithmetics import ARITHMETICS, on_processor
from difftest.adapters.captured.definition import Captured
from difftest.adapters.npu.arithmetic import of_hardware
from difftest.adapters.registry import holds_a_case, known_targets
from difftest.adapters.target import Target
from difftest.formats import FileFormat
from difftest.npu.hardware import Hardware, shipped_profiles
from difftest.oracle.arithmetic import Arithmetic
from difftest.results.errors import TargetUnavailable, UsageError, unknown
from difftest.results.text import printable


@dataclass(frozen=True)
class SelectedTarget:
    """A target and what it is judged by. `declared` is the name of an arithmetic, or a hardware profile."""

    target: Target
    declared: str | Hardware

    def arithmetic(self) -> Arithmetic:
        if isinstance(self.declared, str):
            return on_processor(self.declared, platform.machine() if self.target.capabilities.runs_here else None)
        return of_hardware(self.declared, self.target.definition.bit_exact)

    def ready(self, workspace: Path) -> "SelectedTarget":
        """Return the target for this machine, with its release installed. Raises TargetUnavailable."""
        target = replace(self.target, workspace=workspace)
        if missing := target.missing():
            raise TargetUnavailable(f"the target {target.name} cannot start: {missing}")
        return replace(self, target=target.installed())

    def __post_init__(self) -> None:
        if self.target.definition.bit_exact and isinstance(self.declared, str):
            raise UsageError(
                f"{self.target.source}: bit_exact needs an arithmetic that names an npu target, such as npu-litert"
            )


def available(workspace: Path | None) -> dict[str, SelectedTarget]:
    """Return all targets of the workspace by name, installed or not. Without a workspace, the built-in ones."""
    known = known_targets(workspace)
    return {name: SelectedTarget(target, _declared(target, known, ())) for name, target in known.items()}


def select(workspace: Path, names: Sequence[str], here: bool = True) -> list[SelectedTarget]:
    """Look up targets by name. Without names, take every installed built-in one.

    With `here`, they are to run on this machine, so their releases are installed.
    """
    known = available(workspace)
    if not names:
        return [choice for choice in known.values() if choice.target.runs_by_default and not choice.target.missing()]
    chosen = []
    for name in dict.fromkeys(names):
        base, at, release = name.partition("@")
        if base not in known and holds_a_case(workspace):
            raise UsageError(
                f"{base!r} is not a built-in target, and adapters/ is not read in a folder that has a case.json, "
                "such as a finding. Run difftest in your workspace"
            )
        if base not in known:
            raise UsageError(unknown("target", base, known))
        chosen.append(replace(known[base], target=known[base].target.at(release)) if at else known[base])
    return [choice.ready(workspace) for choice in chosen] if here else chosen


def require_trusted(workspace: Path, stored_names: Iterable[str], named: Collection[str | None] = ()) -> None:
    """Refuse a target name from stored data, if selecting it would install something. Raises UsageError.

    Findings, corpus entries and checkpoints may come from anyone. They may choose among the targets that the user has
    installed, has defined in adapters/, or has `named` in this command. They may not add to those.
    """
    known = known_targets(workspace)
    for name in stored_names:
        base, at, release = name.partition("@")
        if name in named or base not in known:  # `select` refuses an unknown name
            continue
        target = known[base].at(release) if at else known[base]
        is_defined_by_user = target.source is not None and not at
        if is_defined_by_user or target.definition.version is None:
            continue
        from difftest.adapters.releases import is_installed  # loading uv's and filelock's modules takes time

        if not is_installed(target.package, target.definition.version, workspace):
            raise UsageError(
                f"the target {name!r} is not installed, and a finding, corpus entry or checkpoint cannot install it. "
                f"If you trust it, first run: difftest targets install {printable(shlex.quote(name))}"
            )


def select_against(
    workspace: Path, names: Sequence[str], baseline: str | None, here: bool = True
) -> list[SelectedTarget]:
    """Select the targets, and the baseline after them. Without names, NAME@RELEASE is compared with NAME."""
    if baseline is None:
        return select(workspace, names, here)
    names = [name for name in names or [baseline.partition("@")[0]] if name != baseline]
    if not names:
        raise UsageError(f"--baseline {baseline} needs another target to compare with it: give --targets")
    return select(workspace, [*names, baseline], here)


def capturing(workspace: Path, arithmetic: str | None, format: FileFormat, name: str | None = None) -> SelectedTarget:
    """Return a stand-in for a device whose outputs were captured: for `--outputs`, or for a batch."""
    target = Target("outputs", Captured(format=format, arithmetic=arithmetic), workspace, Path("--arithmetic"))
    return SelectedTarget(replace(target, name=name or target.name), _declared(target, known_targets(workspace), ()))


def _declared(target: Target, known: Mapping[str, Target], asked: tuple[str, ...]) -> str | Hardware:
    """Resolve a target's key `arithmetic`, which may name another target. `asked` are the targets that led here."""
    definition, name = target.definition, target.definition.arithmetic
    if name is None:
        emulator = definition.emulator()
        return emulator.hardware if emulator else definition.default_arithmetic()
    name = name.partition("@")[0]
    if name in (*asked, target.name):
        raise UsageError(f"{target.source}: the arithmetic {name!r} refers back to this target")
    if name in known:
        return _declared(known[name], known, (*asked, target.name))
    if name in ARITHMETICS:
        return name
    if name not in shipped_profiles():
        raise UsageError(
            f"{target.source}: {unknown('arithmetic', name, {**known, **ARITHMETICS, **shipped_profiles()})}"
        )
    return msgspec.convert(shipped_profiles()[name], Hardware)
