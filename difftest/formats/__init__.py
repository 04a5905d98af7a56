"""Writing graphs as model files."""

from collections.abc import Collection
from importlib import import_module

from difftest.graph import OPAQUE, Graph
from difftest.ops import OPERATORS
from difftest.results.errors import Unsupported

# Imported on first use: `onnx` alone takes longer to import than the rest of difftest.
_ENCODERS = {
    "onnx": "difftest.formats.onnx.export",
    "tflite": "difftest.formats.tflite.export",
    "tmfile": "difftest.formats.tengine.export",
    "graph": "difftest.graph.stored",
}
CHANNELS_FIRST = {"onnx": True, "tflite": False, "tmfile": True}
"""The order that a format's spatial operators demand."""


def operators(format: str) -> Collection[str]:
    """Those that can be written."""
    return import_module(_ENCODERS[format]).WRITERS if format == "tmfile" else OPERATORS


def encode(graph: Graph, format: str) -> bytes:
    """Raises Unsupported when the format cannot say the same thing."""
    for node in graph.nodes:
        if node.op == OPAQUE:
            raise Unsupported(f"{node.label} has no translation")
    return import_module(_ENCODERS[format]).encode(graph)
