"""The settings of a target that runs on TVM."""

from typing import Literal

from difftest.adapters.base import Definition, Seconds
from difftest.adapters.capabilities import Capabilities
from difftest.adapters.error_rules import ErrorRules
from difftest.adapters.runtime import Runtime
from difftest.adapters.tvm import errors


class TVM(Definition, tag="tvm", kw_only=True, frozen=True):
    """TVM's Relax front ends, with LLVM as the back end. Without `codegen`, that is drawn with each case."""

    packages = ("apache-tvm", "tflite", "onnx")
    declines = errors.DECLINES
    capabilities = Capabilities(candidates_per_case=8)

    format: Literal["onnx", "tflite"] = "onnx"
    codegen: Literal["default", "quick"] | None = None
    timeout: Seconds = 60.0

    @property
    def error_rules(self) -> ErrorRules:
        return errors.RULES

    def variants(self) -> dict[str, tuple[object, ...]]:
        """Draw the quick code generator three times as often as the default one, so that each gets half of the time."""
        return {} if self.codegen else {"codegen": ("default", "quick", "quick", "quick")}

    def default_arithmetic(self) -> str:
        return "float32"


RUNTIME = Runtime(adapters=(TVM,), targets={"tvm": TVM(), "tvm-tflite": TVM(format="tflite")}, order=50)
