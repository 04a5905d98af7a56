"""The types, ranks and scales that a graph must have to be written as a .tmfile."""

from collections.abc import Iterator

from difftest.formats.constraints import Constraints, activations, has_accumulator_scale
from difftest.graph import Graph, Node
from difftest.ops import operator_of


class TengineConstraints(Constraints):
    """The limits that hold for every operator. Those of one operator are checked by its writer, in export.py."""

    def limits(self, graph: Graph, node: Node) -> Iterator[str]:
        x, *others = tensors = activations(graph, node)
        operands = graph.inputs_of(node)[1:] if operator_of(node).has_weights else []
        weights, biases = operands[:1], operands[1:]
        if not all(1 <= len(tensor.shape) <= 4 for tensor in tensors):
            yield "ranks go from 1 to 4"
        if any(tensor.data is None for tensor in operands):
            yield "weights are constant"
        if x.dtype not in ("uint8", "float32"):
            yield f"{x.dtype} is not written, but only uint8 and float32"
        if any(tensor.dtype != x.dtype for tensor in others + (operands if x.is_float else weights)):
            yield "an operator's tensors have one type"
        if x.is_float:
            return
        for q in (tensor.quantization for tensor in tensors + operands):
            if not (q and q.axis is None and not q.half and q.scale[0] > 0):
                yield "a uint8 tensor has one positive scale"
        if any(bias.dtype != "int32" or not has_accumulator_scale(x, *operands) for bias in biases):
            yield "a bias has the accumulator's scale"
        only_copies = node.op == "reshape" or (node.op == "concatenation" and len(node.inputs) == 1)
        if only_copies and not x.same_encoding(others[-1]):
            yield f"this {node.op} keeps its input's scale and zero point"
