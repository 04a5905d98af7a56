"""Writing graphs as model files."""

from importlib import import_module

from difftest.graph import OPAQUE, Graph
from difftest.results.errors import Unsupported

# Imported on first use: `onnx` alone takes longer to import than the rest of difftest.
_ENCODERS = {
    "onnx": "difftest.formats.onnx.export",
    "tflite": "difftest.formats.tflite.export",
    "graph": "difftest.graph.stored",
}


def encode(graph: Graph, format: str) -> bytes:
    """Raises Unsupported when the format cannot say the same thing."""
    for node in graph.nodes:
        if node.op == OPAQUE:
            raise Unsupported(f"{node.label} has no translation")
    return import_module(_ENCODERS[format]).encode(graph)
