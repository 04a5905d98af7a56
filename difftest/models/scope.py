"""Which nodes of a graph count as quantized arithmetic, and so must be judged before a target can pass."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from difftest.formats.model import Model
from difftest.graph import OPAQUE, Graph, Node
from difftest.ops import operator_of, operators_where

_KEEPS_VALUES = operators_where(lambda op: op.moves_values or op.clamps or op.on_stored_values)
"""The operators across which optimizers move a quantize or a dequantize, or which they fold into it."""


def is_float_model(model: Model) -> bool:
    """Whether the file holds no quantized weights or operators of any kind. An input may be 8-bit pixels."""
    graph = model.graph
    if model.has_quantized_constants or model.left_out or any(node.attrs.get("quantized") for node in graph.nodes):
        return False
    if any(t.quantization or (t.may_be_quantized and t.name not in graph.inputs) for t in graph.tensors.values()):
        return False
    return any(tensor.is_float for tensor in graph.tensors.values())


def with_conversions(graph: Graph, node: Node) -> list[Node]:
    """The node, with the dequantizes that feed it and the quantizes that it feeds, in execution order.

    Together they are what a runtime takes for one quantized operator. The nodes between them come along.
    """
    found = {other.name: other for other in (*_conversions_before(graph, node), *_conversions_after(graph, node))}
    return sorted({**found, node.name: node}.values(), key=lambda each: graph.positions[each.name])


_FARTHEST = 4
"""A conversion behind more nodes than this belongs to another operator."""


def _conversions_before(graph: Graph, node: Node, distance: int = _FARTHEST) -> Iterator[Node]:
    """The dequantizes that feed a node, with the nodes between them and it."""
    for name in dict.fromkeys(node.inputs):
        writer = graph.producers.get(name)
        if writer is None or not graph.tensors[name].is_float:
            continue
        if any(tensor.may_be_quantized for tensor in graph.inputs_of(writer)):
            if writer.op in ("dequantize", *_KEEPS_VALUES):
                yield writer
        elif distance and writer.op in _KEEPS_VALUES:
            earlier = list(_conversions_before(graph, writer, distance - 1))
            if earlier:
                yield from (*earlier, writer)


def _conversions_after(graph: Graph, node: Node, distance: int = _FARTHEST) -> Iterator[Node]:
    """The quantizes that a node feeds, with the nodes between it and them."""
    for reader in (reader for y in graph.outputs_of(node) if y.is_float for reader in graph.consumers[y.name]):
        if reader.op == "quantize":
            yield reader
        elif distance and reader.op in _KEEPS_VALUES:
            later = list(_conversions_after(graph, reader, distance - 1))
            if later:
                yield from (reader, *later)


def is_quantized(graph: Graph, node: Node) -> bool:
    """Whether the node reads or writes a quantized tensor or weight, directly or through a conversion."""
    tensors = (*graph.inputs_of(node), *graph.outputs_of(node))
    if node.attrs.get("quantized") or any(tensor.may_be_quantized for tensor in tensors):
        return True
    return len(with_conversions(graph, node)) > 1


def is_waived(node: Node, waived: Collection[str]) -> bool:
    """Whether the user has excused the node from being judged. Only an opaque one can be. `waived` is in lower case."""
    return node.op == OPAQUE and node.label.lower() in waived


def unjudged(graph: Graph, waived: Collection[str] = ()) -> list[Node]:
    """The nodes that keep any target from passing: quantized ones whose meaning is not known."""
    unknown = (node for node in graph.nodes if node.op == OPAQUE and not is_waived(node, waived))
    return [node for node in unknown if is_quantized(graph, node)]


def is_weight_layer(graph: Graph, node: Node) -> bool:
    """Whether the node multiplies by, or looks up in, a constant matrix or kernel."""
    if node.op == OPAQUE:
        return bool(node.attrs.get("weights"))
    if node.op == "batch_matmul":
        return any(tensor.data is not None for tensor in graph.inputs_of(node))
    return operator_of(node).has_weights


def is_weight_only(graph: Graph, node: Node) -> bool:
    """Whether the node multiplies a float input by quantized weights. Runtimes may round that input on the fly."""
    if not operator_of(node).sums_products:
        return False
    operands = graph.inputs_of(node)[:2]
    floats = [tensor for tensor in operands if tensor.is_float and tensor.data is None]
    return bool(floats) and any(tensor.data is not None and tensor.is_or_was_quantized for tensor in operands)


def with_opaque_weight_only(graph: Graph) -> Graph:
    """The graph with its weight-only layers made opaque.

    This is for a target that rounds their inputs on the fly, since there are no bounds for that.
    """
    nodes = []
    for node in graph.nodes:
        if is_weight_only(graph, node):
            computed = tuple(tensor.name for tensor in graph.inputs_of(node) if tensor.data is None)
            node = Node(OPAQUE, computed, node.outputs, {"name": node.op, "quantized": True, "weights": True})
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))
