"""Lowers a graph to a program."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from difftest.graph import Array, Graph, Node
from difftest.npu import activation, conv, elementwise, movement, pool
from difftest.npu.faults import FAULTS
from difftest.npu.hardware import Hardware
from difftest.npu.program import Lowering, Program, widen
from difftest.npu.steps import Host
from difftest.ops.evaluate import compute
from difftest.results.errors import Unsupported

KERNELS: dict[str, Callable[..., None]] = {
    **conv.KERNELS,
    **pool.KERNELS,
    **elementwise.KERNELS,
    **activation.KERNELS,
    **movement.KERNELS,
}
"""`kernel(lowering, first output, *inputs)` emits the steps of `lowering.node`."""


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
    weighted = node.op in conv.KERNELS
    for tensor in inputs[:1] + outputs if weighted else inputs + outputs:
        if tensor.dtype not in ("int8", "uint8") or not tensor.quantization or tensor.quantization.axis is not None:
            raise Unsupported("activations must be int8 or uint8, quantized per tensor")
    if not all(tensor.quantization for tensor in inputs):
        raise Unsupported("weights and biases must be quantized")
    KERNELS[node.op](lowering, outputs[0], *inputs)


def _on_host(graph: Graph, node: Node, position: int, *stored: Array) -> Array:
    inputs = [tensor.real(values[None]) for tensor, values in zip(graph.inputs_of(node), stored)]
    return widen(compute(node, inputs, graph.outputs_of(node))[position][0])
