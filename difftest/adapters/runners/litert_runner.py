"""Runs a .tflite model on the LiteRT interpreter."""

from __future__ import annotations

from importlib import metadata
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType

RESOLVERS = {"reference": "BUILTIN_REF", "builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "xnnpack": "BUILTIN"}


def version() -> str:
    return metadata.version("ai-edge-litert")


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    resolver = OpResolverType[RESOLVERS[options["kernels"]]]
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver, num_threads=1)
    interpreter.allocate_tensors()
    details = interpreter.get_input_details() + interpreter.get_output_details()
    index = {detail["name"]: detail["index"] for detail in details}

    def run(inputs: dict[str, Any]) -> list[Any]:
        for name, values in inputs.items():
            interpreter.set_tensor(index[name], values)
        interpreter.invoke()
        return [interpreter.get_tensor(index[name]) for name in outputs]

    return run
