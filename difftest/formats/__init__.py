"""Writing graphs as model files."""

from importlib import import_module

from difftest.graph import Graph

# Imported on first use: `onnx` alone takes longer to import than the rest of difftest.
_ENCODERS = {
    "onnx": "difftest.formats.onnx.export",
    "tflite": "difftest.formats.tflite.export",
    "graph": "difftest.graph.stored",
}


def encode(graph: Graph, format: str) -> bytes:
    """Raises Unsupported when the format cannot say the same thing."""
    return import_module(_ENCODERS[format]).encode(graph)
