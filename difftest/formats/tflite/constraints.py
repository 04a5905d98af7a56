"""What the TFLite quantization specification demands. Kernels assume it, mostly without checking."""

from collections.abc import Iterator

import numpy as np

from difftest.formats.constraints import Constraints, activations, bias_scales, has_accumulator_scale
from difftest.graph import DTYPES, Graph, Node, Quantization, Tensor
from difftest.ops import OPERATORS, conv, operator_of

FLOAT_ONLY = frozenset({"div", "pow", "sqrt", "neg", "ceil", "floor"})
"""The operators that have no integer kernel."""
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
_MAX_RANK = 5

NEAREST_ROUNDING = {"half_pixel": "round_prefer_ceil", "align_corners": "round_prefer_ceil", "asymmetric": "floor"}
"""TFLite's coordinate modes for a resize, each with the rounding that comes with it."""

# Both are keyed by the type of the activations.
_WEIGHT_TYPES = {"float32": ("float32",), "uint8": ("uint8",), "int8": ("int8", "int4"), "int16": ("int8", "int4")}
_BIAS_TYPE = {"float32": "float32", "uint8": "int32", "int8": "int32", "int16": "int64"}


class TfliteConstraints(Constraints):
    """TFLite's quantization specification, and the limits of its kernels."""

    positive_scales = True
    accumulator_bias_scale = True
    symmetric_int8_weights = True
    nearest_rounding = NEAREST_ROUNDING

    def has_kernel(self, op: str, dtype: str) -> bool:
        return op not in _NO_KERNEL.get(dtype, ())

    def keeps_parameters(self, op: str) -> bool:
        return op in OPERATORS and OPERATORS[op].keeps_parameters

    def fixed_parameters(self, op: str, dtype: str) -> Quantization | None:
        lowest, highest = DTYPES[dtype].range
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

    def activation_type(self, dtype: str) -> str:
        return "int16" if dtype == "uint16" else dtype

    def is_symmetric(self, dtype: str) -> bool:
        return dtype == "int16"

    def bias_type(self, dtype: str) -> str:
        return _BIAS_TYPE[dtype]

    def violations(self, graph: Graph, node: Node) -> Iterator[tuple[Tensor, str]]:
        x, *others = tensors = activations(graph, node)
        y = tensors[-1]
        if node.op == "cast" or not all(tensor.is_float or tensor.quantization for tensor in tensors):
            return
        for tensor in tensors:
            per_axis = tensor.quantization and tensor.quantization.axis is not None
            if per_axis and not operator_of(node).converts:
                yield tensor, "activations are quantized per tensor"
                return
            if self.is_symmetric(tensor.dtype) and np.any(tensor.zero_point) and not _may_offset_int16(node, x, y):
                yield tensor, f"{tensor.dtype} has zero point 0"
            if tensor.quantization and min(tensor.quantization.scale) < 0:
                yield tensor, "scales are positive"
        if x.is_float:
            return
        if operator_of(node).has_weights:
            yield from _weight_violations(node, *graph.inputs_of(node))
        if operator_of(node).keeps_parameters and (node.op, x.dtype) != ("concatenation", "uint8"):
            for tensor in others:
                if not tensor.same_encoding(x):
                    yield tensor, f"{node.op} keeps its input's scale and zero point"
        fixed = self.fixed_parameters(node.op, y.dtype) if y.dtype == x.dtype else None
        if _is_widening_softmax(node, x, y):
            fixed = Quantization.per_tensor(2.0**-16, -32768)
        if fixed and y.quantization != fixed:
            yield y, f"{node.op} gives scale 1/{1 / fixed.scale[0]:g} and zero point {fixed.zero_point[0]}"

    def limits(self, graph: Graph, node: Node) -> Iterator[str]:
        x, *others = tensors = activations(graph, node)
        if any(len(tensor.shape) > _MAX_RANK for tensor in tensors):
            yield f"ranks go up to {_MAX_RANK}"
        if node.op == "cast":
            if any(tensor.quantization or tensor.dtype == "uint16" for tensor in tensors):
                yield "cast takes no scales, and no uint16"
            return
        if any(t.dtype not in _WEIGHT_TYPES or not (t.is_float or t.quantization) for t in tensors):
            yield "activations are float32, or quantized as int8, uint8 or int16"
            return
        if any(t.quantization and (t.quantization.axis is not None or t.quantization.half) for t in tensors):
            yield "activations have one float32 scale"
            return
        if not operator_of(node).converts and any(tensor.dtype != x.dtype for tensor in others):
            yield "an operator's activations have one type"
        if not self.has_kernel(node.op, x.dtype):
            yield f"{node.op} takes no {x.dtype}"
        if node.op == "concatenation" and not all(map(x.same_encoding, others)):
            yield "concatenation keeps its input's scale and zero point"
        if node.op in ("softmax", "log_softmax") and node.attrs["axis"] != len(x.shape) - 1:
            yield "softmax runs along the last axis"
        if operator_of(node).has_weights:
            yield from _weight_limits(node, tensors[-1], *graph.inputs_of(node))


def _is_widening_softmax(node: Node, x: Tensor, y: Tensor) -> bool:
    return node.op == "softmax" and x.dtype in ("int8", "uint8") and y.dtype == "int16"


def _may_offset_int16(node: Node, x: Tensor, y: Tensor) -> bool:
    """Whether the node's int16 tensor may have a zero point. Only the kernels that change the type take one."""
    return (node.op == "quantize" and x.dtype != y.dtype) or _is_widening_softmax(node, x, y)


def _weight_violations(
    node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None
) -> Iterator[tuple[Tensor, str]]:
    """The rules that the weights and the bias of a quantized node break."""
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


def _weight_limits(node: Node, y: Tensor, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Iterator[str]:
    """The reason, if there is one, why no kernel takes the node's weights and bias."""
    bias_fits = bias is None or (bias.dtype in (_BIAS_TYPE[x.dtype], "int32") and bias.is_float == x.is_float)
    if weights.dtype not in _WEIGHT_TYPES[x.dtype] or not bias_fits:
        yield "the weights or the bias have a type that does not go with the input's"
    elif weights.dtype == "int8" and (weights.data is None or weights.data.min() < -127):
        yield "int8 weights are constant, with values from -127"
    elif weights.quantization and _bias_scale_error(node, x, weights, bias) > 0.02 * np.min(y.step):
        yield "the bias's scale must match to 0.02 output steps, which float32 cannot hold here"


def _bias_scale_error(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None) -> float:
    """How far rounding to float32 may put the bias's scale from the accumulator's.

    A convolution without a bias counts too, since it is written with a bias of zeros.
    """
    if bias is None and node.op in ("conv_2d", "depthwise_conv_2d") and x.quantization and weights.quantization:
        return float(np.abs(bias_scales(x, weights) - np.multiply(weights.quantization.scale, x.scale)).max())
    return float(np.max(bias.step)) * 2.0**-23 if bias else 0.0
