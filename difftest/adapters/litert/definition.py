"""The settings of a target that runs on LiteRT."""

import os
from pathlib import Path
from typing import Any, Literal

from msgspec import field

from difftest.adapters.base import Ablations, Definition, located
from difftest.adapters.error_rules import ErrorRules
from difftest.adapters.litert import errors
from difftest.adapters.litert.arithmetic import ARITHMETICS
from difftest.adapters.runtime import Runtime


class LiteRT(Definition, tag="litert", kw_only=True, frozen=True):
    """LiteRT's interpreter, with one of its three sets of `kernels`, and perhaps a device's `delegate`."""

    packages = ("ai-edge-litert",)
    declines = errors.DECLINES

    format: Literal["tflite"] = "tflite"
    kernels: Literal["reference", "builtin", "xnnpack"] = "xnnpack"
    delegate: str | None = None
    delegate_options: dict[str, str | int] = field(default_factory=dict)

    @property
    def error_rules(self) -> ErrorRules:
        return errors.DELEGATE_RULES if self.delegate else errors.RULES

    def options(self, workspace: Path) -> dict[str, Any]:
        return Definition.options(self, workspace) | {"delegate": self.delegate and located(self.delegate, workspace)}

    def missing(self, workspace: Path) -> str | None:
        absent = self.delegate and "/" in self.delegate and not os.path.isfile(located(self.delegate, workspace))
        return f"there is no delegate at {self.delegate!r}" if absent else None

    def script_template(self) -> Path | None:
        return None if self.delegate else Definition.script_template(self)

    def ablations(self) -> Ablations:
        if self.delegate:
            return [{"without the delegate": {"delegate": None, "kernels": "builtin"}}]
        plainer = {"reference": [], "builtin": ["reference"], "xnnpack": ["builtin", "reference"]}[self.kernels]
        return [{f"with the {kernels} kernels": {"kernels": kernels} for kernels in plainer}]

    def default_arithmetic(self) -> str:
        own = {"reference": "litert", "builtin": "litert-optimized", "xnnpack": "xnnpack"}
        return "widest" if self.delegate else own[self.kernels]


class TfliteRuntime(LiteRT, tag="tflite-runtime", kw_only=True, frozen=True):
    """LiteRT's predecessor. It needs NumPy 1, so it gets an environment of its own."""

    packages = ("tflite-runtime",)

    version: str | None = "2.14.0"

    def environment(self, workspace: Path) -> dict[str, str]:
        return {"LITERT_MODULE": "tflite_runtime", **self.env}


RUNTIME = Runtime(
    adapters=(LiteRT, TfliteRuntime),
    targets={
        "litert-ref": LiteRT(kernels="reference"),
        "litert-builtin": LiteRT(kernels="builtin"),
        "litert-xnnpack": LiteRT(kernels="xnnpack"),
        "tflite-runtime": TfliteRuntime(),
    },
    arithmetics=ARITHMETICS,
    order=30,
)
