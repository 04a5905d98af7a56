"""Writes a graph as an ONNX model: in QDQ form, unless a node is spelled as a QLinear or integer operator."""

from collections.abc import Callable

from difftest.formats.defects import plant
from difftest.formats.layout import with_layout
from difftest.formats.onnx import (
    defects,
    integer_writers,
    movement_writers,
    pointwise_writers,
    reduction_writers,
    spatial_writers,
)
from difftest.formats.onnx.writer import Writer
from difftest.graph import Graph, Node

WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    **spatial_writers.WRITERS,
    **pointwise_writers.WRITERS,
    **reduction_writers.WRITERS,
    **movement_writers.WRITERS,
}


def write(graph: Graph) -> bytes:
    writer = Writer(with_layout(graph, channels_first=True))
    for node in writer.graph.nodes:
        if not integer_writers.write(writer, node):
            WRITERS[node.op](writer, node)
    plant(writer, defects.PLANTERS)
    return writer.model.SerializeToString()
