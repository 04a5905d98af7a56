"""A graph as an ONNX model in QDQ form."""

from collections.abc import Callable

import onnx

from difftest.formats.layout import with_layout
from difftest.formats.onnx import integer, movement, pointwise, reduction, spatial
from difftest.formats.onnx.writer import Writer
from difftest.graph import Graph, Node
from difftest.results.errors import Unsupported

WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    **spatial.WRITERS,
    **pointwise.WRITERS,
    **reduction.WRITERS,
    **movement.WRITERS,
}


def encode(graph: Graph) -> bytes:
    if any(
        t.dtype in ("float16", "float64") or (t.quantization and t.quantization.half) for t in graph.tensors.values()
    ):
        raise Unsupported("ONNX: only float32 is written")
    writer = Writer(with_layout(graph, channels_first=True))
    for node in writer.graph.nodes:
        if not integer.write(writer, node):
            WRITERS[node.op](writer, node)
    return writer.model.SerializeToString()


def check(model: bytes) -> None:
    """Raises if ONNX's own checker and shape inference reject the model."""
    onnx.checker.check_model(model, full_check=True)
