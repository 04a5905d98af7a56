"""Runs a .tflite model on the interpreter of LiteRT, or of tflite-runtime before it."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

api = import_module(os.environ.get("LITERT_MODULE", "ai_edge_litert") + ".interpreter")

RESOLVERS = {"reference": "BUILTIN_REF", "builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "xnnpack": "BUILTIN"}


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    resolver = api.OpResolverType[RESOLVERS[options["kernels"]]]
    interpreter = api.Interpreter(model_content=model, experimental_op_resolver_type=resolver, num_threads=1)
    interpreter.allocate_tensors()
    sources, results = (
        [d["index"] for d in ds] for ds in (interpreter.get_input_details(), interpreter.get_output_details())
    )

    def run(inputs: dict[str, Any]) -> list[Any]:
        for index, values in zip(sources, inputs.values()):
            interpreter.set_tensor(index, values)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    def kernels() -> list[str]:
        """A delegate stands for the nodes between its inputs and its outputs, which stay listed before it."""
        nodes, taken = interpreter._get_ops_details(), set()
        own = [node for node in nodes if node["op_name"] != "DELEGATE"]
        for delegate in nodes[len(own) :]:
            wanted = set(delegate["outputs"])
            for node in reversed(own):
                if not wanted.isdisjoint(node["outputs"]):
                    taken.add(node["index"])
                    wanted.update(set(node["inputs"]) - set(delegate["inputs"]))
        types = {tensor["index"]: tensor["dtype"].__name__ for tensor in interpreter.get_tensor_details()}
        return [f"{n['op_name']} {types[n['outputs'][0]]}" + " delegated" * (n["index"] in taken) for n in own]

    vars(run).update(kernels=kernels)
    return run
