"""A graph as a .tflite file."""

from collections.abc import Callable
from itertools import chain

from difftest.formats.layout import with_layout
from difftest.formats.tflite import movement, pointwise, reduction, spatial
from difftest.formats.tflite.rules import broken_rules, limits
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
    for node in graph.nodes:
        for rule in chain(limits(graph, node), (rule for _, rule in broken_rules(graph, node))):
            raise Unsupported(f"TFLite: {rule}")
    writer = Writer(with_layout(graph, channels_first=False))
    for node in writer.graph.nodes:
        WRITERS[node.op](writer, node)
    return writer.serialize()
