"""Makes one node of dequantize, operator, bias, activation and quantize, wherever it can be."""

from contextlib import suppress
from dataclasses import replace

from difftest.formats.assembler import as_bias
from difftest.graph import OPAQUE, Graph, Node
from difftest.ops import conv
from difftest.ops.operator import ACTIVATION_RANGE, Invalid


def fused(graph: Graph) -> tuple[Graph, dict[str, str]]:
    """The graph, and for each float tensor that went, the quantized one that stands for it."""
    fusion = _Fusion(graph)
    nodes = [fusion.grown(node) for node in graph.nodes if node.name not in fusion.absorbed]
    read = {*graph.outputs, *(name for node in nodes for name in node.inputs)}
    nodes = [node for node in nodes if node.op != "dequantize" or node.name in read]
    used = {*graph.inputs, *read, *(name for node in nodes for name in node.outputs)}
    aliases = {old: new for old, new in fusion.aliases.items() if old not in used}
    return replace(graph, tensors={n: t for n, t in fusion.tensors.items() if n in used}, nodes=tuple(nodes)), aliases


class _Fusion:
    def __init__(self, graph: Graph) -> None:
        self._graph, self.tensors = graph, dict(graph.tensors)
        self.absorbed: set[str] = set()
        self.aliases = {node.name: node.inputs[0] for node in graph.nodes if node.op == "dequantize"}
        self._dequantized = dict(self.aliases)

    def _only_reader(self, name: str) -> Node | None:
        readers = self._graph.consumers[name]
        return (
            readers[0]
            if self.tensors[name].is_float and len(readers) == 1 and name not in self._graph.outputs
            else None
        )

    def _absorb(self, node: Node, reader: Node) -> Node:
        self.absorbed.add(reader.name)
        return replace(node, outputs=reader.outputs)

    def grown(self, node: Node) -> Node:
        if node.op in (OPAQUE, "cast", "dequantize"):
            return node
        return self._with_conversions(self._with_activation(self._with_bias(node)))

    def _with_bias(self, node: Node) -> Node:
        reader = self._only_reader(node.name)
        if node.op in conv.WEIGHTED and len(node.inputs) == 2 and reader and reader.op == "add":
            shape, axis = self.tensors[node.name].shape, -3 if node.attrs.get("channels_first") else -1
            others = [self.tensors[name] for name in reader.inputs if name != node.name]
            if others and self.tensors[reader.name].shape == shape and node.attrs.get("beta", 1) == 1:
                with suppress(Invalid):
                    bias = as_bias(others[0], f"{reader.name}#bias", shape[axis], axis)
                    self.tensors[bias.name] = bias
                    return self._absorb(replace(node, inputs=(*node.inputs, bias.name)), reader)
        return node

    def _with_activation(self, node: Node) -> Node:
        reader = self._only_reader(node.name)
        if node.attrs.get("activation") == "none" and reader:
            limits = (reader.attrs["lowest"], reader.attrs["highest"]) if reader.op == "clip" else None
            for name, own in ACTIVATION_RANGE.items():
                if name == reader.op or own == limits:
                    return self._absorb(node.with_attrs(activation=name), reader)
        return node

    def _with_conversions(self, node: Node) -> Node:
        floats = [name for name in node.inputs if self.tensors[name].is_float and self.tensors[name].data is None]
        readers = {name: self._only_reader(name) for name in node.outputs if self.tensors[name].is_float}
        stores = {name: reader.name for name, reader in readers.items() if reader and reader.op == "quantize"}
        if not floats or any(name not in self._dequantized for name in floats) or len(stores) < len(readers):
            return node
        self.absorbed.update(stores.values())
        self.aliases.update(stores)
        inputs = tuple(self._dequantized.get(name, name) for name in node.inputs)
        return replace(node, inputs=inputs, outputs=tuple(stores.get(name, name) for name in node.outputs))
