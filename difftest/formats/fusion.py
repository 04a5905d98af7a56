"""Fuses dequantize, operator, bias, activation and quantize into one node, wherever that is possible."""

from contextlib import suppress
from dataclasses import replace

from difftest.formats.assembler import as_bias
from difftest.graph import OPAQUE, Graph, Node
from difftest.ops import operator_of
from difftest.ops.operator import ACTIVATION_RANGE, Invalid


def fused(graph: Graph) -> tuple[Graph, dict[str, str]]:
    """Return the fused graph, and a map from each float tensor that was removed to its quantized equivalent."""
    fusion = _Fusion(graph)
    nodes = [fusion.fuse(node) for node in graph.nodes if node.name not in fusion.absorbed]
    read = {*graph.outputs, *(name for node in nodes for name in node.inputs)}
    nodes = [node for node in nodes if node.op != "dequantize" or node.name in read]
    used = {*graph.inputs, *read, *(name for node in nodes for name in node.outputs)}
    aliases = {old: new for old, new in fusion.aliases.items() if old not in used}
    return replace(graph, tensors={n: t for n, t in fusion.tensors.items() if n in used}, nodes=tuple(nodes)), aliases


class _Fusion:
    """The state of one fusion pass. `absorbed` names the nodes that have become part of an earlier one."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self.tensors = graph, dict(graph.tensors)
        self.absorbed: set[str] = set()
        self.aliases = {node.name: node.inputs[0] for node in graph.nodes if node.op == "dequantize"}
        self._dequantized = dict(self.aliases)

    def _only_reader(self, name: str) -> Node | None:
        """The one node that reads a float tensor, or None if it has other readers or is an output of the graph."""
        readers = self._graph.consumers[name]
        if self.tensors[name].is_float and len(readers) == 1 and name not in self._graph.outputs:
            return readers[0]
        return None

    def _absorb(self, node: Node, reader: Node) -> Node:
        self.absorbed.add(reader.name)
        return replace(node, outputs=reader.outputs)

    def fuse(self, node: Node) -> Node:
        """The node with as much of its bias, activation and conversions fused into it as possible."""
        if node.op in (OPAQUE, "cast", "dequantize"):
            return node
        return self._with_conversions(self._with_activation(self._with_bias(node)))

    def _with_bias(self, node: Node) -> Node:
        """Absorb an add of one constant per channel that follows a weighted node."""
        reader = self._only_reader(node.name)
        if operator_of(node).has_weights and len(node.inputs) == 2 and reader and reader.op == "add":
            shape, axis = self.tensors[node.name].shape, -3 if node.attrs.get("channels_first") else -1
            others = [self.tensors[name] for name in reader.inputs if name != node.name]
            if others and self.tensors[reader.name].shape == shape and node.attrs.get("beta", 1) == 1:
                with suppress(Invalid):
                    bias = as_bias(others[0], f"{reader.name}#bias", shape[axis], axis)
                    self.tensors[bias.name] = bias
                    return self._absorb(replace(node, inputs=(*node.inputs, bias.name)), reader)
        return node

    def _with_activation(self, node: Node) -> Node:
        """Absorb a relu, relu6 or clip that follows the node and has the limits of a fused activation."""
        reader = self._only_reader(node.name)
        if node.attrs.get("activation") == "none" and reader:
            limits = (reader.attrs["lowest"], reader.attrs["highest"]) if reader.op == "clip" else None
            for name, named_limits in ACTIVATION_RANGE.items():
                if name == reader.op or named_limits == limits:
                    return self._absorb(node.with_attrs(activation=name), reader)
        return node

    def _with_conversions(self, node: Node) -> Node:
        """Absorb the dequantizes before the node and the quantizes after it, if every float operand has one."""
        floats = [name for name in node.inputs if self.tensors[name].is_float and self.tensors[name].data is None]
        readers = {name: self._only_reader(name) for name in node.outputs if self.tensors[name].is_float}
        stores = {name: reader.name for name, reader in readers.items() if reader and reader.op == "quantize"}
        if not floats or any(name not in self._dequantized for name in floats) or len(stores) < len(readers):
            return node
        self.absorbed.update(stores.values())
        self.aliases.update(stores)
        inputs = tuple(self._dequantized.get(name, name) for name in node.inputs)
        return replace(node, inputs=inputs, outputs=tuple(stores.get(name, name) for name in node.outputs))
