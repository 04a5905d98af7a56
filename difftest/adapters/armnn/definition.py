"""The settings of a target that runs on Arm NN."""

import os
import subprocess
from pathlib import Path
from typing import Literal

from difftest.adapters.armnn import errors
from difftest.adapters.base import Definition, located
from difftest.adapters.error_rules import ErrorRules
from difftest.adapters.runtime import Runtime


class ArmNN(Definition, tag="armnn", kw_only=True, frozen=True):
    """Arm NN, as Debian builds it for the system's Python. It gets one `backend`, and refuses what that lacks."""

    declines = errors.DECLINES

    format: Literal["tflite"] = "tflite"
    backend: str = "CpuRef"
    python: str | None = "/usr/bin/python3"

    @property
    def error_rules(self) -> ErrorRules:
        return errors.RULES

    def missing(self, workspace: Path) -> str | None:
        probe = "import importlib.util as u, sys; sys.exit(not (u.find_spec('pyarmnn') and u.find_spec('numpy')))"
        command = [located(self.python or "python3", workspace), "-c", probe]
        if subprocess.run(command, env={**os.environ, **self.env}, capture_output=True).returncode:
            return "run `apt install python3-pyarmnn python3-numpy libarmnn-cpuref-backend22 libarmnntfliteparser22`"
        return None

    def default_arithmetic(self) -> str:
        return "float32" if self.backend == "CpuRef" else "widest"


RUNTIME = Runtime(adapters=(ArmNN,), targets={"armnn": ArmNN()}, order=80)
