"""Writes ONNX's operators on stored values: QLinear, integer, and those of com.microsoft.

Each function returns False if the node has no such form. The node is then written in QDQ form.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from difftest.formats.constraints import bias_scales, has_accumulator_scale
from difftest.formats.onnx.spatial_writers import conv_attributes, pool_attributes
from difftest.formats.onnx.writer import ELEMENT_TYPES, Writer
from difftest.formats.spelling import spelled_axis
from difftest.graph import Node, Tensor
from difftest.ops import operator_of

CONTRIB = {
    "add": "QLinearAdd",
    "mul": "QLinearMul",
    "logistic": "QLinearSigmoid",
    "leaky_relu": "QLinearLeakyRelu",
    "softmax": "QLinearSoftmax",
    "average_pool_2d": "QLinearAveragePool",
}
_CONTRIB_ATTRIBUTES: dict[str, Callable[[Writer, Node], dict[str, Any]]] = {
    "leaky_relu": lambda writer, node: {"alpha": float(node.attrs["alpha"])},
    "softmax": lambda writer, node: {"axis": spelled_axis(writer.graph, node), "opset": 13},
    "average_pool_2d": lambda writer, node: {**pool_attributes(writer, node), "dilations": None},
}


def write(writer: Writer, node: Node) -> bool:
    """Write the node on stored values if its spelling or an int32 output asks for that. Returns whether it did."""
    y = writer.graph.tensors[node.name]
    if node.spelling.isdisjoint(("qlinear", "integer")) and y.dtype != "int32":
        return False
    if node.op in ("conv_2d", "depthwise_conv_2d", "fully_connected", "batch_matmul"):
        return _products(writer, node, y, *writer.graph.inputs_of(node))
    return node.op in CONTRIB and "qlinear" in node.spelling and _contrib(writer, node, y)


def _is_plain(tensor: Tensor, axis: int | None = None) -> bool:
    """Whether a tensor has 8 bits and positive float32 scales: one in all, or one for each index along `axis`."""
    q = tensor.quantization
    if q is None or tensor.dtype not in ("int8", "uint8"):
        return False
    return q.axis in (None, axis) and not (q.block or q.half) and min(q.scale) > 0


def _with_parameters(writer: Writer, *tensors: Tensor) -> list[str]:
    """The names of each tensor's values, scale and zero point, in the order that QLinear operators take."""
    return [name for tensor in tensors for name in (writer.stored(tensor), *writer.parameters(tensor))]


def _contrib(writer: Writer, node: Node, y: Tensor) -> bool:
    """Write the node as a QLinear operator of com.microsoft."""
    inputs, attrs = writer.graph.inputs_of(node), node.attrs
    if not all(_is_plain(tensor) and tensor.dtype == y.dtype for tensor in (*inputs, y)):
        return False
    if (attrs.get("activation", "none"), attrs.get("beta", 1), attrs.get("dilation", (1, 1))) != ("none", 1, (1, 1)):
        return False
    own = _CONTRIB_ATTRIBUTES[node.op](writer, node) if node.op in _CONTRIB_ATTRIBUTES else {}
    operands = [*_with_parameters(writer, *inputs), *writer.parameters(y)]
    writer.emit(CONTRIB[node.op], operands, node.outputs, contrib=True, **own)
    return True


def _products(writer: Writer, node: Node, y: Tensor, x: Tensor, weights: Tensor, *bias: Tensor) -> bool:
    """Write a convolution or a matrix product as a QLinear operator, or as ConvInteger or MatMulInteger."""
    attrs, is_conv = node.attrs, "stride" in node.attrs
    if not (_is_plain(x) and _is_plain(weights, 0 if operator_of(node).has_weights else None)):
        return False
    if any(b.dtype != "int32" or b.data is None or not has_accumulator_scale(x, weights, b) for b in bias):
        return False
    if any(attrs.get(name) for name in ("transpose_a", "transpose_b", "transpose_input")):
        return False
    scales = bias_scales(x, weights)
    if node.op == "fully_connected":
        flat = attrs["keep_dims"] or x.shape[1:] == weights.shape[1:]
        if (attrs["alpha"], attrs["beta"]) != (1, 1) or weights.data is None or not flat:
            return False
        weights = weights.transposed(writer.names.fresh(f"{weights.name}_columns"), (1, 0))
    own = conv_attributes(writer, node) if is_conv else {}
    fused = attrs.get("activation", "none") != "none"
    if y.dtype == "int32":
        if fused or bias or np.any(y.zero_point) or not np.allclose(np.ravel(y.scale), scales, rtol=1e-6, atol=0):
            return False
    elif "integer" not in node.spelling:
        if fused or not _is_plain(y) or (bias and not is_conv):
            return False
        operands = [*_with_parameters(writer, x, weights), *writer.parameters(y), *map(writer.stored, bias)]
        writer.emit("QLinearConv" if is_conv else "QLinearMatMul", operands, node.outputs, **own)
        return True
    operands = [writer.stored(x), writer.stored(weights), writer.parameters(x)[1]]
    if np.any(weights.zero_point):
        operands.append(writer.parameters(weights)[1])
    op_type, per_channel = ("ConvInteger", (-1, 1, 1)) if is_conv else ("MatMulInteger", (-1,))
    total = writer.emit(op_type, operands, node.outputs if y.dtype == "int32" else (), **own)
    if y.dtype != "int32":
        for offsets in (b.data.reshape(per_channel) for b in bias if b.data is not None):
            total = writer.emit("Add", [total, writer.constant("bias", offsets, "int32")])
        real = writer.emit("Cast", [total], to=ELEMENT_TYPES["float32"])
        writer.finish(node, "Mul", [real, writer.constant("scales", scales.reshape(per_channel), "float32")])
    return True
