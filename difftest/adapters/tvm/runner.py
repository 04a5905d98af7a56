"""Compiles an ONNX or .tflite model with TVM's Relax front ends and LLVM, and runs it."""

from __future__ import annotations

from contextlib import suppress
from importlib import import_module
from typing import Any

import tvm
from tvm import relax

for _front_end in ("onnx", "tflite"):
    with suppress(ImportError):  # ahead of time, or each restarted worker would import it again
        import_module(f"tvm.relax.frontend.{_front_end}")


def _imported(model: bytes, format: str) -> Any:
    if format == "onnx":
        import onnx
        from tvm.relax.frontend.onnx import from_onnx

        return from_onnx(onnx.load_from_string(model))
    import tflite
    from tvm.relax.frontend.tflite import from_tflite

    return from_tflite(tflite.Model.GetRootAsModel(model, 0))


def _compiled(module: Any, codegen: str) -> Any:
    """Compile for the CPU. `quick` takes a quarter of the time: LLVM does not optimize, and kernels check nothing."""
    if codegen != "quick":
        return tvm.compile(module, target="llvm")
    known = tvm.transform.PassContext.list_configs()
    with tvm.transform.PassContext(config={key: True for key in known if str(key).endswith(".disable_assert")}):
        return tvm.compile(module, target=tvm.target.Target({"kind": "llvm", "opt-level": 0}))


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    machine = relax.VirtualMachine(_compiled(_imported(model, options["format"]), options["codegen"]), tvm.cpu())

    def run(inputs: dict[str, Any]) -> list[Any]:
        results = machine["main"](*map(tvm.runtime.tensor, inputs.values()))
        return [result.numpy() for result in ([results] if hasattr(results, "numpy") else results)]

    return run
