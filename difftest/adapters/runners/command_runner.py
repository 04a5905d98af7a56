"""Runs a model through the user's own program, once per set of inputs."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np

STATUSES = {10: "unsupported", 11: "compile-error", 12: "down"}


class CommandError(Exception):
    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.stage = "compile" if status == "compile-error" else "run"


def _call(command: list[str], folder: str) -> None:
    with tempfile.TemporaryFile() as log:
        try:
            code = subprocess.call(command, cwd=folder, stdout=log, stderr=log)
        except OSError as error:
            raise CommandError("down", f"cannot run {command[0]}: {error.strerror}") from None
        log.seek(max(0, log.tell() - 4096))
        printed = log.read().decode(errors="replace").strip()
    print(printed, file=sys.stderr)
    if code < 0:
        raise CommandError("crash", f"killed by {signal.Signals(-code).name}")
    if code:
        raise CommandError(STATUSES.get(code, "run-error"), f"exit status {code}: " + printed.rpartition("\n")[2])


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    def run(inputs: dict[str, Any]) -> list[Any]:
        with tempfile.TemporaryDirectory() as scratch:
            files = {"model": "model." + options["format"], "inputs": "inputs.npz", "outputs": "outputs.npz"}
            paths = {role: os.path.join(scratch, name) for role, name in files.items()}
            with open(paths["model"], "wb") as file:
                file.write(model)
            np.savez(paths["inputs"], **inputs)
            words = [re.sub(r"\{(model|inputs|outputs)\}", lambda m: paths[m[1]], word) for word in options["command"]]
            _call(words, options["folder"])
            try:
                with np.load(paths["outputs"]) as results:
                    return [results[name] for name in outputs]
            except Exception as error:
                print(error, file=sys.stderr)
                raise CommandError("run-error", "exit status 0, but {outputs} is no .npz with every output") from None

    return run
