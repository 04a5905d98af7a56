"""Writes a graph as a .tflite file."""

from collections.abc import Callable

from difftest.formats.defects import plant
from difftest.formats.layout import with_layout
from difftest.formats.tflite import defects, movement, pointwise, reduction, spatial
from difftest.formats.tflite.writer import Writer
from difftest.graph import Graph, Node

WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    **spatial.WRITERS,
    **pointwise.WRITERS,
    **reduction.WRITERS,
    **movement.WRITERS,
}


def write(graph: Graph) -> bytes:
    writer = Writer(with_layout(graph, channels_first=False))
    for node in writer.graph.nodes:
        WRITERS[node.op](writer, node)
    plant(writer, defects.PLANTERS)
    return writer.serialize()
