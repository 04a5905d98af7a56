"""The settings of ONNX's reference evaluator."""

from typing import Literal

from difftest.adapters.base import Definition


class OnnxEvaluator(Definition, tag="onnx_evaluator", kw_only=True, frozen=True):
    """It is slow, and wrong on some valid models, so it is no target of its own."""

    packages = ("onnx",)

    format: Literal["onnx"] = "onnx"
