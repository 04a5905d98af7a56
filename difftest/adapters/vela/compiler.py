"""Runs Vela: in this process, or for another release in a worker of that release's environment."""

import math
import re
from collections.abc import Mapping
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from difftest.graph import Array
from difftest.results.status import Kind, Status
from difftest.workers.client import Lost, WorkerClient, call_request, ending

_PACKAGE = "ethos-u-vela"
_OPTIONS = {"accelerator": "--accelerator-config", "optimise": "--optimise", "arena_cache_size": "--arena-cache-size"}
_REASON = re.compile(r"^Reason: (.*)$|^ - (.*)$", re.MULTILINE)


class Vela:
    """The installed Vela, or the one that another `python` has."""

    def __init__(self, python: str | None) -> None:
        self._runner = import_module(f"{__package__}.compiler_runner")  # not at the top, since Vela is optional
        self._worker = None
        self.version = metadata.version(_PACKAGE)
        if python:
            self._worker = WorkerClient(python, Path(str(self._runner.__file__)), _PACKAGE, environment=None)
            try:
                self.version = self._worker.version()
            except Lost as error:
                raise RuntimeError(f"Vela's worker has ended: {error}") from None

    def compile(self, model: bytes, options: Mapping[str, Any]) -> tuple[bytes, list[str]]:
        """Return the compiled file, and Vela's reasons for what it left to the CPU."""
        arguments = [word for key, option in _OPTIONS.items() if options[key] for word in (option, str(options[key]))]
        call = self._compile_in_worker if self._worker else self._runner.compile_model
        printed, (compiled,) = call(model, {"arguments": arguments})
        found = _REASON.findall(printed)
        reasons = (re.sub(r" \(\S+\)$", "", "".join(groups).strip().rstrip(".")) + "." for groups in found)
        return compiled.tobytes(), list(dict.fromkeys(reasons))

    def _compile_in_worker(self, model: bytes, options: Mapping[str, Any]) -> tuple[str, list[Array]]:
        """This process is a worker itself. Its own supervisor enforces the limits, and reads its log."""
        assert self._worker
        reply, arrays = self._worker.ask(call_request("compile_model", model, options), seconds=math.inf)
        if reply["status"] == "died":
            raise self._runner.failure(ending(reply["code"]), Kind.CRASH)
        if reply["status"] != Status.RAN:
            raise self._runner.failure(reply["message"].removeprefix("VelaError: "), reply["status"])
        return reply["value"], arrays
