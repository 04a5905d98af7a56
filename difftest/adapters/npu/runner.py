"""Runs a graph in difftest's stored form on its reference NPU emulator."""

from __future__ import annotations

from typing import Any

import msgspec

from difftest.graph import stored
from difftest.npu.compiler import compile_graph
from difftest.npu.hardware import Hardware
from difftest.npu.listing import name_of
from difftest.results.errors import Unsupported


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    program = compile_graph(stored.decode(model), msgspec.convert(options["hardware"], Hardware), options["faults"])
    on_cpu = {problem.node: problem.op for problem in program.fallbacks}
    if len(on_cpu) == len(program.graph.nodes):
        raise Unsupported("it all falls back to the CPU: " + "; ".join(map(str, program.fallbacks)))

    def run(inputs: dict[str, Any]) -> list[Any]:
        return list(map(program.run(inputs).get, outputs))

    def kernels() -> list[str]:
        return [
            f"{i.node.op} {'on the CPU' if i.node.name in on_cpu else name_of(i.step)}" for i in program.instructions
        ]

    vars(run).update(placement=lambda: [(node.op, node.name not in on_cpu) for node in program.graph.nodes])
    vars(run).update(kernels=kernels, notes=lambda: [f"On the CPU: {problem}." for problem in program.fallbacks])
    return run
