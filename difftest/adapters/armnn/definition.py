"""The settings of a target that runs on Arm NN, and how to read its errors."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, Literal

from difftest.adapters.base import Definition, located
from difftest.graph import Graph


def _has_rank_0(graph: Graph) -> bool:
    return any(not tensor.shape for tensor in graph.tensors.values())


class ArmNN(Definition, tag="armnn", kw_only=True, frozen=True):
    """Debian builds it for the system's Python. It has one `backend`, so what that lacks is refused."""

    declines = (
        r"error: Operator not supported\.",
        r"error: Unsupported data type",
        r"is not supported on any preferred backend",  # after the back end's reason
        r"Input tensors with rank greater than 4 are not supported",
        r"parser only supports 1 subgraph",
        r"doesn't supp+ort fused activation",  # its parser spells it with three p's
        r"Unexpected datatype when creating const tensor: QSymm16",  # its parser reads no 16-bit constant
        r"Operator code . is out of range",  # an operator that is newer than its schema
        r"inputs.size\(\) = 4 is not valid, not in \{3\}\. +at function ParseTransposeConv",  # and so is its bias
        r"Input tensor must have 2 or 4 dimensions",  # a stated limit of its fully connected layer
    )
    declines_if: ClassVar[dict[str, Callable[[Graph], bool]]] = {
        r"numDimensions must be greater than 0": _has_rank_0,
        r"Unspecified dimension while using": _has_rank_0,
    }
    errors_name_their_cause = True

    format: Literal["tflite"] = "tflite"
    backend: str = "CpuRef"
    python: str | None = "/usr/bin/python3"

    def missing(self, workspace: Path) -> str | None:
        probe = "import importlib.util as u, sys; sys.exit(not (u.find_spec('pyarmnn') and u.find_spec('numpy')))"
        command = [located(self.python or "python3", workspace), "-c", probe]
        if subprocess.run(command, env={**os.environ, **self.env}, capture_output=True).returncode:
            return "run `apt install python3-pyarmnn python3-numpy libarmnn-cpuref-backend22 libarmnntfliteparser22`"
        return None

    def default_arithmetic(self) -> str:
        return "float32" if self.backend == "CpuRef" else "widest"
