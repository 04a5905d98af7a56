"""Elementwise operators and activations as ONNX operators."""

from collections.abc import Callable

from difftest.formats.onnx.writer import Writer, unless_default
from difftest.formats.spelling import spelled_axis
from difftest.graph import Node

OP_TYPES = {"add": "Add", "sub": "Sub", "mul": "Mul", "prelu": "PRelu", "logistic": "Sigmoid"}


def _direct(writer: Writer, node: Node) -> None:
    writer.finish(node, OP_TYPES[node.op], writer.reals(node))


def _clamp(writer: Writer, node: Node) -> None:
    writer.finish(node, *writer.clamp(node.op, *writer.reals(node)))


def _softmax(writer: Writer, node: Node) -> None:
    writer.finish(node, "Softmax", writer.reals(node), axis=unless_default(node, spelled_axis(writer.graph, node), -1))


def _quantize(writer: Writer, node: Node) -> None:
    writer.quantize(writer.reals(node)[0], writer.graph.tensors[node.name])


def _dequantize(writer: Writer, node: Node) -> None:
    writer.real(writer.graph.inputs_of(node)[0], node.name)


WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    **dict.fromkeys(OP_TYPES, _direct),
    "relu": _clamp,
    "relu6": _clamp,
    "softmax": _softmax,
    "quantize": _quantize,
    "dequantize": _dequantize,
}
