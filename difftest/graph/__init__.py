"""Immutable quantized graphs and the cases made of them."""

from difftest.graph.case import OPAQUE, Case, Defect, Graph, Node, Setting, Spelling, Values
from difftest.graph.tensor import INTEGER_RANGE, Array, Quantization, Shape, Tensor

__all__ = [
    "INTEGER_RANGE",
    "OPAQUE",
    "Array",
    "Case",
    "Defect",
    "Graph",
    "Node",
    "Quantization",
    "Setting",
    "Shape",
    "Spelling",
    "Tensor",
    "Values",
]
