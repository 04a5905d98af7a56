"""The settings of a target that runs on LiteRT, and how to read its errors."""

import os
from pathlib import Path
from typing import Any, Literal

from msgspec import field

from difftest.adapters.base import Definition, Remedies, located

TFLITE_DECLINES = (
    r"(?i)not (currently |yet )?supported",
    r"(?i)unsupported (by op|(data )?type|op)",
    r"(?i)only (currently )?supports",
    r"(?i)only [\w ,/]+? supported",  # a kernel's own statement of what it takes
    r"type == kTfLite\w+[^.]*? was not true",  # the list of a kernel's types
    r"->type != (kTfLite|input->type \(INT4)",  # the type that it wants in an operand
    r"Didn't find op for builtin opcode",
)


class LiteRT(Definition, tag="litert", kw_only=True, frozen=True):
    packages = ("ai-edge-litert",)
    declines = (*TFLITE_DECLINES, r"Encountered unresolved custom op")
    # A delegate declines a node by leaving it to the CPU, so its failure on one that it took is no refusal. Its name
    # has small letters, as otherwise only a missing custom or TensorFlow operator's has.
    never_declines = (r"(?s)^(?!.*unresolved custom op).*Node number \d+ \((?!Flex)[^)]*[a-z][^)]*\) failed to",)
    declines_in_log = False  # only a delegate prints, and also about nodes that it merely leaves to the CPU
    shared_checks = ("no_integer_overflow_from_quantization", "output_multiplier_exponent <= ")

    format: Literal["tflite"] = "tflite"
    kernels: Literal["reference", "builtin", "xnnpack"] = "xnnpack"
    delegate: str | None = None
    delegate_options: dict[str, str | int] = field(default_factory=dict)

    @property
    def complains_in_log(self) -> bool:  # type: ignore[override]
        return bool(self.delegate)

    def options(self, workspace: Path) -> dict[str, Any]:
        return Definition.options(self, workspace) | {"delegate": self.delegate and located(self.delegate, workspace)}

    def missing(self, workspace: Path) -> str | None:
        absent = self.delegate and "/" in self.delegate and not os.path.isfile(located(self.delegate, workspace))
        return f"there is no delegate at {self.delegate!r}" if absent else None

    def remedies(self) -> Remedies:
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
    runner = "litert"

    version: str | None = "2.14.0"

    def environment(self, workspace: Path) -> dict[str, str]:
        return {"LITERT_MODULE": "tflite_runtime", **self.env}
