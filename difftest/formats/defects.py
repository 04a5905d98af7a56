"""Defects that are planted on purpose. The graph stays valid: a node's flag has the exporter spoil what it writes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from difftest.graph import Graph, Node, Tensor
from difftest.ops import conv
from difftest.results.errors import Unsupported


@dataclass(frozen=True)
class Defect:
    """It makes a file of each of `formats` invalid by that format's specification, in a node that it `suits`."""

    meaning: str
    formats: tuple[str, ...] = ("onnx", "tflite")
    suits: Callable[[Node, list[Tensor]], bool] = lambda node, inputs: True


def _has_weights(node: Node, inputs: list[Tensor]) -> bool:
    return node.op in conv.WEIGHTED and inputs[1].data is not None and inputs[1].data.size > 2


DEFECTS = {
    "missing_scale": Defect("a quantized output has no scale"),
    "zero_scale": Defect("an output's scale is 0", ("tflite",)),
    "nan_scale": Defect("an output's scale is NaN", ("tflite",)),
    "wide_zero_point": Defect("an output's zero point lies outside its type", ("tflite",)),
    "scale_count": Defect("an output has two more scales than its first axis has indices"),
    "scale_axis": Defect("an output is quantized along an axis that it does not have"),
    "short_weights": Defect("the weights hold half the data that their shape needs", suits=_has_weights),
    "short_bias": Defect(
        "the bias has one element fewer than there are channels",
        suits=lambda node, inputs: _has_weights(node, inputs) and len(inputs) == 3 and inputs[2].shape[0] > 2,
    ),
    "missing_operand": Defect(
        "an operator on two tensors is given one", suits=lambda node, inputs: node.op in ("add", "sub", "mul")
    ),
}


def defect_of(graph: Graph) -> tuple[Node, str] | None:
    return next(((node, flag) for node in graph.nodes for flag in node.spelling if flag in DEFECTS), None)


def can_plant(graph: Graph, node: Node, name: str, format: str) -> bool:
    y, defect = graph.tensors[node.name], DEFECTS[name]
    plain = y.quantization is not None and y.quantization.axis is None and bool(y.shape)
    return plain and format in defect.formats and defect.suits(node, graph.inputs_of(node))


def plant(writer: Any, format: str, planters: Mapping[str, Callable[[Any, Node], None]]) -> None:
    """Spoil what an exporter's `writer` has written, if its graph asks for that."""
    if found := defect_of(writer.graph):
        if not can_plant(writer.graph, *found, format):
            raise Unsupported("the planted defect does not make this format's file invalid")
        planters[found[1]](writer, found[0])
