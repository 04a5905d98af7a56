"""The meaning of a graph in float64, with each tensor exactly rounded."""

from collections.abc import Sequence

import numpy as np

from difftest.graph import Array, Case, Node, Tensor
from difftest.ops.operator import ACTIVATION_RANGE
from difftest.ops.table import OPERATORS


def activate(node: Node, real: Array) -> Array:
    """Apply the node's fused activation, if it has one."""
    limits = ACTIVATION_RANGE.get(node.attrs.get("activation", "none"))
    return real if limits is None else np.minimum(np.maximum(real, limits[0]), limits[1])


def compute(node: Node, inputs: Sequence[Array], outputs: Sequence[Tensor]) -> list[Array]:
    """The stored outputs for real inputs."""
    results = OPERATORS[node.op].meaning(node.attrs, *inputs)
    return [tensor.store(activate(node, real)) for tensor, real in zip(outputs, results)]


def evaluate(case: Case) -> dict[str, Array]:
    """The stored values of the inputs and of every computed tensor. One legal result among several."""
    graph, values = case.graph, dict(case.inputs)
    for node in graph.nodes:
        inputs = [t.real(values[t.name]) if t.data is None else t.real_data for t in graph.inputs_of(node)]
        for name, stored in zip(node.outputs, compute(node, inputs, graph.outputs_of(node))):
            values[name] = stored if len(stored) == case.samples else stored.repeat(case.samples, 0)
    return values
