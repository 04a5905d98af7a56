"""Runs an ONNX model on ONNX Runtime: on the CPU, or on another execution provider."""

from __future__ import annotations

import json
import os
from importlib import metadata
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

# A build with another provider is a package of another name.
VERSION = None if any(metadata.distributions(name="onnxruntime")) else onnxruntime.__version__
CPU = "CPUExecutionProvider"


class Down(Exception):
    status = "down"


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = settings.inter_op_num_threads = 1
    settings.log_severity_level = 3
    if not options["optimize"]:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # By default a MatMul on dequantized weights also rounds its float input to 8 bits, on the fly.
    forced = {} if options.get("defaults") else {"session.qdq_matmulnbits_accuracy_level": "1"}
    for key, value in {**forced, **options["session"]}.items():
        settings.add_session_config_entry(key, value)
    provider = options["provider"]
    if provider and provider not in onnxruntime.get_available_providers():
        raise Down(f"this ONNX Runtime has no {provider}, only {', '.join(onnxruntime.get_available_providers())}")
    settings.enable_profiling = bool(provider or options.get("watch"))
    session = onnxruntime.InferenceSession(
        model,
        settings,
        providers=[(provider, options["provider_options"]), CPU] if provider else [CPU],
        enable_fallback=0,
        disabled_optimizers=options.get("disabled"),
    )

    if provider and provider not in session.get_providers():
        raise Down(f"{provider} did not start")

    def run(inputs: dict[str, Any]) -> list[Any]:
        return session.run(outputs, inputs)

    profiled: list[Any] = []

    def nodes() -> list[Any]:
        """The nodes that ran, as the profile lists them. Fusion has changed them from the model's."""
        if path := session.end_profiling():
            with open(path) as file:
                os.unlink(path)
                profiled.extend(event["args"] for event in json.load(file) if event["cat"] == "Node")
        return [node for node in profiled if "provider" in node]

    vars(run).update(kernels=lambda: [f"{n['op_name']} {next(iter(n['input_type_shape'][0]))}" for n in nodes()])
    if provider:  # where nothing is left to run, the device has done nothing either
        vars(run).update(placement=lambda: [(n["op_name"], n["provider"] != CPU) for n in nodes()] or [("all", False)])
    return run
