"""Which targets a command uses, and the arithmetic by which each is judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from difftest.adapters.base import FileFormat
from difftest.adapters.boards import Captured
from difftest.adapters.emulators import NPU
from difftest.adapters.registry import known_targets
from difftest.adapters.targets import Target
from difftest.npu.hardware import Hardware, shipped_profiles
from difftest.oracle.arithmetic import ARITHMETICS, Arithmetic, of_hardware
from difftest.results.errors import TargetUnavailable, UsageError, unknown


@dataclass(frozen=True)
class Selected:
    """`declared` is the name of a built-in arithmetic, or a hardware profile."""

    target: Target
    declared: str | Hardware

    def arithmetic(self) -> Arithmetic:
        if isinstance(self.declared, str):
            return ARITHMETICS[self.declared]
        return of_hardware(self.declared, self.target.definition.bit_exact)

    def ready(self, workspace: Path) -> "Selected":
        """On this machine, with its release installed."""
        target = replace(self.target, workspace=workspace)
        if missing := target.missing():
            raise TargetUnavailable(f"the target {target.name} cannot start: {missing}")
        return replace(self, target=target.installed())

    def __post_init__(self) -> None:
        if self.target.definition.bit_exact and isinstance(self.declared, str):
            raise UsageError(
                f"{self.target.source}: bit_exact needs an arithmetic that names an npu target, such as npu-litert"
            )


def available(workspace: Path | None) -> dict[str, Selected]:
    known = known_targets(workspace)
    return {name: Selected(target, _declared(target, known, ())) for name, target in known.items()}


def select(workspace: Path, names: Sequence[str], here: bool = True) -> list[Selected]:
    """Without names, every installed built-in target. Those that are to run `here` are made ready."""
    known = available(workspace)
    if not names:
        return [choice for choice in known.values() if choice.target.runs_by_default and not choice.target.missing()]
    chosen = []
    for name in dict.fromkeys(names):
        base, at, release = name.partition("@")
        if base not in known:
            raise UsageError(unknown("target", base, known))
        chosen.append(replace(known[base], target=known[base].target.at(release)) if at else known[base])
    return [choice.ready(workspace) for choice in chosen] if here else chosen


def select_against(workspace: Path, names: Sequence[str], baseline: str | None, here: bool = True) -> list[Selected]:
    """With the baseline last. Without names, a baseline NAME@RELEASE is compared with NAME."""
    if baseline is None:
        return select(workspace, names, here)
    names = [name for name in names or [baseline.partition("@")[0]] if name != baseline]
    if not names:
        raise UsageError(f"--baseline {baseline} needs another target to compare with it: give --targets")
    return select(workspace, [*names, baseline], here)


def capturing(workspace: Path, arithmetic: str | None, format: FileFormat, name: str | None = None) -> Selected:
    """The device behind --outputs, or the one that ran a batch."""
    target = Target("outputs", Captured(format=format, arithmetic=arithmetic), workspace, Path("--arithmetic"))
    return Selected(replace(target, name=name or target.name), _declared(target, known_targets(workspace), ()))


def _declared(target: Target, known: Mapping[str, Target], asked: tuple[str, ...]) -> str | Hardware:
    definition, name = target.definition, target.definition.arithmetic
    if name is None:
        return definition.hardware if isinstance(definition, NPU) else definition.default_arithmetic()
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
