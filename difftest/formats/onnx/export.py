"""Writes a graph as an ONNX model: in QDQ form, unless a node is spelled as a QLinear or integer operator."""

from collections.abc import Callable

from difftest.formats.defects import plant
from difftest.formats.layout import with_layout
from difftest.formats.onnx import defects, integer, movement, pointwise, reduction, spatial
from difftest.formats.onnx.writer import Writer
from difftest.graph import Graph, Node

WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    **spatial.WRITERS,
    **pointwise.WRITERS,
    **reduction.WRITERS,
    **movement.WRITERS,
}


def write(graph: Graph) -> bytes:
    writer = Writer(with_layout(graph, channels_first=True))
    for node in writer.graph.nodes:
        if not integer.write(writer, node):
            WRITERS[node.op](writer, node)
    plant(writer, defects.PLANTERS)
    return writer.model.SerializeToString()
