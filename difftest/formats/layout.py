"""Rewrites a graph so that all its spatial nodes have the channel order that a format demands."""

from dataclasses import replace

from difftest.graph import Graph, Node, Shape, Tensor
from difftest.ops.window import TO_FIRST, TO_LAST

_DEPTHWISE_WEIGHTS = {True: (3, 0, 1, 2), False: (1, 2, 3, 0)}
"""The permutation that depthwise weights need, by whether channels are to come first."""


class Names:
    """Hands out tensor names that the graph does not use."""

    def __init__(self, graph: Graph) -> None:
        self._taken = set(graph.tensors)

    def fresh(self, stem: str) -> str:
        """An unused name: `stem` itself, or `stem` with a number after it."""
        name, count = stem, 1
        while name in self._taken:
            count += 1
            name = f"{stem}{count}"
        self._taken.add(name)
        return name


def with_layout(graph: Graph, channels_first: bool) -> Graph:
    """The graph with every spatial node in the given channel order. It is the same object if nothing changes.

    Constants are stored transposed. Other tensors pass through transposes of their stored values.
    """
    if all(node.attrs.get("channels_first", channels_first) == channels_first for node in graph.nodes):
        return graph
    there, back = (TO_FIRST, TO_LAST) if channels_first else (TO_LAST, TO_FIRST)
    names = Names(graph)
    tensors = dict(graph.tensors)
    nodes: list[Node] = []

    def declare_transposed(tensor: Tensor, permutation: Shape) -> str:
        name = names.fresh(tensor.name + ("_nchw" if channels_first else "_nhwc"))
        tensors[name] = tensor.transposed(name, permutation)
        return name

    def transpose(source: str, result: str, permutation: Shape) -> None:
        nodes.append(Node("transpose", (source,), (result,), {"permutation": permutation}, frozenset({"bare"})))

    for node in graph.nodes:
        if node.attrs.get("channels_first", channels_first) == channels_first:
            nodes.append(node)
            continue
        inputs = list(node.inputs)
        weights = _DEPTHWISE_WEIGHTS[channels_first] if node.op == "depthwise_conv_2d" else there
        for position, (tensor, permutation) in enumerate(zip(graph.inputs_of(node), (there, weights))):
            inputs[position] = declare_transposed(tensor, permutation)
            if tensor.data is None:
                transpose(tensor.name, inputs[position], permutation)
        result = declare_transposed(tensors[node.name], there)
        nodes.append(replace(node.with_attrs(channels_first=channels_first), inputs=tuple(inputs), outputs=(result,)))
        transpose(result, node.name, back)
    return replace(graph, tensors=tensors, nodes=tuple(nodes))
