"""A target: a definition with its name, in a workspace."""

import shutil
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from difftest.adapters.base import Definition, located
from difftest.adapters.capabilities import Capabilities, Device
from difftest.graph import Graph
from difftest.results.errors import UsageError


@dataclass(frozen=True)
class Target:
    """Something that runs models, under the name that users give it. `source` is its file, unless it is built in."""

    name: str
    definition: Definition
    workspace: Path
    source: Path | None = None

    @property
    def format(self) -> str:
        return self.definition.format  # type: ignore[attr-defined]  # each subclass has its own choices

    @property
    def capabilities(self) -> Capabilities:
        return self.definition.capabilities

    @cached_property
    def device(self) -> Device | None:
        """The board behind it, if it has one."""
        return self.definition.shared_device()

    @property
    def reads(self) -> tuple[str, ...]:
        """The formats whose files it takes as they are."""
        return (self.format, *self.capabilities.also_reads.get(self.format, ()))

    @property
    def runtime(self) -> str:
        """What its bugs belong to. Built-in targets of one adapter share it. A user's own may be any device."""
        return self.name.partition("@")[0] if self.source else self.definition.adapter

    @property
    def runs_by_default(self) -> bool:
        """Whether a run without `--targets` includes it. A user's own may be hardware, and a release is a download."""
        return not (self.source or self.definition.version)

    @property
    def runner(self) -> Path:
        """The file that the worker loads to run a model."""
        path = self.definition.runner_file()
        assert path
        return path

    @property
    def package(self) -> str:
        """The distribution whose version is the target's."""
        return self.definition.package

    @property
    def worker_python(self) -> str:
        """The Python under which the worker runs."""
        return sys.executable if self.capabilities.compiles_apart else self.python

    @property
    def environment(self) -> dict[str, str]:
        return self.definition.environment(self.workspace)

    @property
    def python(self) -> str:
        """The Python that has the runtime."""
        return located(self.definition.python or sys.executable, self.workspace)

    def at(self, release: str) -> "Target":
        """Return the same target on another release, as in `ort@1.24.4`."""
        if not self.definition.packages:
            raise UsageError(f"{self.name} has no releases to choose from")
        definition = msgspec.structs.replace(self.definition, version=release, python=None)
        return replace(self, name=f"{self.name}@{release}", definition=definition)

    def installed(self) -> "Target":
        """Return the target ready to run. If it asks for a release, the environment for that is built first."""
        release = self.definition.version
        if release is None or self.definition.python:
            return self
        from difftest.adapters.releases import environment

        python = environment(self.package, release, self.definition.packages[1:], self.workspace)
        return replace(self, definition=msgspec.structs.replace(self.definition, python=str(python)))

    @cached_property
    def options(self) -> dict[str, Any]:
        return self.definition.options(self.workspace)

    def options_for(self, graph: Graph) -> dict[str, Any]:
        """All the options that the runner gets for this graph."""
        return self.options | self.definition.options_for(graph)

    def installed_version(self) -> str:
        """Look up the runtime's version without importing it. Call this only if nothing is `missing`."""
        if self.definition.python or not self.package:
            return "unknown"
        return self.definition.version or metadata.version(self.package)

    def missing(self) -> str | None:
        """Say what the user must do before this target can run. None if it is ready."""
        if self.definition.python and not shutil.which(self.python):
            return f"there is no Python at {self.definition.python!r}"
        if missing := self.definition.missing(self.workspace):
            return missing
        if (self.definition.python or self.definition.version) and not self.capabilities.compiles_apart:
            return None  # the packages are in that other environment
        absent = [name for name in self.definition.packages if not any(metadata.distributions(name=name))]
        return f"run `pip install {' '.join(absent)}`" if absent else None
