"""Finds each quantized node's twin in a float model, which may fuse biases and activations differently."""

from dataclasses import replace

import numpy as np

from difftest.graph import OPAQUE, Graph, Node, Tensor
from difftest.ops import operator_of, operators_where

_CLAMPS = operators_where(lambda op: op.clamps)


def pair(graph: Graph, floats: Graph) -> dict[str, Node]:
    """Map the name of each node of `graph` to its twin in `floats`. A node that has none is left out.

    The twin is the float node of the same kind and shapes that reads the twins of the node's inputs, or else has its
    name. A node that the float model does not need, or has fused into another, is its own twin.
    """
    twins: dict[str, Node] = {}
    same = dict(zip(graph.inputs, floats.inputs))  # for each tensor, the float tensor that holds the same values
    inside: set[str] = set()  # the nodes that the float model has fused into an earlier one
    for node in graph.nodes:
        read = [same.get(t.name) for t in graph.inputs_of(node) if t.data is None]
        if operator_of(node).converts or operator_of(node).on_stored_values or node.name in inside:
            twins[node.name] = node
            same.update(zip(node.outputs, filter(None, read)))
            continue
        nearby = [*floats.consumers.get(next(iter(read), None) or "", ()), floats.producers.get(node.name)]
        fitting = [
            other
            for other in filter(None, nearby)
            if _outline(graph, node) == _outline(floats, other)
            and (other.name == node.name or read == [t.name for t in floats.inputs_of(other) if t.data is None])
        ]
        if fitting:
            twin = min(fitting, key=lambda other: _distance(graph.inputs_of(node), floats.inputs_of(other)))
            same.update(zip(node.outputs, twin.outputs))
            if node.op != OPAQUE:
                twins[node.name] = _fused_alike(graph, node, floats, twin, same, inside)
    return twins


def _only_reader(graph: Graph, node: Node, ops: tuple[str, ...]) -> Node | None:
    """The node that reads this node's output, if there is just one and its operator is among `ops`."""
    readers = graph.consumers[node.name]
    return readers[0] if len(readers) == 1 and readers[0].op in ops else None


def _fused_alike(graph: Graph, node: Node, floats: Graph, twin: Node, same: dict[str, str], inside: set[str]) -> Node:
    """Return `twin`, changed so that it fuses what `node` does.

    It loses a bias or an activation that follows `node` as a node of its own, whose name is added to `inside`. It gains
    a relu that only the range of `node` enforces.
    """
    last = node
    twin = replace(twin)  # a copy, since callers take `twin is node` to mean that there is no float twin
    fused = twin.attrs.get("activation", "none") != "none"
    if len(twin.inputs) > len(node.inputs) and (bias := _only_reader(graph, node, ("add",))):
        last, twin = bias, replace(twin.with_attrs(activation="none"), inputs=twin.inputs[:2])
        inside.add(bias.name)
    clamp = _only_reader(graph, last, _CLAMPS)
    if fused and clamp and last.attrs.get("activation") == "none":
        inside.add(clamp.name)
        return twin.with_attrs(activation="none")
    dropped = _only_reader(floats, twin, ("relu", "relu6"))
    if dropped and not clamp:
        same[node.name] = dropped.name
        return twin.with_attrs(activation=dropped.op) if "activation" in twin.attrs else twin
    return twin


def _outline(graph: Graph, node: Node) -> object:
    """What twins must have in common: the operator, and the shapes of the computed inputs and of the outputs."""
    variables = [t.shape for t in graph.inputs_of(node) if t.data is None]
    return node.label, variables, [t.shape for t in graph.outputs_of(node)]


def _distance(ours: list[Tensor], theirs: list[Tensor]) -> float:
    """How much the constant operands of two nodes differ, to choose among several possible twins."""
    pairs = [(a, b) for a, b in zip(ours, theirs) if a.data is not None and b.data is not None and a.shape == b.shape]
    return sum(float(np.abs(a.real_data - b.real_data).mean()) for a, b in pairs)
