"""Edges on which an optimizer may legally skip a rounding."""

from collections.abc import Iterator
from dataclasses import dataclass

from difftest.graph import Graph, Node


@dataclass(frozen=True)
class Shortcut:
    """The node `reader` may see `tensor` clamped but not rounded, and then moved by up to `blur` of its steps."""

    tensor: str
    reader: str
    blur: float = 0.0


def _edges(graph: Graph) -> Iterator[tuple[Node, str, Node]]:
    """(writer, tensor, reader), for the tensors that are rounded at all."""
    for name, writer in graph.producers.items():
        if graph.tensors[name].quantization:
            for reader in graph.consumers[name]:
                yield writer, name, reader


def _requantizes(graph: Graph, node: Node) -> bool:
    """A quantize, or a dequantize that feeds one."""
    readers = graph.consumers[node.name] if node.op == "dequantize" else [node]
    return any(reader.op == "quantize" for reader in readers)


def merged_pairs(graph: Graph) -> Iterator[Shortcut]:
    """ONNX Runtime turns Q, DQ, Q, DQ into one pair, over the range that the two share.

    Neither rounding then happens. One rounding to the merged grid, which is at least as fine, takes their place.
    """
    for writer, name, reader in _edges(graph):
        if writer.op == "quantize":
            yield Shortcut(name, reader.name, 0.5)
        elif _requantizes(graph, reader):
            yield Shortcut(name, reader.name)


def fused_post_ops(graph: Graph) -> Iterator[Shortcut]:
    """OpenVINO fuses what follows a convolution into it, and drops the rounding in between."""
    for writer, name, reader in _edges(graph):
        after_conv = writer.op in ("conv_2d", "depthwise_conv_2d") and reader.op in ("add", "depthwise_conv_2d")
        if after_conv or _requantizes(graph, reader):
            yield Shortcut(name, reader.name)
