"""Runs an ONNX model on the evaluator that comes with the package onnx."""

from __future__ import annotations

from typing import Any

import onnx
from onnx import version_converter
from onnx.reference import ReferenceEvaluator

OLDEST_OPSET = 19
"""The evaluator has no DequantizeLinear of an earlier opset, so older models are converted to this one."""


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    proto = onnx.load_from_string(model)
    if any(opset.domain in ("", "ai.onnx") and opset.version < OLDEST_OPSET for opset in proto.opset_import):
        proto = version_converter.convert_version(proto, OLDEST_OPSET)
    evaluator = ReferenceEvaluator(proto)
    return lambda inputs: evaluator.run(outputs, inputs)
