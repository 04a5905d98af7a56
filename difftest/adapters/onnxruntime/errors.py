"""How to read the errors of ONNX Runtime."""

from difftest.adapters.error_rules import ErrorRules

DECLINES = (
    r"\[ONNXRuntimeError\] : 9 : NOT_IMPLEMENTED",
    r"Dilation not supported for AutoPadType",  # a stated limit of every Conv kernel, raised when it runs
    r"Non per-tensor quantization is not supported",  # and this one of ConvInteger
    r"Unsupported model IR version",  # a file that is newer than the release
    r"Current official support for domain",  # and an opset
    r"is not a registered function/op",  # a custom operator, or one that is newer than the release
)

RULES = ErrorRules(text_names_the_cause=True)
