"""What the TFLite quantization specification demands. Kernels assume it, mostly without checking."""

from collections.abc import Iterator

import numpy as np

from difftest.graph import INTEGER_RANGE, Graph, Node, Quantization, Tensor
from difftest.ops import conv, movement, pool

KEEPS_PARAMETERS = frozenset({*pool.OPERATORS, *movement.OPERATORS})
GIVES_PROBABILITIES = frozenset({"softmax", "logistic"})
MAX_RANK = 5


def probability_parameters(dtype: str) -> Quantization:
    return Quantization.per_tensor(1 / 256, INTEGER_RANGE[dtype][0])


def bias_scales(x: Tensor, weights: Tensor) -> np.ndarray:
    """Input scale times weight scale, so that the bias adds straight to the accumulator."""
    assert weights.quantization
    return np.array(weights.quantization.scale, np.float32) * np.float32(x.scale)


def broken_rules(graph: Graph, node: Node) -> Iterator[str]:
    inputs, outputs = graph.inputs_of(node), graph.outputs_of(node)
    x, y = inputs[0], outputs[0]
    weighted = node.op in conv.OPERATORS
    activations = [x, y] if weighted else inputs + outputs
    if any(len(tensor.shape) > MAX_RANK for tensor in activations):
        yield f"ranks go up to {MAX_RANK}"
    if any(t.dtype not in ("int8", "uint8", "float32") or not (t.is_float or t.quantization) for t in activations):
        yield "activations are float32, or quantized as int8 or uint8"
    elif any(tensor.quantization and tensor.quantization.axis is not None for tensor in activations):
        yield "activations are quantized per tensor"
    elif node.op in ("quantize", "dequantize"):
        return
    elif any(tensor.dtype != x.dtype for tensor in activations):
        yield "an operator's activations have one type"
    elif weighted:
        yield from _weight_rules(node, *inputs)
    elif node.op in KEEPS_PARAMETERS and not all(map(x.same_encoding, activations)):
        yield f"{node.op} keeps its input's scale and zero point"
    elif node.op in GIVES_PROBABILITIES and not y.is_float and y.quantization != probability_parameters(y.dtype):
        yield f"{node.op} gives scale 1/256, with the type's minimum as zero point"
    if node.op == "softmax" and node.attrs["axis"] != len(x.shape) - 1:
        yield "softmax runs along the last axis"


def _weight_rules(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Iterator[str]:
    if weights.dtype != x.dtype or (bias and bias.dtype != ("float32" if x.is_float else "int32")):
        yield "weights have the input's type, and a quantized bias is int32"
        return
    if x.is_float:
        return
    quantization = weights.quantization
    if quantization is None or quantization.axis not in (None, conv.weight_axis(node)):
        yield "weights are quantized per tensor or per output channel"
        return
    if weights.dtype == "uint8" and quantization.axis is not None:
        yield "uint8 weights are quantized per tensor"
    if weights.dtype == "int8" and (any(quantization.zero_point) or weights.data is None or weights.data.min() < -127):
        yield "int8 weights are constant, with zero point 0 and values from -127"
    if bias and not (bias.quantization and has_accumulator_scale(x, weights, bias)):
        yield "the bias has zero point 0, and its scale is input scale times weight scale"


def has_accumulator_scale(x: Tensor, weights: Tensor, bias: Tensor) -> bool:
    """To within two roundings of float32, since converters multiply in either precision."""
    assert bias.quantization
    ratio = np.array(bias.quantization.scale) / bias_scales(x, weights)
    return not any(bias.quantization.zero_point) and bool(np.abs(ratio - 1).max() <= 2.0**-22)
