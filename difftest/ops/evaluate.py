"""Evaluates a graph in float64, with each tensor exactly rounded."""

from collections import ChainMap
from collections.abc import Callable, Sequence

import numpy as np

from difftest.graph import OPAQUE, Array, Case, Graph, Node, Tensor, Values
from difftest.ops.operator import ACTIVATION_RANGE
from difftest.ops.table import OPERATORS, operator_of


def activate(node: Node, real: Array) -> Array:
    """Apply the node's fused activation, if it has one."""
    limits = ACTIVATION_RANGE.get(node.attrs.get("activation", "none"))
    return real if limits is None else np.minimum(np.maximum(real, limits[0]), limits[1])


def limits_of(node: Node) -> tuple[float, ...]:
    """The real range to which the node clamps, by itself or by a fused activation, if it does."""
    if node.op == "clip":
        return node.attrs["lowest"], node.attrs["highest"]
    return ACTIVATION_RANGE.get(node.attrs.get("activation", node.op), ())


def apply_pointwise(node: Node, real: Array) -> Array:
    """Apply the function of a pointwise node to real values of any shape, as for filling a lookup table."""
    function = OPERATORS[node.op].pointwise
    assert function
    return function.apply(real, **node.attrs)


def exact(node: Node, inputs: Sequence[Tensor], reals: Sequence[Array], outputs: Sequence[Tensor]) -> list[Array]:
    """Compute a node's real outputs from its real inputs, unrounded. Outside its domain they are not finite."""
    operator = OPERATORS[node.op]
    if operator.on_stored_values:
        return [outputs[0].real(inputs[0].steps(reals[0]))]
    with np.errstate(all="ignore"):
        return [activate(node, real) for real in operator.meaning(node.attrs, *reals)]


def exact_of(graph: Graph, node: Node, values: Values) -> list[Array]:
    """Compute a node's real outputs, unrounded, from the stored `values` of its inputs."""
    inputs = graph.inputs_of(node)
    reals = [tensor.real(values[tensor.name]) if tensor.data is None else tensor.real_data for tensor in inputs]
    return exact(node, inputs, reals, graph.outputs_of(node))


def evaluate(
    case: Case, opaque: Callable[[Tensor], Array] | None = None, recorded: Values | None = None
) -> dict[str, Array]:
    """Compute the stored values of every tensor but the constants. That is one legal result among several.

    `opaque` gives the values of an opaque node's output. A node reads a `recorded` tensor in place of the computed one.
    """
    graph, values = case.graph, dict(case.inputs)
    read = ChainMap(dict(recorded), values) if recorded else values
    for node in graph.nodes:
        outputs = graph.outputs_of(node)
        if node.op == OPAQUE:
            assert opaque
            values.update((tensor.name, opaque(tensor)) for tensor in outputs)
            continue
        with np.errstate(all="ignore"):
            for tensor, real in zip(outputs, exact_of(graph, node, read)):
                values[tensor.name] = tensor.store(real if len(real) == case.samples else real.repeat(case.samples, 0))
    return values


def stays_in_domain(case: Case, margin: float = 0) -> bool:
    """Whether every operand that must be positive, such as that of sqrt, is so in this case.

    A computed operand must be more than `margin` steps above zero. Opaque nodes are taken to give ones.
    """
    graph = case.graph
    operands = []
    for node in graph.nodes:
        position = operator_of(node).positive_operand
        if position is not None:
            operands.append(graph.tensors[node.inputs[position]])
    if not operands:
        return True
    values = evaluate(case, lambda y: np.ones((case.samples, *y.shape)))
    for x in operands:
        least = margin * np.max(x.step) if x.name in graph.producers and x.quantization else 0
        if not (x.real(values[x.name]) if x.data is None else x.real_data).min() > least:
            return False
    return True
