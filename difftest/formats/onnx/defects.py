"""Plants defects in an ONNX model that has just been written."""

from collections.abc import Callable

import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto

from difftest.formats.onnx.writer import Writer
from difftest.graph import Node
from difftest.results.errors import Unsupported


def _writing(writer: Writer, name: str, *op_types: str) -> NodeProto:
    """The ONNX node that writes `name`, which must be of one of these types."""
    for proto in writer.model.graph.node:
        if name in proto.output and proto.op_type in op_types:
            return proto
    raise Unsupported("ONNX: this spelling has no place for the defect")


def _constant(writer: Writer, name: str) -> TensorProto:
    """The initializer that holds a constant, as it is or transposed."""
    for proto in writer.model.graph.initializer:
        if proto.name in (name, f"{name}_transposed"):
            return proto
    raise Unsupported("ONNX: this spelling has no place for the defect")


def _missing_scale(writer: Writer, node: Node) -> None:
    _writing(writer, node.name, "QuantizeLinear").input[1] = ""


def _along(writer: Writer, node: Node, axis: int) -> None:
    """Give the output two more scales than its first axis has indices, along `axis`."""
    y, quantize = writer.graph.tensors[node.name], _writing(writer, node.name, "QuantizeLinear")
    count = y.shape[0] + 2
    quantize.input[1:] = [
        writer.constant("scales", np.full(count, y.scale), writer.float_type),
        writer.constant("zero_points", np.full(count, y.zero_point), y.dtype),
    ]
    quantize.attribute.add(name="axis", type=AttributeProto.INT, i=axis)


def _short_weights(writer: Writer, node: Node) -> None:
    weights = _constant(writer, node.inputs[1])
    weights.raw_data = weights.raw_data[: len(weights.raw_data) // 2]


def _short_bias(writer: Writer, node: Node) -> None:
    """Drop the last element of the bias, and of its scales and zero points if it has one for each channel."""
    stem = node.inputs[2]
    for proto in (_constant(writer, stem), *writer.model.graph.initializer):
        own = proto.name in (stem, f"{stem}_scale", f"{stem}_zero_point")
        if own and proto.dims[:] == list(writer.graph.tensors[stem].shape):
            proto.raw_data = proto.raw_data[: -len(proto.raw_data) // proto.dims[0]]
            proto.dims[0] -= 1


def _missing_operand(writer: Writer, node: Node) -> None:
    exact = _writing(writer, node.name, "QuantizeLinear").input[0]
    if node.attrs["activation"] != "none":
        exact = _writing(writer, exact, "Relu", "Clip").input[0]
    del _writing(writer, exact, "Add", "Sub", "Mul").input[1]


PLANTERS: dict[str, Callable[[Writer, Node], None]] = {
    "missing_scale": _missing_scale,
    "scale_count": lambda writer, node: _along(writer, node, 0),
    "scale_axis": lambda writer, node: _along(writer, node, len(writer.graph.tensors[node.name].shape)),
    "short_weights": _short_weights,
    "short_bias": _short_bias,
    "missing_operand": _missing_operand,
}
