"""Elementwise operators and activations as TFLite operators."""

from collections.abc import Callable

from ai_edge_litert import schema_py_generated as schema

from difftest.formats.tflite.writer import Writer, fused_activation
from difftest.graph import Node

_BINARY = {"add": schema.AddOptionsT, "sub": schema.SubOptionsT, "mul": schema.MulOptionsT}


def _binary(writer: Writer, node: Node) -> None:
    writer.finish(node, _BINARY[node.op](fusedActivationFunction=fused_activation(node)))


WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    **dict.fromkeys(_BINARY, _binary),
    **dict.fromkeys(("prelu", "relu", "relu6", "logistic", "quantize", "dequantize"), Writer.finish),
    "softmax": lambda writer, node: writer.finish(node, schema.SoftmaxOptionsT(beta=1.0)),
}
