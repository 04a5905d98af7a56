"""Cuts pieces out of a .tflite file."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from difftest.formats.tflite.writer import AlignedBuffer, serialized
from difftest.graph import Array, Graph
from difftest.results.errors import Unsupported


def indices(vector: Any) -> list[int]:
    """A flatbuffer's vector of integers as a list, which is empty if the vector is absent."""
    return [] if vector is None else [int(index) for index in vector]


def contents(buffer: Any, data: bytes) -> bytes:
    """The bytes of a buffer, which lie in the flatbuffer or at an offset in the file's `data`."""
    if buffer.offset > 1:
        return data[buffer.offset : buffer.offset + buffer.size]
    return b"" if buffer.data is None else bytes(buffer.data)


class TfliteSource:
    """The Source of a .tflite file.

    `whole` is the file's graph. A piece gets the `folded` shape arithmetic and the `parameters` as constants.
    """

    format = "tflite"

    def __init__(
        self,
        data: bytes,
        model: Any,
        names: Sequence[str],
        whole: Graph,
        folded: Mapping[str, Array],
        parameters: Mapping[str, Array],
    ) -> None:
        self.data = self._original = data
        self.model, self.names, self.parameters = model, names, parameters
        self._whole, self._folded = whole, folded
        self._index = {name: index for index, name in enumerate(names)}

    def can_expose(self, name: str) -> bool:
        return name in self._index

    def _operators(self, graph: Graph, constants: Collection[int]) -> list[Any]:
        """Copies of the file's operators that compute the graph's tensors from its inputs."""
        everything = self.model.subgraphs[0].operators
        given = {*constants, *(self._index[name] for name in graph.inputs)}
        needed = {self._index[name] for name in graph.producers if self.can_expose(name)}
        operators: list[Any] = []
        for operator in reversed(everything):
            if not needed.isdisjoint(indices(operator.outputs)):
                operators.insert(0, copy(operator))
                needed.update(set(indices(operator.inputs)) - given)
        if any(self.model.subgraphs[0].tensors[i].type == schema.TensorType.RESOURCE for i in needed - {-1}):
            raise Unsupported("the piece reads a variable that the rest of the file sets")
        if not needed.isdisjoint(self._index[name] for name in self._whole.inputs):
            raise Unsupported("the piece depends on more of the file than its inputs")
        return operators

    def cut(self, graph: Graph) -> bytes:
        """Write the piece that computes `graph`, with only the operators, tensors and buffers that it uses."""
        if not all(map(self.can_expose, (*graph.inputs, *graph.outputs))):
            raise Unsupported("the piece ends inside one of the file's operators")
        model, body = copy(self.model), copy(self.model.subgraphs[0])
        inputs, outputs = ([self._index[name] for name in names] for names in (graph.inputs, graph.outputs))
        if len(graph.nodes) == len(self._whole.nodes) and set(graph.inputs) == set(self._whole.inputs):
            constants, operators = {}, list(map(copy, body.operators))  # also those that only set a variable
        else:
            constants = {self._index[name]: values for name, values in {**self._folded, **self.parameters}.items()}
            constants = {index: values for index, values in constants.items() if index not in inputs}
            operators = self._operators(graph, constants)
        lists = [(operator, role) for operator in operators for role in ("inputs", "outputs", "intermediates")]
        kept = sorted({*inputs, *outputs, *(i for owner, role in lists for i in indices(getattr(owner, role)))} - {-1})
        position = {-1: -1, **{old: new for new, old in enumerate(kept)}}
        body.inputs, body.outputs = inputs, outputs
        for owner, role in [*lists, (body, "inputs"), (body, "outputs")]:
            if getattr(owner, role) is not None:
                setattr(owner, role, np.array([position[i] for i in indices(getattr(owner, role))], np.int32))
        body.operators, body.tensors = operators, [self._tensor(index, graph) for index in kept]
        model.subgraphs = [body, *model.subgraphs[1:]]
        codes = sorted({operator.opcodeIndex for operator in operators})
        if len(model.subgraphs) == 1:  # a runtime refuses a file that so much as lists an operator that it lacks
            model.operatorCodes = [model.operatorCodes[code] for code in codes]
            for operator in operators:
                operator.opcodeIndex = codes.index(operator.opcodeIndex)
        used = {tensor.buffer for subgraph in model.subgraphs for tensor in subgraph.tensors or ()}
        model.buffers = [
            AlignedBuffer(contents(buffer, self._original) if index in used else b"")
            for index, buffer in enumerate(model.buffers)
        ]
        for index in constants.keys() & position.keys():
            tensor = body.tensors[position[index]]
            tensor.buffer, tensor.shape = len(model.buffers), np.array(constants[index].shape, np.int32)
            model.buffers.append(AlignedBuffer(constants[index].tobytes()))
        model.signatureDefs = model.metadata = model.metadataBuffer = None
        return serialized(model)

    def _tensor(self, index: int, graph: Graph) -> Any:
        """A copy of the file's entry for a tensor, with the name and the fixed shape that it has in the graph."""
        tensor, name = copy(self.model.subgraphs[0].tensors[index]), self.names[index]
        tensor.name, tensor.shapeSignature = name, None
        if name in graph.tensors and graph.tensors[name].data is None:
            tensor.shape = np.array(graph.tensors[name].shape, np.int32)
        return tensor
