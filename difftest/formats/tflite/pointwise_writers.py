"""Writes elementwise operators and activations as TFLite operators."""

from collections.abc import Callable
from dataclasses import replace

from ai_edge_litert import schema_py_generated as schema

from difftest.formats.tflite.writer import Writer, fused_activation
from difftest.graph import Node
from difftest.results.errors import Unsupported

BINARY = {"add": schema.AddOptionsT, "sub": schema.SubOptionsT, "mul": schema.MulOptionsT, "div": schema.DivOptionsT}
CLIPS = {"relu_n1_to_1": (-1.0, 1.0), "relu_0_to_1": (0.0, 1.0), "relu6": (0.0, 6.0)}
"""TFLite's operators that clip, with their limits."""

WITHOUT_OPTIONS = (
    *("pow", "minimum", "maximum", "squared_difference", "prelu", "quantize", "cast"),
    *("relu", "relu6", "logistic", "tanh", "hard_swish", "exp", "sqrt", "rsqrt", "abs", "neg", "ceil", "floor"),
)
"""The operators that TFLite has under the same name, with the same operands and no options."""


def _binary(writer: Writer, node: Node) -> None:
    options = BINARY[node.op](fusedActivationFunction=fused_activation(node))
    if node.op in ("add", "sub"):
        options.potScaleInt16 = False  # the general kernel, also where all scales are powers of two
    writer.finish(node, options)


def _clip(writer: Writer, node: Node) -> None:
    op = next((op for op, limits in CLIPS.items() if limits == (node.attrs["lowest"], node.attrs["highest"])), None)
    if op is None:
        raise Unsupported("TFLite: there is no clip to these limits")
    writer.finish(replace(node, op=op))


def _select(writer: Writer, node: Node) -> None:
    a, b, condition = writer.graph.inputs_of(node)
    plain = a.shape == b.shape == condition.shape and "defaults" not in node.spelling
    writer.emit("select" if plain else "select_v2", [condition, a, b], writer.graph.outputs_of(node), None)


WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    **dict.fromkeys((*WITHOUT_OPTIONS, "dequantize", "log_softmax"), Writer.finish),
    **dict.fromkeys(BINARY, _binary),
    "clip": _clip,
    "select": _select,
    "leaky_relu": lambda writer, node: writer.finish(node, schema.LeakyReluOptionsT(alpha=node.attrs["alpha"])),
    "gelu": lambda writer, node: writer.finish(node, schema.GeluOptionsT(approximate=node.attrs["approximate"])),
    "softmax": lambda writer, node: writer.finish(node, schema.SoftmaxOptionsT(beta=node.attrs["beta"])),
}
