"""Writes elementwise operators and activations as ONNX operators."""

from collections.abc import Callable

from difftest.formats.onnx.writer import ELEMENT_TYPES, Writer, unless_default
from difftest.formats.spelling import spelled_axis
from difftest.graph import Node

OP_TYPES = {
    **{
        op: op.title()
        for op in ("add", "sub", "mul", "div", "pow", "tanh", "exp", "sqrt", "abs", "neg", "ceil", "floor")
    },
    "minimum": "Min",
    "maximum": "Max",
    "prelu": "PRelu",
    "logistic": "Sigmoid",
    "hard_swish": "HardSwish",
}
"""The operators that are one ONNX operator with no attributes."""


def _direct(writer: Writer, node: Node) -> None:
    writer.finish(node, OP_TYPES[node.op], writer.reals(node))


def _clamp(writer: Writer, node: Node) -> None:
    limits = (node.attrs["lowest"], node.attrs["highest"]) if node.op == "clip" else None
    writer.finish(node, *writer.clamp(node.op, writer.reals(node)[0], limits))


def _leaky_relu(writer: Writer, node: Node) -> None:
    writer.finish(node, "LeakyRelu", writer.reals(node), alpha=float(node.attrs["alpha"]))


def _gelu(writer: Writer, node: Node) -> None:
    mode = unless_default(node, "tanh" if node.attrs["approximate"] else "none", "none")
    writer.finish(node, "Gelu", writer.reals(node), approximate=mode)


def _squared_difference(writer: Writer, node: Node) -> None:
    writer.finish(node, "Mul", [writer.emit("Sub", writer.reals(node))] * 2)


def _select(writer: Writer, node: Node) -> None:
    a, b, condition = writer.graph.inputs_of(node)
    writer.finish(node, "Where", [writer.stored(condition), writer.real(a), writer.real(b)])


def _softmax(writer: Writer, node: Node) -> None:
    (x,), beta = writer.reals(node), node.attrs.get("beta", 1)
    if beta != 1:
        x = writer.emit("Mul", [x, writer.constant("beta", beta, writer.float_type)])
    axis = unless_default(node, spelled_axis(writer.graph, node), -1)
    writer.finish(node, "Softmax" if node.op == "softmax" else "LogSoftmax", [x], axis=axis)


def _quantize(writer: Writer, node: Node) -> None:
    writer.quantize(writer.reals(node)[0], writer.graph.tensors[node.name])


def _dequantize(writer: Writer, node: Node) -> None:
    writer.real(writer.graph.inputs_of(node)[0], node.name)


def _cast(writer: Writer, node: Node) -> None:
    (x,), (y,) = writer.graph.inputs_of(node), writer.graph.outputs_of(node)
    writer.emit("Cast", [writer.stored(x)], node.outputs, to=ELEMENT_TYPES[y.dtype])


WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    **dict.fromkeys(OP_TYPES, _direct),
    **dict.fromkeys(("relu", "relu6", "clip"), _clamp),
    **dict.fromkeys(("softmax", "log_softmax"), _softmax),
    "rsqrt": lambda writer, node: writer.finish(node, "Reciprocal", [writer.emit("Sqrt", writer.reals(node))]),
    "leaky_relu": _leaky_relu,
    "gelu": _gelu,
    "squared_difference": _squared_difference,
    "select": _select,
    "quantize": _quantize,
    "dequantize": _dequantize,
    "cast": _cast,
}
