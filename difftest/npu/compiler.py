"""Verifies a graph, and lowers it to a program."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from difftest.graph import Array, Graph, Node
from difftest.npu import activation, conv, elementwise, litert, movement, pool, reduction
from difftest.npu.faults import planted
from difftest.npu.hardware import Hardware
from difftest.npu.program import Kernel, Lowering, Program, widen
from difftest.npu.steps import Host, Load
from difftest.npu.verify import size_of, verify
from difftest.ops.evaluate import exact
from difftest.results.errors import Unsupported

KERNELS: dict[str, Kernel] = {
    **conv.KERNELS,
    **pool.KERNELS,
    **elementwise.KERNELS,
    **activation.KERNELS,
    **reduction.KERNELS,
    **movement.KERNELS,
}


def compile_graph(graph: Graph, hardware: Hardware, faults: Sequence[str] = ()) -> Program:
    """Raises Unsupported with every error of the verify stage."""
    problems = verify(graph, hardware)
    if errors := [problem for problem in problems if problem.severity == "error"]:
        raise Unsupported("; ".join(map(str, errors)))
    lowering, on_cpu, on_chip = Lowering(graph, hardware), {problem.node for problem in problems}, set[str]()
    for node in graph.nodes:
        lowering.node, inputs = node, graph.inputs_of(node)
        if node.name in on_cpu:
            for position, name in enumerate(node.outputs):
                lowering.emit(Host(partial(_on_host, graph, node, position)), *node.inputs, result=name)
            continue
        for tensor in (tensor for tensor in inputs if tensor.name not in on_chip):
            size = size_of(tensor)
            load = Load(size, hardware.copy_length(size), hardware.min_copy, hardware.copy_alignment)
            lowering.emit(load, tensor.name, result=tensor.name)
            on_chip.add(tensor.name)
        own = hardware.methods == "litert" and inputs[0].dtype != "int16" and litert.KERNELS.get(node.op)
        (own or KERNELS[node.op])(lowering, graph.tensors[node.name], *inputs)
        on_chip.update(node.outputs)
    return Program(graph, lowering.constants, planted(lowering.instructions, faults), problems)


def _on_host(graph: Graph, node: Node, position: int, *stored: Array) -> Array:
    inputs, outputs = graph.inputs_of(node), graph.outputs_of(node)
    with np.errstate(all="ignore"):
        reals = [tensor.real(np.asarray(values)[None]) for tensor, values in zip(inputs, stored)]
        return widen(outputs[position].store(exact(node, inputs, reals, outputs)[position])[0, ...])
