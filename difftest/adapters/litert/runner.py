"""Runs a .tflite model on the interpreter of LiteRT, or of tflite-runtime before it."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

api = import_module(os.environ.get("LITERT_MODULE", "ai_edge_litert") + ".interpreter")

RESOLVERS = {"reference": "BUILTIN_REF", "builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "xnnpack": "BUILTIN"}
DELEGATES: list[Any] = []


class Down(Exception):
    status = "down"


class Unsupported(Exception):
    status = "unsupported"


def _delegates(options: dict[str, Any]) -> list[Any]:
    """Return the target's delegate, if it has one. It is loaded once, since a driver may take seconds to start."""
    if options["delegate"] and not DELEGATES:
        try:
            DELEGATES.append(api.load_delegate(options["delegate"], options["delegate_options"]))
        except (OSError, ValueError, AttributeError) as error:
            raise Down(f"cannot load the delegate: {error}") from None
    return DELEGATES if options["delegate"] else []


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    delegates = _delegates(options)
    # Beside XNNPACK, what the delegate has taken could not be told.
    own = "builtin" if delegates and options["kernels"] == "xnnpack" else options["kernels"]
    try:
        interpreter = api.Interpreter(
            model_content=model,
            experimental_op_resolver_type=api.OpResolverType[RESOLVERS[own]],
            experimental_delegates=delegates,
            num_threads=1,
        )
    except RuntimeError as error:
        # Any other failure to apply a delegate has a message. This reason is only printed, and once in a process.
        if delegates and not str(error):
            raise Unsupported("the delegate takes only static shapes, and the model has a dynamic tensor") from None
        raise
    interpreter.allocate_tensors()
    sources = [details["index"] for details in interpreter.get_input_details()]
    results = [details["index"] for details in interpreter.get_output_details()]

    def run(inputs: dict[str, Any]) -> list[Any]:
        for index, values in zip(sources, inputs.values()):
            interpreter.set_tensor(index, values)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    def placed() -> list[tuple[Any, bool]]:
        """Each node, and whether a delegate has taken it: those between a delegate's inputs and its outputs."""
        nodes, taken = interpreter._get_ops_details(), set()
        own = [node for node in nodes if node["op_name"] != "DELEGATE"]
        for delegate in nodes[len(own) :]:
            wanted = set(delegate["outputs"])
            for node in reversed(own):
                if not wanted.isdisjoint(node["outputs"]):
                    taken.add(node["index"])
                    wanted.update(set(node["inputs"]) - set(delegate["inputs"]))
        return [(node, node["index"] in taken) for node in own]

    def kernels() -> list[str]:
        types = {tensor["index"]: tensor["dtype"].__name__ for tensor in interpreter.get_tensor_details()}
        return [f"{n['op_name']} {types[n['outputs'][0]]}" + (" delegated" if taken else "") for n, taken in placed()]

    vars(run).update(kernels=kernels)
    if delegates:
        vars(run).update(placement=lambda: [(node["op_name"].lower(), taken) for node, taken in placed()])
    return run
