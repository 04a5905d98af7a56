"""The base class of target definitions: the keys of a target's TOML file, and what its adapter tells difftest."""

import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec
from msgspec import Meta, field
from platformdirs import user_cache_path

from difftest.adapters.capabilities import Capabilities, Device, Emulator
from difftest.adapters.error_rules import ErrorRules
from difftest.graph import Graph, Setting
from difftest.results.errors import unknown

Ablations = list[dict[str, dict[str, Any]]]
"""Groups of changes to a runner's options, each under a label such as "without optimizations"."""

Seconds = Annotated[float, Meta(gt=0, le=86400)]

DEFAULT_SETTINGS = Setting("settings", "default")
"""A graph with this setting runs with the runtime's own defaults: the runner leaves out its forced setting."""


class ForcedSetting(NamedTuple):
    """A setting that a runner makes and users do not. `otherwise` says what the runtime does without it."""

    key: str
    value: str
    otherwise: str


class Definition(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True, tag_field="adapter"):
    """One target's settings. Each adapter is a subclass, whose tag is the value of the key `adapter`.

    The class variables describe the runtime. The fields are the TOML keys, which docs/targets.md explains. A subclass
    adds its own keys, and always `format`.
    """

    packages: ClassVar[tuple[str, ...]] = ()
    """The distributions to install. The first one's version is the target's."""

    declines: ClassVar[tuple[str, ...]] = ()
    """Patterns for the runtime's ways of saying "not implemented". Any other error on a valid case is a finding."""

    runner: ClassVar[str | None] = None
    """The path of the file that runs a model, if that is not runner.py beside the class. See `workers/worker.py`."""

    capabilities: ClassVar[Capabilities] = Capabilities()

    rewrites: ClassVar[tuple[str, ...]] = ()
    """The labels of those `ablations` that switch off one rewrite of the graph. The others change many kernels."""

    arithmetic: str | None = None
    bit_exact: bool = False
    timeout: Seconds = 10.0
    memory_mb: Annotated[int, Meta(ge=64)] = 2048
    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    version: str | None = None

    @classmethod
    def expand(cls, table: Mapping[str, Any], workspace: Path) -> Mapping[str, Any]:
        """Return a TOML table with its shorthands written out, ready to be converted. Raises ValueError."""
        return table

    @classmethod
    def runner_file(cls) -> Path | None:
        """The file that runs a model, or None if the adapter has none."""
        if cls.runner:
            return Path(cls.runner)
        adapters = (each for each in cls.__mro__ if issubclass(each, Definition))
        beside = (Path(inspect.getfile(each)).with_name("runner.py") for each in adapters)
        return next((path for path in beside if path.exists()), None)

    def script_template(self) -> Path | None:
        """The file script.py.j2 beside the runner, if there is one. It runs MODEL as a user of the runtime would.

        It gets the runner's `options`, and defines `run(inputs)` in a few lines, for tickets and exported tests.
        """
        runner = self.runner_file()
        return path if runner and (path := runner.with_name("script.py.j2")).exists() else None

    @property
    def adapter(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def package(self) -> str:
        """The distribution whose version is the target's, or "" if there is none."""
        return next(iter(self.packages), "")

    @property
    def error_rules(self) -> ErrorRules:
        return ErrorRules()

    def check(self) -> None:
        """Raise ValueError if the keys do not go together."""

    def missing(self, workspace: Path) -> str | None:
        """Say what the user must still provide, besides the `packages`. None if there is nothing."""
        return None

    def environment(self, workspace: Path) -> dict[str, str]:
        """The environment variables to set for the worker."""
        return self.env

    def options(self, workspace: Path) -> dict[str, Any]:
        """The options that the runner gets with every case: the subclass's own keys."""
        common = ("adapter", *Definition.__struct_fields__)
        return {key: value for key, value in msgspec.to_builtins(self).items() if key not in common}

    def options_for(self, graph: Graph) -> dict[str, Any]:
        """The further options that the runner gets for this graph, from the graph's `settings`."""
        options: dict[str, Any] = {
            key: next((value for value in values if Setting(key, str(value)) in graph.settings), values[0])
            for key, values in self.variants().items()
        }
        if DEFAULT_SETTINGS in graph.settings:
            options["defaults"] = True
        return options

    def variants(self) -> dict[str, tuple[object, ...]]:
        """The compiler settings that are drawn with each case, and their values. The first value is the default."""
        return {}

    def forced_setting(self) -> ForcedSetting | None:
        """The setting that the runner makes unless its option `defaults` is true. `check` also runs without it."""
        return None

    @property
    def rounds_activations(self) -> bool:
        """Whether these settings let it round the float input of a weight-only layer. No bounds allow for that."""
        return False

    def ablations(self) -> Ablations:
        """The settings to change, one at a time, in search of those that make a failure vanish.

        Each group is finer than the one before, and is tried only if that helped.
        """
        return []

    def default_arithmetic(self) -> str:
        """The name of the arithmetic by which it is judged, unless the key `arithmetic` names another."""
        return "widest"

    def shared_device(self) -> Device | None:
        """The hardware behind the target, if it needs looking after."""
        return None

    def emulator(self) -> Emulator | None:
        """The hardware profile and the planted faults, if the target is difftest's reference NPU."""
        return None


def require_known(what: str, names: Sequence[str], known: Sequence[str]) -> None:
    """Raise ValueError, with a suggestion, for the first of the names that is not known."""
    for name in names:
        if name not in known:
            raise ValueError(unknown(what, name, known))


def located(name: str, workspace: Path) -> str:
    """Resolve a program or a library. A name with a slash is a path from the workspace. The system finds any other."""
    return str(workspace / Path(name).expanduser()) if "/" in name else name


def cache_folder() -> Path:
    """The folder for installed releases and for boards' locks. Stored repro.py files import this from here."""
    return Path(os.environ.get("DIFFTEST_CACHE") or user_cache_path("difftest")).resolve()
