"""Writes a graph as a .tflite file."""

from collections.abc import Callable

from difftest.formats.defects import plant
from difftest.formats.layout import with_layout
from difftest.formats.tflite import defects, movement_writers, pointwise_writers, reduction_writers, spatial_writers
from difftest.formats.tflite.writer import Writer
from difftest.graph import Graph, Node

WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    **spatial_writers.WRITERS,
    **pointwise_writers.WRITERS,
    **reduction_writers.WRITERS,
    **movement_writers.WRITERS,
}


def write(graph: Graph) -> bytes:
    writer = Writer(with_layout(graph, channels_first=False))
    for node in writer.graph.nodes:
        WRITERS[node.op](writer, node)
    plant(writer, defects.PLANTERS)
    return writer.serialize()
