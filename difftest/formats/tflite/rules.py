"""What the TFLite quantization specification demands. Kernels assume it, mostly without checking."""

from collections.abc import Iterator

import numpy as np

from difftest.graph import INTEGER_RANGE, Array, Graph, Node, Quantization, Tensor
from difftest.ops import conv, movement, pool, resize

KEEPS_PARAMETERS = frozenset(
    {
        *pool.OPERATORS,
        *movement.OPERATORS,
        *resize.OPERATORS,
        "minimum",
        "maximum",
        "select",
        "reduce_max",
        "reduce_min",
    }
)
FLOAT_ONLY = frozenset({"div", "pow", "sqrt", "neg", "ceil", "floor"})
_NO_KERNEL = {
    "uint8": {*FLOAT_ONLY, "abs", "rsqrt", "exp", "squared_difference", "batch_matmul"},
    "int8": FLOAT_ONLY,
    "int16": {
        *FLOAT_ONLY,
        "hard_swish",
        "log_softmax",
        "prelu",
        "clip",
        "squared_difference",
        "depth_to_space",
        "space_to_depth",
    },
}
MAX_RANK = 5

BIAS_LIMIT = {"int32": 2**30, "int64": 2**40}
"""A bias that difftest makes leaves room for the sum of products, in 32 bits or in the 48 of 16x8 kernels."""

NEAREST_ROUNDING = {"half_pixel": "round_prefer_ceil", "align_corners": "round_prefer_ceil", "asymmetric": "floor"}
"""TFLite's modes of coordinates, each with the rounding that comes with it."""


def has_kernel(op: str, dtype: str) -> bool:
    return op not in _NO_KERNEL.get(dtype, ())


def fixed_parameters(op: str, dtype: str) -> Quantization | None:
    """The output parameters that the specification prescribes, if it does."""
    lowest, highest = INTEGER_RANGE[dtype]
    if dtype == "int16":
        return Quantization.per_tensor(2.0**-15, 0) if op in ("softmax", "logistic", "tanh") else None
    probability, middle = (1 / 256, lowest), (lowest + highest + 1) // 2
    fixed = {
        "softmax": probability,
        "logistic": probability,
        "tanh": (1 / 128, middle),
        "log_softmax": (1 / 16, highest),
    }
    return Quantization.per_tensor(*fixed[op]) if op in fixed and highest - lowest == 255 else None


def bias_scales(x: Tensor, weights: Tensor) -> Array:
    """Input scale times weight scale, so that the bias adds straight to the accumulator."""
    assert weights.quantization
    return np.array(weights.quantization.scale, np.float32) * np.float32(x.scale)


def has_accumulator_scale(x: Tensor, weights: Tensor, bias: Tensor) -> bool:
    """To within a few roundings of float32, since converters multiply in either precision."""
    if not (x.quantization and weights.quantization and bias.quantization):
        return False
    if x.quantization.axis is not None or weights.quantization.block:
        return False
    actual, wanted = np.array(bias.quantization.scale), bias_scales(x, weights)
    if len({1, len(actual), len(wanted)}) > 2 or any(bias.quantization.zero_point):
        return False
    return bool((np.abs(actual - wanted) <= 2.0**-21 * np.abs(wanted)).all())


def activations(graph: Graph, node: Node) -> list[Tensor]:
    """The tensors that carry values, not weights, conditions or indices."""
    inputs, outputs = graph.inputs_of(node), graph.outputs_of(node)
    if node.op in conv.WEIGHTED:
        return inputs[:1] + outputs
    return {"select": inputs[:2] + outputs, "arg_max": inputs}.get(node.op, inputs + outputs)


def broken_rules(graph: Graph, node: Node) -> Iterator[tuple[Tensor, str]]:
    """What makes a .tflite file invalid, and in which tensor."""
    x, *others = tensors = activations(graph, node)
    y = tensors[-1]
    if node.op == "cast" or not all(tensor.is_float or tensor.quantization for tensor in tensors):
        return
    for tensor in tensors:
        if tensor.quantization and tensor.quantization.axis is not None and node.op not in ("quantize", "dequantize"):
            yield tensor, "activations are quantized per tensor"
            return
        if tensor.dtype == "int16" and np.any(tensor.zero_point) and not _may_offset_int16(node, x, y):
            yield tensor, "int16 has zero point 0"
        if tensor.quantization and min(tensor.quantization.scale) < 0:
            yield tensor, "scales are positive"
    if x.is_float:
        return
    if node.op in conv.WEIGHTED:
        yield from _weight_rules(node, *graph.inputs_of(node))
    if node.op in KEEPS_PARAMETERS and (node.op, x.dtype) != ("concatenation", "uint8"):
        yield from ((t, f"{node.op} keeps its input's scale and zero point") for t in others if not t.same_encoding(x))
    fixed = fixed_parameters(node.op, y.dtype) if y.dtype == x.dtype else None
    if _is_widening_softmax(node, x, y):
        fixed = Quantization.per_tensor(2.0**-16, -32768)
    if fixed and y.quantization != fixed:
        yield y, f"{node.op} gives scale 1/{1 / fixed.scale[0]:g} and zero point {fixed.zero_point[0]}"


