"""Vela, in this process or, for another release, in a worker of that release's environment."""

import re
import subprocess
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from difftest.workers import worker
from difftest.workers.client import ending

_RUNNER = Path(__file__).with_name("compiler_runner.py")
_OPTIONS = {"accelerator": "--accelerator-config", "optimise": "--optimise", "arena_cache_size": "--arena-cache-size"}
_REASON = re.compile(r"^Reason: (.*)$|^ - (.*)$", re.MULTILINE)


class Vela:
    def __init__(self, python: str | None) -> None:
        from difftest.adapters.vela import compiler_runner  # noqa: F401

        self._worker = None
        self.version = metadata.version("ethos-u-vela")
        if python:
            command = [python, worker.__file__, str(_RUNNER), "ethos-u-vela"]
            self._worker = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            self.version = worker.unpack(self._read)[0]["version"]

    def _read(self, length: int) -> bytes:
        assert self._worker and self._worker.stdout
        data = b""
        while len(data) < length:
            if not (chunk := self._worker.stdout.read(length - len(data))):
                raise EOFError("Vela's worker has ended")
            data += chunk
        return data

    def compile(self, model: bytes, options: Mapping[str, Any]) -> tuple[bytes, list[str]]:
        """The compiled file, and Vela's reasons for what it left to the CPU."""
        from difftest.adapters.vela import compiler_runner

        words = [word for key, option in _OPTIONS.items() if options[key] for word in (option, str(options[key]))]
        own = {"arguments": words}
        compiled, printed = self._ask(model, own) if self._worker else compiler_runner.load(model, own, [])({})
        found = _REASON.findall(printed.tobytes().decode(errors="replace"))
        reasons = (re.sub(r" \(\S+\)$", "", "".join(groups).strip().rstrip(".")) + "." for groups in found)
        return compiled.tobytes(), list(dict.fromkeys(reasons))

    def _ask(self, model: bytes, options: dict[str, Any]) -> list[Any]:
        from difftest.adapters.vela import compiler_runner

        assert self._worker and self._worker.stdin
        request = {"options": options, "inputs": ["none"], "outputs": []}
        self._worker.stdin.write(worker.pack(request, [np.frombuffer(model, np.uint8), np.zeros(1)]))
        reply, results = worker.unpack(self._read)
        if reply["status"] == "died":
            raise compiler_runner.failure(ending(reply["code"]), "crash")
        if reply["status"] != "ran":
            raise compiler_runner.failure(reply["message"].removeprefix("VelaError: "), reply["status"])
        return results
