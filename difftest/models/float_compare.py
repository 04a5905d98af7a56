"""Compares each quantized layer with its float twin: the same layer, computed without rounding."""

import math
from dataclasses import dataclass

import numpy as np

from difftest.graph import OPAQUE, Array, Graph, Node, Tensor, Values
from difftest.models.pairing import pair
from difftest.models.scope import is_weight_layer
from difftest.ops.evaluate import exact


@dataclass(frozen=True)
class LayerError:
    """How far one layer's output lies from its float twin's. Errors are in steps of `tensor`.

    `sqnr_db` is None where there is no error, or no signal. `saturated` is the share of elements whose float value lies
    outside the tensor's range.
    """

    node: str
    op: str
    tensor: str
    max_error: float
    mean_error: float
    sqnr_db: float | None
    saturated: float


def compare(
    graph: Graph, values: Values, floats: Graph | None, whole_model: bool
) -> tuple[list[LayerError], list[Node]]:
    """Return the layers' errors, worst first, and the nodes that were not verified.

    The twins come from `floats`, or without it are the graph's own nodes. Each reads the quantized model's `values`.
    With `whole_model` it reads the earlier twins' results instead, and falls back to `values` after a node that has no
    twin.
    """
    twins = pair(graph, floats) if floats else {node.name: node for node in graph.nodes if node.op != OPAQUE}
    chain: dict[str, Array] = {}
    layers, skipped = [], []
    for node in graph.nodes:
        inputs, outputs, twin = graph.inputs_of(node), graph.outputs_of(node), twins.get(node.name)
        # Against a float model, the weights' own error shows also where the result is not quantized.
        has_weights = floats and is_weight_layer(graph, node) and any(x.is_or_was_quantized for x in inputs[1:])
        is_measured = twin is not None and (has_weights or any(tensor.quantization for tensor in outputs))
        if not is_measured and node.op != "dequantize":
            skipped.append(node)
        if twin is None:
            continue
        constants = floats.inputs_of(twin) if floats and twin is not node else inputs
        variables = (chain[t.name] if t.name in chain else t.real(values[t.name]) for t in inputs if t.data is None)
        reals = [next(variables) if tensor.data is None else tensor.real_data for tensor in constants]
        for y, real in zip(outputs, exact(twin, inputs, reals, outputs)):
            if twin is node:
                real = _folded_activation(y, real)
            if whole_model:
                chain[y.name] = real
            if is_measured and (y.quantization or y.is_float):
                layers.append(_error(node, y, y.real(values[y.name]), real))
    return sorted(layers, key=lambda layer: -layer.max_error), skipped


def _folded_activation(y: Tensor, real: Array) -> Array:
    """Apply the relu or relu6 that a converter may have dropped because the output's range enforces it."""
    if y.quantization is None or y.quantization.axis is not None or y.zero_point != y.type.lowest:
        return real
    top = float(y.real(np.array(y.type.highest)))
    return np.clip(real, 0, 6 if abs(top - 6) < 0.01 else np.inf)


def _error(node: Node, y: Tensor, actual: Array, real: Array) -> LayerError:
    """Measure `actual` against `real`, leaving out the elements where `real` is not finite."""
    defined = np.broadcast_to(np.isfinite(real), actual.shape)
    difference = np.where(defined, actual - real, 0)
    expected = np.where(defined, real, 0)
    if y.quantization:
        step = y.step
        clipped = np.abs(y.steps(real) - y.clamp(y.steps(real))) > 0.5
    else:  # a float result counts in the steps of a symmetric 8-bit range that holds it
        step = float(np.abs(expected).max()) / 127 or 1.0
        clipped = np.zeros(1)
    steps = np.abs(difference) / step
    signal, noise = float(np.square(expected).sum()), float(np.square(difference).sum())
    return LayerError(
        node=node.name,
        op=node.op,
        tensor=y.name,
        max_error=float(steps.max()),
        mean_error=float(steps.mean()),
        sqnr_db=10 * math.log10(signal / noise) if signal and noise else None,
        saturated=float(clipped.mean()),
    )
