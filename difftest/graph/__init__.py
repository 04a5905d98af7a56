"""Immutable quantized graphs and the cases made of them."""

from difftest.graph.case import OPAQUE, Case, Defect, Graph, Node, Setting, Spelling, Values
from difftest.graph.dtype import DTYPES, OTHER, Array, DType, dtype_named
from difftest.graph.tensor import Quantization, Shape, Tensor

__all__ = [
    "DTYPES",
    "OPAQUE",
    "OTHER",
    "Array",
    "Case",
    "DType",
    "Defect",
    "Graph",
    "Node",
    "Quantization",
    "Setting",
    "Shape",
    "Spelling",
    "Tensor",
    "Values",
    "dtype_named",
]
