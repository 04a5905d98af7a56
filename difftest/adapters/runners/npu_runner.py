"""Runs a graph in difftest's stored form on its reference NPU emulator."""

from __future__ import annotations

from typing import Any

import msgspec

from difftest.graph import stored
from difftest.npu.compiler import compile_graph
from difftest.npu.hardware import Hardware


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    program = compile_graph(stored.decode(model), msgspec.convert(options["hardware"], Hardware), options["faults"])

    def run(inputs: dict[str, Any]) -> list[Any]:
        return list(map(program.run(inputs).get, outputs))

    vars(run).update(kernels=lambda: [f"{i.node.op} {type(i.step).__name__}" for i in program.instructions])
    return run
