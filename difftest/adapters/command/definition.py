"""The settings of a target that is a user's own program, here or on a board."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from difftest.adapters.base import Definition, Seconds, located, require_known
from difftest.adapters.capabilities import Capabilities, Device
from difftest.adapters.command.runner import SSH
from difftest.adapters.runtime import Runtime
from difftest.formats import FileFormat
from difftest.graph import Graph

_Words = Annotated[tuple[str, ...], Meta(min_length=1)]
_FOR_THE_RUNNER = ("format", "command", "compile_command", "ssh", "tensors", "persistent")


class Command(Definition, tag="command", kw_only=True, frozen=True):
    """A program that runs a model file. docs/boards.md explains each key."""

    capabilities = Capabilities(runs_here=False, is_vendor_runtime=False)

    format: FileFormat
    command: _Words
    compile_command: _Words | None = None
    reset_command: _Words | None = None
    version_command: _Words | None = None
    log_command: _Words | None = None
    ssh: str | _Words | None = None
    tensors: Literal["npz", "raw"] = "npz"
    persistent: bool = False
    max_jobs: Annotated[int, Meta(ge=1, le=1024)] | None = None
    canary: bool | str = True
    timeout: Seconds = 60.0
    recovery: Seconds = 30.0

    def check(self) -> None:
        allowed = ["{model}", "{inputs}", "{outputs}"]
        if self.compile_command:
            allowed.append("{compiled}")
        found = _placeholders(self.command, allowed)
        if self.persistent and (found or self.ssh):
            raise ValueError(
                "a persistent command reads its files' paths as lines, and takes no placeholders and no ssh"
            )
        if not self.persistent and "{outputs}" not in found:
            raise ValueError("the command needs {outputs} among its arguments, and may use {model} and {inputs}")
        if self.compile_command and "{compiled}" not in _placeholders(self.compile_command, ["{model}", "{compiled}"]):
            raise ValueError("compile_command needs {compiled} among its arguments, and may use {model}")

    def missing(self, workspace: Path) -> str | None:
        commands = ("ssh",) if self.ssh else self.command, self.compile_command, self.reset_command
        for program, *_ in filter(None, (*commands, self.version_command, self.log_command)):
            if not shutil.which(located(program, workspace), path=self.env.get("PATH")):
                return f"the program {program!r} is not found, or is not executable"
        return None

    def options(self, workspace: Path) -> dict[str, Any]:
        own = {key: value for key, value in Definition.options(self, workspace).items() if key in _FOR_THE_RUNNER}
        return own | {"folder": str(workspace), "ssh": self._ssh_words}

    @property
    def _ssh_words(self) -> Sequence[str] | None:
        return [self.ssh] if isinstance(self.ssh, str) else self.ssh

    def shared_device(self) -> Device:
        return Device(
            max_jobs=self.max_jobs,
            canary=self.canary,
            recovery=self.recovery,
            reset_command=self.reset_command,
            version_command=self.version_command,
            log_command=self.log_command,
            shell=[*SSH, *self._ssh_words] if self._ssh_words else None,
        )

    def options_for(self, graph: Graph) -> dict[str, Any]:
        return {"layouts": layouts_of(graph)} if self.tensors == "raw" else {}


def layouts_of(graph: Graph) -> list[tuple[str, str, tuple[int, ...]]]:
    """The name, type and shape of each output, which raw files do not state."""
    return [(name, graph.tensors[name].storage, graph.tensors[name].shape) for name in graph.outputs]


def _placeholders(command: tuple[str, ...], allowed: list[str]) -> list[str]:
    """Return the placeholders in a command's arguments. Raises ValueError for a whole word that is not allowed."""
    found = re.findall(r"(?<!\$)\{[a-z]+\}", " ".join(command[1:]))
    require_known("placeholder", [word for word in command if word in found], allowed)
    return found


RUNTIME = Runtime(adapters=(Command,), order=0)
