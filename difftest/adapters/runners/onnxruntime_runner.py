"""Runs an ONNX model on ONNX Runtime's CPU provider."""

from __future__ import annotations

import json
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
    settings.enable_profiling = options.get("watch", False)
    session = onnxruntime.InferenceSession(
        model,
        settings,
        providers=["CPUExecutionProvider"],
        enable_fallback=0,
        disabled_optimizers=options.get("disabled"),
    )

    def run(inputs: dict[str, Any]) -> list[Any]:
        return session.run(outputs, inputs)

    def kernels() -> list[str]:
        """The operators that are left after fusion, each with the type of its first input."""
        with open(session.end_profiling()) as file:
            os.unlink(file.name)
            nodes = [event["args"] for event in json.load(file) if event["cat"] == "Node"]
        return [f"{node['op_name']} {next(iter(node['input_type_shape'][0]))}" for node in nodes]

    vars(run).update(kernels=kernels)
    return run
