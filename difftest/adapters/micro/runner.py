"""Runs a .tflite model on TensorFlow Lite Micro."""

from __future__ import annotations

import os
from importlib import util
from typing import Any

# The compiled module is loaded by itself, since the wrappers of older releases import TensorFlow.
_PACKAGE: Any = util.find_spec("tflite_micro")
_SPEC: Any = util.spec_from_file_location(
    "_runtime", os.path.join(_PACKAGE.submodule_search_locations[0], "python/tflite_micro/_runtime.so")
)
_runtime = util.module_from_spec(_SPEC)
_SPEC.loader.exec_module(_runtime)

ARENA_BYTES = 1 << 28  # only the pages in use take memory


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    # Later releases take more arguments: the arena, resource variables, how to allocate, memory for decompression.
    arguments = [model, [], ARENA_BYTES, 0, _runtime.PythonInterpreterConfig.kAllocationRecording, 0]
    interpreter = _runtime.InterpreterWrapper(*arguments[: _runtime.InterpreterWrapper.__init__.__doc__.count(" arg")])

    def run(inputs: dict[str, Any]) -> list[Any]:
        for position, values in enumerate(inputs.values()):
            interpreter.SetInputTensor(values, position)
        if interpreter.Invoke():
            raise RuntimeError("Invoke failed")
        return [interpreter.GetOutputTensor(position).copy() for position in range(len(outputs))]

    return run
