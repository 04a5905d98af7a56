"""Runs an ONNX model on ONNX Runtime's CPU provider."""

from __future__ import annotations

import os
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = settings.inter_op_num_threads = 1
    settings.log_severity_level = 3
    if not options["optimize"]:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # By default a MatMul on dequantized weights also rounds its float input to 8 bits, on the fly.
    for key, value in {"session.qdq_matmulnbits_accuracy_level": "1", **options["session"]}.items():
        settings.add_session_config_entry(key, value)
    session = onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"], enable_fallback=0)
    return lambda inputs: session.run(outputs, inputs)
