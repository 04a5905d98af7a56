"""Rewrites an IR so that it has other outputs."""

from collections.abc import Mapping
from copy import deepcopy
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from difftest.formats.ir.document import joined
from difftest.graph import Array, Graph
from difftest.results.errors import Unsupported


class IrSource:
    """The Source of an IR.

    `places` gives each tensor's layer and port. For a quantized tensor, that is the float output of its FakeQuantize.
    """

    format = "ir"

    def __init__(self, net: Element, weights: bytes, graph: Graph, places: Mapping[str, tuple[str, int]]) -> None:
        self.data = joined(net, weights)
        self.parameters: Mapping[str, Array] = {}
        self._net, self._weights, self._graph, self._places = net, weights, graph, places

    def can_expose(self, name: str) -> bool:
        return name in self._places

    def cut(self, graph: Graph) -> bytes:
        """Write the whole IR with the outputs of `graph`. A smaller piece raises Unsupported."""
        if len(graph.nodes) != len(self._graph.nodes) or not all(map(self.can_expose, graph.outputs)):
            raise Unsupported("an IR is not cut")
        net, weights = deepcopy(self._net), bytearray(self._weights)
        (layers,), (edges,) = net.findall("layers"), net.findall("edges")
        by_name, results = {layer.get("name"): layer for layer in layers}, layers.findall("layer[@type='Result']")
        count = max(int(layer.get("id", 0)) for layer in layers)
        for result in results:
            layers.remove(result)
            for edge in edges.findall(f"edge[@to-layer='{int(result.get('id', 0))}']"):
                edges.remove(edge)

        def add(kind: str, *operands: tuple[str, str], **data: str) -> tuple[str, str]:
            """Append a layer, and return its id and output port. Each operand is such a pair too."""
            nonlocal count
            count += 1
            layer = SubElement(layers, "layer", id=str(count), name=f"difftest{count}", type=kind, version="opset5")
            SubElement(layer, "data", data)
            ports = SubElement(layer, "input")
            for port, (source, source_port) in enumerate(operands):
                SubElement(ports, "port", id=str(port))
                SubElement(
                    edges,
                    "edge",
                    {"from-layer": source, "from-port": source_port, "to-layer": str(count), "to-port": str(port)},
                )
            if kind != "Result":
                SubElement(SubElement(layer, "output"), "port", id=str(len(operands)), precision="UNSPECIFIED")
            return str(count), str(len(operands))

        def constant(values: Array) -> tuple[str, str]:
            weights.extend(bytes(-len(weights) % 8))
            offset, raw = len(weights), np.asarray(values, np.float32).tobytes()
            weights.extend(raw)
            shape = ",".join(map(str, np.shape(values)))
            return add("Const", element_type="f32", shape=shape, offset=str(offset), size=str(len(raw)))

        for name in graph.outputs:
            tensor, (layer_name, position) = graph.tensors[name], self._places[name]
            layer = by_name[layer_name]
            value = layer.get("id", ""), layer.findall("output/port")[position].get("id", "")
            if tensor.quantization:
                steps = add("Add", add("Multiply", value, constant(1 / tensor.scale)), constant(tensor.zero_point))
                value = add("Convert", add("Round", steps, mode="half_to_even"), destination_type=tensor.dtype[0] + "8")
            add("Result", value)
        return joined(net, bytes(weights))
