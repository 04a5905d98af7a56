"""Defects that are planted on purpose. The graph stays valid, and the format's writer spoils its file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from difftest.graph import Defect, Graph, Node, Tensor
from difftest.ops import operator_of
from difftest.results.errors import Unsupported


@dataclass(frozen=True)
class DefectRule:
    """What a defect means, in words, and which nodes can have it. `suits` is given a node and its inputs."""

    meaning: str
    suits: Callable[[Node, list[Tensor]], bool] = lambda node, inputs: True


def _has_weights(node: Node, inputs: list[Tensor]) -> bool:
    return operator_of(node).has_weights and inputs[1].data is not None and inputs[1].data.size > 2


DEFECTS = {
    Defect.MISSING_SCALE: DefectRule("a quantized output has no scale"),
    Defect.ZERO_SCALE: DefectRule("an output's scale is 0"),
    Defect.NAN_SCALE: DefectRule("an output's scale is NaN"),
    Defect.WIDE_ZERO_POINT: DefectRule("an output's zero point lies outside its type"),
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
    """The node that has a planted defect, with the defect, or None if the graph has none."""
    return next(((node, node.defect) for node in graph.nodes if node.defect), None)


def suits(defect: Defect, graph: Graph, node: Node) -> bool:
    """Whether the node can have the defect. Every defect needs an output that is quantized per tensor and no scalar."""
    y = graph.tensors[node.name]
    if y.quantization is None or y.quantization.axis is not None or not y.shape:
        return False
    return DEFECTS[defect].suits(node, graph.inputs_of(node))


def plant(writer: Any, planters: Mapping[str, Callable[[Any, Node], None]]) -> None:
    """Spoil what `writer` has written, if its graph has a defect. `planters` has the format's function for each."""
    if found := defect_of(writer.graph):
        node, defect = found
        if defect not in planters or not suits(defect, writer.graph, node):
            raise Unsupported("the planted defect does not make this format's file invalid")
        planters[defect](writer, node)
