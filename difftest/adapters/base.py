"""What every target's TOML file may say, and what an adapter tells difftest about its runtime."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import msgspec
from msgspec import Meta, field
from platformdirs import user_cache_path

from difftest.graph import Graph, Setting
from difftest.results.errors import unknown

FileFormat = Literal["onnx", "tflite", "tmfile"]
Remedies = list[dict[str, dict[str, Any]]]
Seconds = Annotated[float, Meta(gt=0, le=86400)]

DEFAULT_SETTINGS = Setting("settings", "default")
"""A graph with this setting has the runner leave out its forced setting."""


class ForcedSetting(NamedTuple):
    """A setting that a runner makes and users do not. `otherwise` says what the runtime does without it."""

    key: str
    value: str
    otherwise: str


class Definition(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True, tag_field="adapter"):
    """`declines` holds the runtime's ways of saying "not implemented". Any other error on a valid case is a finding,
    and so is one that matches `never_declines`. An error in `declines_if` names no reason, and is a refusal only of a
    graph that passes its test. tests/messages/ has a real message for each pattern.

    Where `errors_name_their_cause`, two errors with the same text are one finding, whatever their graphs. A runtime
    that `complains_in_log` prints its reason, and raises only a general error. `passes_on` matches the lines that it
    prints after the reason. That reason can be a refusal only if it `declines_in_log`.

    It `lacks` types on which it computes nothing, and which it does not refuse in so many words. `runner` is the name
    of another adapter's, or a file's path. A subclass also has the field `format`.

    A slow one gets the most novel of several `choices` for each case. An `emulated` one is difftest's own code, so an
    exception from it is a finding only if it matches `blames`.

    An error that holds one of the `shared_checks` comes from code that all operators call, and is one finding.

    `instruction_sets` gives the environment that holds it to an older one. `rewrites` are those of its `remedies` that
    switch off a rewrite of the graph, and no kernel.
    """

    packages: ClassVar[tuple[str, ...]] = ()
    declines: ClassVar[tuple[str, ...]] = ()
    declines_if: ClassVar[dict[str, Callable[[Graph], bool]]] = {}
    never_declines: ClassVar[tuple[str, ...]] = ()
    passes_on: ClassVar[tuple[str, ...]] = ()
    errors_name_their_cause: ClassVar[bool] = False
    shared_checks: ClassVar[tuple[str, ...]] = ()
    complains_in_log: ClassVar[bool] = False
    declines_in_log: ClassVar[bool] = True
    lacks: ClassVar[tuple[str, ...]] = ()
    emulated: ClassVar[bool] = False
    blames: ClassVar[tuple[str, ...]] = ()
    choices: ClassVar[int] = 1
    runner: ClassVar[str | None] = None
    instruction_sets: ClassVar[dict[str, dict[str, str]]] = {}
    rewrites: ClassVar[tuple[str, ...]] = ()

    arithmetic: str | None = None
    bit_exact: bool = False
    timeout: Seconds = 10.0
    memory_mb: Annotated[int, Meta(ge=64)] = 2048
    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    version: str | None = None

    def check(self) -> None:
        """Raises ValueError if the keys do not go together."""

    def missing(self, workspace: Path) -> str | None:
        """What the user must provide, besides the `packages`."""
        return None

    def environment(self, workspace: Path) -> dict[str, str]:
        return self.env

    def options(self, workspace: Path) -> dict[str, Any]:
        """What the runner is told: the subclass's own keys."""
        return {
            k: v for k, v in msgspec.to_builtins(self).items() if k not in ("adapter", *Definition.__struct_fields__)
        }

    def options_for(self, graph: Graph) -> dict[str, Any]:
        """What it is also told of one case: the variants that the graph asks for."""
        options: dict[str, Any] = {
            key: next((value for value in values if Setting(key, str(value)) in graph.settings), values[0])
            for key, values in self.variants().items()
        }
        if DEFAULT_SETTINGS in graph.settings:
            options["defaults"] = True
        return options

    def forced_setting(self) -> ForcedSetting | None:
        """The one that the runner makes unless the option `defaults` is true. `check` also runs a file without it."""
        return None

    @property
    def rounds_activations(self) -> bool:
        """Whether its own settings let it round the float input of a weight-only layer, for which no bounds allow."""
        return False

    def variants(self) -> dict[str, tuple[object, ...]]:
        """Settings that are drawn with each case, as flags KEY=VALUE of its spelling. The first is the default."""
        return {}

    def remedies(self) -> Remedies:
        """Groups of changes to the runner's options, by label. Each is finer, and tried if the one before helped."""
        return []

    @property
    def adapter(self) -> str:
        return str(self.__struct_config__.tag)

    def default_arithmetic(self) -> str:
        return "widest"


def require_known(what: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(unknown(what, name, known))


def located(name: str, workspace: Path) -> str:
    """A name with a slash is a path from the workspace. Any other is for the system to look up."""
    return str(workspace / Path(name).expanduser()) if "/" in name else name


def cache_folder() -> Path:
    return Path(os.environ.get("DIFFTEST_CACHE") or user_cache_path("difftest")).resolve()
