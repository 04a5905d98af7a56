"""A graph as a .tflite file."""

from collections.abc import Callable

from difftest.formats.defects import plant
from difftest.formats.layout import with_layout
from difftest.formats.tflite import defects, movement, pointwise, reduction, spatial
from difftest.formats.tflite.rules import objections
from difftest.formats.tflite.writer import Writer
from difftest.graph import Graph, Node
from difftest.results.errors import Unsupported

WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    **spatial.WRITERS,
    **pointwise.WRITERS,
    **reduction.WRITERS,
    **movement.WRITERS,
}


def encode(graph: Graph) -> bytes:
    for rule in objections(graph):
        raise Unsupported(f"TFLite: {rule}")
    writer = Writer(with_layout(graph, channels_first=False))
    for node in writer.graph.nodes:
        WRITERS[node.op](writer, node)
    plant(writer, "tflite", defects.PLANTERS)
    return writer.serialize()
