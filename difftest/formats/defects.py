"""Defects that are planted on purpose. The graph stays valid, and the exporter spoils the file that it writes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from difftest.graph import Defect, Graph, Node, Tensor
from difftest.ops import conv
from difftest.results.errors import Unsupported


@dataclass(frozen=True)
class DefectRule:
    """It makes a file of each of `formats` invalid by that format's specification, in a node that it `suits`."""

    meaning: str
    formats: tuple[str, ...] = ("onnx", "tflite")
    suits: Callable[[Node, list[Tensor]], bool] = lambda node, inputs: True


def _has_weights(node: Node, inputs: list[Tensor]) -> bool:
    return node.op in conv.WEIGHTED and inputs[1].data is not None and inputs[1].data.size > 2


DEFECTS = {
    Defect.MISSING_SCALE: DefectRule("a quantized output has no scale"),
    Defect.ZERO_SCALE: DefectRule("an output's scale is 0", ("tflite",)),
    Defect.NAN_SCALE: DefectRule("an output's scale is NaN", ("tflite",)),
    Defect.WIDE_ZERO_POINT: DefectRule("an output's zero point lies outside its type", ("tflite",)),
    Defect.SCALE_COUNT: DefectRule("an output has two more scales than its first axis has indices"),
    Defect.SCALE_AXIS: DefectRule("an output is quantized along an axis that it does not have"),
    Defect.SHORT_WEIGHTS: DefectRule("the weights hold half the data that their shape needs", suits=_has_weights),
    Defect.SHORT_BIAS: DefectRule(
        "the bias has one element fewer than there are channels",
        suits=lambda node, inputs: _has_weights(node, inputs) and len(inputs) == 3 and inputs[2].shape[0] > 2,
    ),
    Defect.MISSING_OPERAND: DefectRule(
        "an operator on two tensors is given one", suits=lambda node, inputs: node.op in ("add", "sub", "mul")
    ),
}


def defect_of(graph: Graph) -> tuple[Node, Defect] | None:
    return next(((node, node.defect) for node in graph.nodes if node.defect), None)


def can_plant(graph: Graph, node: Node, name: Defect, format: str) -> bool:
    y, defect = graph.tensors[node.name], DEFECTS[name]
    plain = y.quantization is not None and y.quantization.axis is None and bool(y.shape)
    return plain and format in defect.formats and defect.suits(node, graph.inputs_of(node))


def plant(writer: Any, format: str, planters: Mapping[str, Callable[[Any, Node], None]]) -> None:
    """Spoil what an exporter's `writer` has written, if its graph asks for that."""
    if found := defect_of(writer.graph):
        if not can_plant(writer.graph, *found, format):
            raise Unsupported("the planted defect does not make this format's file invalid")
        planters[found[1]](writer, found[0])
