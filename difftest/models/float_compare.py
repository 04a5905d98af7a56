"""Compares each quantized layer with its float twin."""

import math
from dataclasses import dataclass

import numpy as np

from difftest.graph import INTEGER_RANGE, OPAQUE, Array, Graph, Node, Tensor, Values
from difftest.models.pairing import pair
from difftest.models.scope import is_weight_layer
from difftest.ops.evaluate import exact


@dataclass(frozen=True)
class LayerError:
    """Errors are in steps of `tensor`. `sqnr_db` is None where there is no error, or no signal.

    `saturated` is the share of elements whose float value lies outside the tensor's range.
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
    """The layers' errors, worst first, and the nodes that were not verified.

    Per layer, the twin reads the quantized model's own `values`. For the whole model it reads the float chain, which
    starts again from those values behind a node that has no twin.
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
            real = real if twin is not node else _folded_activation(y, real)
            if whole_model:
                chain[y.name] = real
            if is_measured and (y.quantization or y.is_float):
                layers.append(_error(node, y, y.real(values[y.name]), real))
    return sorted(layers, key=lambda layer: -layer.max_error), skipped


def _folded_activation(y: Tensor, real: Array) -> Array:
    """Converters drop a relu or relu6 that the output's range enforces anyway. The dequantized twin gets it back."""
    if y.quantization is None or y.quantization.axis is not None or y.zero_point != INTEGER_RANGE[y.dtype][0]:
        return real
    top = float(y.real(np.array(INTEGER_RANGE[y.dtype][1])))
    return np.clip(real, 0, 6 if abs(top - 6) < 0.01 else np.inf)


def _error(node: Node, y: Tensor, actual: Array, real: Array) -> LayerError:
    defined = np.broadcast_to(np.isfinite(real), actual.shape)
    difference = np.where(defined, actual - real, 0)
    # A float result counts in the steps of a symmetric 8-bit range that holds it.
    step = y.step if y.quantization else float(np.abs(np.where(defined, real, 0)).max()) / 127 or 1.0
    steps, signal, noise = (
        np.abs(difference) / step,
        float(np.square(np.where(defined, real, 0)).sum()),
        float(np.square(difference).sum()),
    )
    beyond = np.abs(y.steps(real) - y.clamp(y.steps(real))) > 0.5 if y.quantization else np.zeros(1)
    ratio = 10 * math.log10(signal / noise) if signal and noise else None
    return LayerError(node.name, node.op, y.name, float(steps.max()), float(steps.mean()), ratio, float(beyond.mean()))
