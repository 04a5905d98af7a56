"""Cuts pieces out of an ONNX model."""

from collections.abc import Iterator, Mapping

import onnx

from difftest.formats.onnx.writer import ELEMENT_TYPES
from difftest.graph import Array, Graph
from difftest.results.errors import Unsupported


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """The names of a node's inputs, and of all that its subgraphs read."""
    yield from filter(None, node.input)
    for body in inner_graphs(node):
        for inner in body.node:
            yield from filter(None, inner.input)


def inner_graphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """A node's subgraphs, at any depth."""
    for attribute in node.attribute:
        for body in (attribute.g, *attribute.graphs):
            if body.node:
                yield body
            for inner in body.node:
                yield from inner_graphs(inner)


class OnnxSource:
    """The Source of an ONNX model.

    `shapes` holds the results of Shape and Size. A piece gets those and the `parameters` as constants.
    """

    format = "onnx"

    def __init__(
        self, data: bytes, model: onnx.ModelProto, shapes: Mapping[str, Array], parameters: Mapping[str, Array]
    ) -> None:
        self.data, self._model, self._shapes, self.parameters = data, model, shapes, parameters
        self._inputs = {value.name for value in model.graph.input}
        self._written = {name for node in model.graph.node for name in node.output}

    def can_expose(self, name: str) -> bool:
        return name in self._written

    def cut(self, graph: Graph, untyped: bool = False) -> bytes:
        """Write the piece that computes `graph`. With `untyped`, its outputs declare no types."""
        if not {*graph.inputs, *graph.outputs} <= self._inputs | self._written:
            raise Unsupported("the piece ends inside one of the file's operators")
        whole, piece = self._model, onnx.ModelProto(ir_version=max(4, self._model.ir_version))
        piece.opset_import.extend(whole.opset_import)
        piece.functions.extend(whole.functions)
        constants = {name: v for name, v in {**self._shapes, **self.parameters}.items() if name not in graph.inputs}
        needed, nodes, given = set(graph.outputs), [], {*graph.inputs, *constants}
        for node in reversed(whole.graph.node):
            if any(name in needed and name not in given for name in node.output):
                nodes.append(node)
                needed.update(reads(node))
        initializers = (*whole.graph.initializer, *(sparse.values for sparse in whole.graph.sparse_initializer))
        if not needed & self._inputs <= given | {tensor.name for tensor in initializers}:
            raise Unsupported("the piece depends on more of the file than its inputs")
        body = piece.graph
        body.name = whole.graph.name or "piece"
        body.node.extend(reversed(nodes))
        body.initializer.extend(tensor for tensor in whole.graph.initializer if tensor.name in needed)
        body.sparse_initializer.extend(t for t in whole.graph.sparse_initializer if t.values.name in needed)
        body.initializer.extend(
            onnx.numpy_helper.from_array(v, name) for name, v in constants.items() if name in needed
        )
        for declarations, names in ((body.input, graph.inputs), (body.output, graph.outputs)):
            for tensor in (graph.tensors[name] for name in names):
                if untyped and declarations is body.output:
                    declarations.add(name=tensor.name)
                elif tensor.dtype in ELEMENT_TYPES:
                    shape = [None] * len(tensor.shape) if tensor.name in graph.dynamic_tensors else tensor.shape
                    declarations.append(
                        onnx.helper.make_tensor_value_info(tensor.name, ELEMENT_TYPES[tensor.dtype], shape)
                    )
                else:
                    raise Unsupported(f"{tensor.name!r} has a type that NumPy lacks")
        return piece.SerializeToString()
