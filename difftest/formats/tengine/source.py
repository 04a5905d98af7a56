"""Cuts pieces out of a .tmfile."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from difftest.formats.tengine.tables import CONSTANT, INPUT, VARIABLE, File, NodeEntry, Writer
from difftest.graph import Array, Graph, Tensor
from difftest.results.errors import Unsupported


class TengineSource:
    """The Source of a .tmfile. `declared` are the file's tensors, with the shapes that were found for them."""

    format = "tmfile"

    def __init__(self, file: File, declared: Sequence[Tensor]) -> None:
        self.data, self._file, self._declared = file.data, file, declared
        self.parameters: Mapping[str, Array] = {}
        self._index = {tensor.name: index for index, tensor in enumerate(declared)}

    def can_expose(self, name: str) -> bool:
        return name in self._index

    def cut(self, graph: Graph) -> bytes:
        """Write the piece that computes `graph`. Its tables are appended to the file, and share its weights."""
        if not all(map(self.can_expose, (*graph.inputs, *graph.outputs))):
            raise Unsupported("the piece ends inside one of the file's operators")
        inputs = [self._index[name] for name in graph.inputs]
        nodes: list[NodeEntry] = []
        needed = {self._index[name] for name in graph.producers if self.can_expose(name)}
        for node in reversed(self._file.nodes):
            if node.inputs and not needed.isdisjoint(node.outputs):
                nodes.append(node)
                needed.update(set(node.inputs) - set(inputs))
        writer = Writer(self._file.data)
        for index in sorted({*inputs, *(index for node in nodes for index in node.inputs + node.outputs)}):
            entry, tensor = self._file.entries[index], self._declared[index]
            if entry.kind == CONSTANT:
                writer.adopt(tensor.name, entry.offset, CONSTANT)
            else:
                writer.tensor(replace(tensor, data=None), INPUT if index in inputs else VARIABLE)
        for node in reversed(nodes):
            writer.node(
                node.operator, *([self._declared[i].name for i in ends] for ends in (node.inputs, node.outputs))
            )
        return writer.finish(graph.inputs, graph.outputs, self._file.buffers)
