"""The settings of a target that runs on TVM, and how to read its errors."""

from typing import Literal

from difftest.adapters.base import Definition, Seconds


class TVM(Definition, tag="tvm", kw_only=True, frozen=True):
    packages = ("apache-tvm", "tflite", "onnx")
    declines = (
        r"^Op(NotImplemented|AttributeUnImplemented)",  # its classes for a missing operator, and a missing option
        r"^NotImplementedError",
        r"is not supported yet",  # a stated limit, as on blocked scales
        r"Unsupported \w+ datatype[\w :]*'u?int4",  # and on 4-bit tensors
    )
    choices = 8
    errors_name_their_cause = True

    format: Literal["onnx", "tflite"] = "onnx"
    codegen: Literal["default", "quick"] | None = None
    timeout: Seconds = 60.0

    def variants(self) -> dict[str, tuple[object, ...]]:
        """Each then gets about half of the time."""
        return {} if self.codegen else {"codegen": ("default", "quick", "quick", "quick")}

    def default_arithmetic(self) -> str:
        return "float32"
