"""Verifies a graph, and lowers it to a program."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from difftest.graph import Array, Graph, Node
from difftest.npu.faults import planted
from difftest.npu.hardware import Hardware
from difftest.npu.kernels import kernel_for
from difftest.npu.program import Lowering, Program, widen
from difftest.npu.steps import Host, Load
from difftest.npu.verify import size_of, verify
from difftest.ops.evaluate import exact
from difftest.results.errors import Unsupported


def compile_graph(graph: Graph, hardware: Hardware, faults: Sequence[str] = ()) -> Program:
    """Lower a graph to a program for this hardware, with the named faults planted in it.

    Raises Unsupported with every error of the verify stage.
    """
    problems = verify(graph, hardware)
    if errors := [problem for problem in problems if problem.severity == "error"]:
        raise Unsupported("; ".join(map(str, errors)))
    lowering = Lowering(graph, hardware)
    on_cpu = {problem.node for problem in problems}
    on_chip: set[str] = set()
    for node in graph.nodes:
        lowering.node = node
        inputs = graph.inputs_of(node)
        if node.name in on_cpu:
            for position, name in enumerate(node.outputs):
                lowering.emit(Host(partial(_on_host, graph, node, position)), *node.inputs, result=name)
            continue
        for tensor in inputs:
            if tensor.name in on_chip:
                continue
            size = size_of(tensor)
            load = Load(size, hardware.copy_length(size), hardware.min_copy, hardware.copy_alignment)
            lowering.emit(load, tensor.name, result=tensor.name)
            on_chip.add(tensor.name)
        kernel = kernel_for(node, inputs[0], hardware)
        kernel(lowering, graph.tensors[node.name], *inputs)
        on_chip.update(node.outputs)
    return Program(graph, lowering.constants, planted(lowering.instructions, faults), problems)


def _on_host(graph: Graph, node: Node, position: int, *stored: Array) -> Array:
    """Compute one output of a node that falls back to the CPU, exactly rounded."""
    inputs, outputs = graph.inputs_of(node), graph.outputs_of(node)
    with np.errstate(all="ignore"):
        reals = [tensor.real(np.asarray(values)[None]) for tensor, values in zip(inputs, stored)]
        return widen(outputs[position].store(exact(node, inputs, reals, outputs)[position])[0, ...])
