"""Immutable quantized graphs and the cases made of them."""

from difftest.graph.case import OPAQUE, Case, Graph, Node, Spelling, Values
from difftest.graph.tensor import INTEGER_RANGE, Array, Quantization, Shape, Tensor

__all__ = [
    "INTEGER_RANGE",
    "OPAQUE",
    "Array",
    "Case",
    "Graph",
    "Node",
    "Quantization",
    "Shape",
    "Spelling",
    "Tensor",
    "Values",
]
