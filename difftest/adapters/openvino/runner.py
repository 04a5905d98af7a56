"""Runs an ONNX, .tflite or IR model on OpenVINO's CPU plugin."""

from __future__ import annotations

import os
import tempfile
from typing import Any

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["CI"] = "true"  # the only switch for telemetry that older releases know

import openvino

CORE = openvino.Core()
# Without the accuracy hint the plugin computes in bf16 where the CPU can, and requantizes inputs on the fly.
ACCURACY = {"EXECUTION_MODE_HINT": "ACCURACY"}
ONE_THREAD = {"INFERENCE_NUM_THREADS": "1", "ENABLE_CPU_PINNING": "NO"}


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    config = {**ONE_THREAD, **({} if options.get("defaults") else ACCURACY), **options["config"]}
    if model.startswith(b"<"):  # an IR: its XML, a zero byte and its weights
        xml, _, weights = model.partition(b"\0")
        compiled = CORE.compile_model(CORE.read_model(xml, weights), "CPU", config)
    else:
        with tempfile.NamedTemporaryFile(suffix="." + options["format"]) as file:
            file.write(model)
            file.flush()
            compiled = CORE.compile_model(CORE.read_model(file.name), "CPU", config)
    request = compiled.create_infer_request()

    def run(inputs: dict[str, Any]) -> list[Any]:
        request.infer(list(inputs.values()))
        return [tensor.data.copy() for tensor in request.output_tensors]  # by position: equal outputs share one name

    def kernels() -> list[str]:
        """The kernels that were chosen. An integer kernel's name ends in _i8 or _I8."""
        found = []
        for op in compiled.get_runtime_model().get_ops():
            info = op.get_rt_info()
            kind, kernel, names = (
                info[key].astype(str) for key in ("layerType", "primitiveType", "originalLayersNames")
            )
            if not kernel.startswith("unknown"):
                found.append(f"{kind} {kernel} fused" if "," in names else f"{kind} {kernel}")
        return found

    vars(run).update(kernels=kernels)
    return run
