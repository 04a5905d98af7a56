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
from difftest.adapters.command.definition import Command
from difftest.adapters.npu.definition import NPU
from difftest.adapters.openvino.definition import OpenVINO
from difftest.adapters.vela.definition import EthosU
from difftest.graph import Graph
from difftest.results.errors import UsageError


@dataclass(frozen=True)
class Target:
    """`source` is the file that defines it, unless it is built in."""

    name: str
    definition: Definition
    workspace: Path
    source: Path | None = None

    @property
    def format(self) -> str:
        return self.definition.format  # type: ignore[attr-defined]  # each subclass has its own choices

    @property
    def is_board(self) -> bool:
        return isinstance(self.definition, Command)

    @property
    def is_vendors(self) -> bool:
        """As against the emulator, or a user's program."""
        return not isinstance(self.definition, NPU | Command)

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
        name = self.definition.runner or self.definition.adapter
        return Path(name) if name.endswith(".py") else Path(__file__).with_name(name) / "runner.py"

    @property
    def package(self) -> str:
        """The distribution whose version is the target's."""
        return "quant-difftest" if isinstance(self.definition, NPU) else next(iter(self.definition.packages), "")

    @property
    def worker_python(self) -> str:
        return sys.executable if isinstance(self.definition, EthosU) else self.python

    @property
    def environment(self) -> dict[str, str]:
        return self.definition.environment(self.workspace)

    @property
    def python(self) -> str:
        """The one that has the runtime."""
        return located(self.definition.python or sys.executable, self.workspace)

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
        return self.definition.options(self.workspace)

    def options_for(self, graph: Graph) -> dict[str, Any]:
        return self.options | self.definition.options_for(graph)

    def installed_version(self) -> str:
        """Without importing the runtime. Only for a target that is not `missing`."""
        if self.definition.python or not self.package:
            return "unknown"
        return self.definition.version or metadata.version(self.package)

    def missing(self) -> str | None:
        """What the user must do before this target can run."""
        if self.definition.python and not shutil.which(self.python):
            return f"there is no Python at {self.definition.python!r}"
        if missing := self.definition.missing(self.workspace):
            return missing
        if (self.definition.python or self.definition.version) and not isinstance(self.definition, EthosU):
            return None  # that emulator reads any release's streams with the installed one's tables
        absent = [name for name in self.definition.packages if not any(metadata.distributions(name=name))]
        return f"run `pip install {' '.join(absent)}`" if absent else None