def _is_widening_softmax(node: Node, x: Tensor, y: Tensor) -> bool:
    return node.op == "softmax" and x.dtype in ("int8", "uint8") and y.dtype == "int16"


def _may_offset_int16(node: Node, x: Tensor, y: Tensor) -> bool:
    """Whether the node's int16 tensor may have a zero point. Only the kernels that change the type take one."""
    return (node.op == "quantize" and x.dtype != y.dtype) or _is_widening_softmax(node, x, y)


def _weight_rules(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Iterator[tuple[Tensor, str]]:
    quantization = weights.quantization
    if quantization is None:
        yield weights, "the weights of a quantized operator are quantized"
        return
    if quantization.block or quantization.axis not in (None, conv.weight_axis(node)):
        yield weights, "weights are quantized per tensor or per output channel"
        return
    if weights.dtype == "uint8" and quantization.axis is not None:
        yield weights, "uint8 weights are quantized per tensor"
    if weights.dtype != "uint8" and any(quantization.zero_point) and weights.data is not None:
        yield weights, "signed weights have zero point 0"
    if min(quantization.scale) < 0:
        yield weights, "scales are positive"
    if bias and bias.quantization and not has_accumulator_scale(x, weights, bias):
        yield bias, "a bias has zero point 0, and its scale is input scale times weight scale"


_WEIGHTS_AND_BIAS = {
    "float32": (("float32",), "float32"),
    "uint8": (("uint8",), "int32"),
    "int8": (("int8", "int4"), "int32"),
    "int16": (("int8", "int4"), "int64"),
}


def bias_type(dtype: str) -> str:
    return _WEIGHTS_AND_BIAS[dtype][1]


def objections(graph: Graph) -> Iterator[str]:
    """Why the graph cannot be a .tflite file."""
    for node in graph.nodes:
        yield from limits(graph, node)
        yield from (rule for _, rule in broken_rules(graph, node))


def is_portable(graph: Graph) -> bool:
    return not any(objections(graph))


def _bias_error(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> float:
    """How far its scale may lie from the accumulator's. A convolution without a bias is written with one of zeros."""
    if bias is None and node.op in ("conv_2d", "depthwise_conv_2d") and x.quantization and weights.quantization:
        return float(np.abs(bias_scales(x, weights) - np.multiply(weights.quantization.scale, x.scale)).max())
    return float(np.max(bias.step)) * 2.0**-23 if bias else 0.0


def limits(graph: Graph, node: Node) -> Iterator[str]:
    """What has no TFLite kernel with the same meaning."""
    x, *others = tensors = activations(graph, node)
    if any(len(tensor.shape) > MAX_RANK for tensor in tensors):
        yield f"ranks go up to {MAX_RANK}"
    if node.op == "cast":
        if any(tensor.quantization or tensor.dtype == "uint16" for tensor in tensors):
            yield "cast takes no scales, and no uint16"
        return
    if any(t.dtype not in _WEIGHTS_AND_BIAS or not (t.is_float or t.quantization) for t in tensors):
        yield "activations are float32, or quantized as int8, uint8 or int16"
        return
    if any(t.quantization and (t.quantization.axis is not None or t.quantization.half) for t in tensors):
        yield "activations have one float32 scale"
        return
    if node.op not in ("quantize", "dequantize") and any(tensor.dtype != x.dtype for tensor in others):
        yield "an operator's activations have one type"
    if not has_kernel(node.op, x.dtype):
        yield f"{node.op} takes no {x.dtype}"
    if node.op == "concatenation" and not all(map(x.same_encoding, others)):
        yield "concatenation keeps its input's scale and zero point"
    if node.op in ("softmax", "log_softmax") and node.attrs["axis"] != len(x.shape) - 1:
        yield "softmax runs along the last axis"
    if node.op in conv.WEIGHTED:
        (_, weights, *bias), (types, bias_type) = graph.inputs_of(node), _WEIGHTS_AND_BIAS[x.dtype]
        if weights.dtype not in types or any(
            b.dtype not in (bias_type, "int32") or b.is_float != x.is_float for b in bias
        ):
            yield "the weights or the bias have a type that does not go with the input's"
        elif weights.dtype == "int8" and (weights.data is None or weights.data.min() < -127):
            yield "int8 weights are constant, with values from -127"
        elif weights.quantization and _bias_error(node, x, weights, *bias) > 0.02 * np.min(tensors[-1].step):
            yield "the bias's scale must match to 0.02 output steps, which float32 cannot hold here"
