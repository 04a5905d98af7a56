"""The settings of ONNX's reference evaluator."""

from typing import Literal

from difftest.adapters.base import Definition
from difftest.adapters.runtime import Runtime


class OnnxEvaluator(Definition, tag="onnx_evaluator", kw_only=True, frozen=True):
    """ONNX's evaluator. It is slow, and wrong on some valid models, so it serves only for comparisons."""

    packages = ("onnx",)

    format: Literal["onnx"] = "onnx"


RUNTIME = Runtime()  # no file can define such a target
