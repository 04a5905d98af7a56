"""The meaning of a graph in float64, with each tensor exactly rounded."""

from collections.abc import Callable, Sequence

import numpy as np

from difftest.graph import OPAQUE, Array, Case, Node, Tensor, Values
from difftest.ops.operator import ACTIVATION_RANGE
from difftest.ops.table import OPERATORS


def activate(node: Node, real: Array) -> Array:
    """Apply the node's fused activation, if it has one."""
    limits = ACTIVATION_RANGE.get(node.attrs.get("activation", "none"))
    return real if limits is None else np.minimum(np.maximum(real, limits[0]), limits[1])


def exact(node: Node, inputs: Sequence[Tensor], reals: Sequence[Array], outputs: Sequence[Tensor]) -> list[Array]:
    """The real outputs, before they are stored. Outside an operator's domain they are not finite."""
    operator = OPERATORS[node.op]
    if operator.on_stored_values:
        return [outputs[0].real(inputs[0].steps(reals[0]))]
    with np.errstate(all="ignore"):
        return [activate(node, real) for real in operator.meaning(node.attrs, *reals)]


def evaluate(
    case: Case, opaque: Callable[[Tensor], Array] | None = None, recorded: Values | None = None
) -> dict[str, Array]:
    """The stored values of the inputs and of every computed tensor: one legal result among several.

    `opaque` gives the values of an opaque node's output. A node reads a `recorded` tensor in place of the computed one.
    """
    graph, values, recorded = case.graph, dict(case.inputs), recorded or {}
    for node in graph.nodes:
        inputs, outputs = graph.inputs_of(node), graph.outputs_of(node)
        if node.op == OPAQUE:
            assert opaque
            values.update((tensor.name, opaque(tensor)) for tensor in outputs)
            continue
        with np.errstate(all="ignore"):
            reals = [t.real(recorded.get(t.name, values[t.name])) if t.data is None else t.real_data for t in inputs]
            for tensor, real in zip(outputs, exact(node, inputs, reals, outputs)):
                values[tensor.name] = tensor.store(real if len(real) == case.samples else real.repeat(case.samples, 0))
    return values
