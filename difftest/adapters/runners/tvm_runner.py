"""Compiles an ONNX or .tflite model with TVM's Relax front ends and LLVM, and runs it."""

from __future__ import annotations

from typing import Any

import tvm
from tvm import relax


def _imported(model: bytes, format: str) -> Any:
    if format == "onnx":
        import onnx
        from tvm.relax.frontend.onnx import from_onnx

        return from_onnx(onnx.load_from_string(model))
    import tflite
    from tvm.relax.frontend.tflite import from_tflite

    return from_tflite(tflite.Model.GetRootAsModel(model, 0))


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    machine = relax.VirtualMachine(tvm.compile(_imported(model, options["format"]), target="llvm"), tvm.cpu())

    def run(inputs: dict[str, Any]) -> list[Any]:
        results = machine["main"](*map(tvm.runtime.tensor, inputs.values()))
        return [result.numpy() for result in ([results] if hasattr(results, "numpy") else results)]

    return run
