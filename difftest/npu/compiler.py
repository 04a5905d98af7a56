"""Lowers a graph to a program."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from difftest.formats.tflite.rules import activations
from difftest.graph import Array, Graph, Node
from difftest.npu import activation, conv, elementwise, movement, pool, reduction
from difftest.npu.faults import FAULTS
from difftest.npu.hardware import Hardware
from difftest.npu.program import Kernel, Lowering, Program, widen
from difftest.npu.steps import Host
from difftest.ops.conv import WEIGHTED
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
    lowering = Lowering(graph, hardware)
    for node in graph.nodes:
        lowering.node = node
        _lower(lowering, node)
    instructions = lowering.instructions
    for fault in (FAULTS[name] for name in faults):
        instructions = [
            replace(i, step=fault.rewrite(i.step)) if type(i.step) is fault.step else i for i in instructions
        ]
    return Program(graph, lowering.constants, tuple(instructions))


def _lower(lowering: Lowering, node: Node) -> None:
    inputs, outputs = lowering.graph.inputs_of(node), lowering.graph.outputs_of(node)
    if any(tensor.is_float for tensor in inputs + outputs):
        for position, name in enumerate(node.outputs):
            lowering.emit(Host(partial(_on_host, lowering.graph, node, position)), *node.inputs, result=name)
        return
    for tensor in activations(lowering.graph, node) if node.op != "cast" else ():
        if tensor.dtype not in ("int8", "uint8") or not tensor.quantization or tensor.quantization.axis is not None:
            raise Unsupported("activations must be int8 or uint8, quantized per tensor")
    if node.op in WEIGHTED and not (all(t.quantization for t in inputs) and inputs[1].storage in ("int8", "uint8")):
        raise Unsupported("weights must have 8 bits or fewer, and weights and bias be quantized")
    if any(t.quantization and min(t.quantization.scale) < 0 for t in inputs + outputs):
        raise Unsupported("scales must be positive")
    KERNELS[node.op](lowering, outputs[0], *inputs)


def _on_host(graph: Graph, node: Node, position: int, *stored: Array) -> Array:
    inputs, outputs = graph.inputs_of(node), graph.outputs_of(node)
    with np.errstate(all="ignore"):
        reals = [tensor.real(np.asarray(values)[None]) for tensor, values in zip(inputs, stored)]
        return widen(outputs[position].store(exact(node, inputs, reals, outputs)[position])[0, ...])
