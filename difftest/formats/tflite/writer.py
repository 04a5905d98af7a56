"""Builds a TFLite flatbuffer."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from difftest.formats.layout import Names
from difftest.formats.tflite.versions import version_of
from difftest.graph import Array, Graph, Node, Tensor


class Writer:
    """Builds the TFLite model of one graph, in `model`, as objects of the schema."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.names = Names(graph)
        self._body = schema.SubGraphT(name="main", tensors=[], operators=[])
        self.model = schema.ModelT(version=3, description="difftest", subgraphs=[self._body])
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self._tensors: dict[str, int] = {}
        self._codes: dict[str, int] = {}

    def _index(self, tensor: Tensor | None) -> int:
        """A tensor's index in the file, or -1 for an absent operand. The tensor is written on first use."""
        if tensor is None:
            return -1
        if tensor.name not in self._tensors:
            self._tensors[tensor.name] = len(self._tensors)
            entry = schema.TensorT(
                name=tensor.name,
                shape=np.array(tensor.shape, np.int32),
                type=getattr(schema.TensorType, tensor.dtype.upper()),
                hasRank=True,
            )
            if tensor.quantization:
                entry.quantization = schema.QuantizationParametersT(
                    scale=np.array(tensor.quantization.scale, np.float32),
                    zeroPoint=np.array(tensor.quantization.zero_point, np.int64),
                    quantizedDimension=tensor.quantization.axis or 0,
                )
            if tensor.data is not None:
                entry.buffer = len(self.model.buffers)
                self.model.buffers.append(AlignedBuffer(_packed(tensor.data, tensor.dtype)))
            self._body.tensors.append(entry)
        return self._tensors[tensor.name]

    def entry(self, name: str) -> Any:
        """The file's entry for a tensor that has been written."""
        return self._body.tensors[self._tensors[name]]

    def integers(self, stem: str, values: Any) -> Tensor:
        """A new int32 constant, for an operand such as a shape or an axis."""
        data = np.array(values, np.int32)
        return Tensor(self.names.fresh(stem), "int32", data.shape, None, data)

    def emit(self, op: str, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], options: Any) -> None:
        """Add an operator. As in the converter's files, all of one kind share the highest version that any needs."""
        if op not in self._codes:
            self._codes[op] = len(self._codes)
            code = getattr(schema.BuiltinOperator, op.upper())
            self.model.operatorCodes.append(
                schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=min(code, 127))
            )
        shared = self.model.operatorCodes[self._codes[op]]
        shared.version = max(shared.version, version_of(op, inputs, outputs[0], options))
        operator = schema.OperatorT(
            opcodeIndex=self._codes[op],
            inputs=np.array([self._index(tensor) for tensor in inputs], np.int32),
            outputs=np.array([self._index(tensor) for tensor in outputs], np.int32),
        )
        if options is not None:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self._body.operators.append(operator)

    def finish(self, node: Node, options: Any = None, *operands: Tensor) -> None:
        """Add `node` under its own name, with `operands` after its inputs."""
        self.emit(node.op, [*self.graph.inputs_of(node), *operands], self.graph.outputs_of(node), options)

    def serialize(self) -> bytes:
        self._body.inputs = [self._index(self.graph.tensors[name]) for name in self.graph.inputs]
        self._body.outputs = [self._index(self.graph.tensors[name]) for name in self.graph.outputs]
        return serialized(self.model)


def serialized(model: Any) -> bytes:
    """Pack a model of the schema's objects into the bytes of a .tflite file."""
    builder = flatbuffers.Builder(4096)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _packed(data: Array, dtype: str) -> bytes:
    """A constant's bytes. int4 comes two to a byte, the first in the low half."""
    if dtype != "int4":
        return data.tobytes()
    halves = np.append(data, np.zeros(data.size % 2, data.dtype)).astype(np.uint8) & 15
    return (halves[::2] | halves[1::2] << 4).tobytes()


class AlignedBuffer:
    """A buffer whose data is aligned to 16 bytes, as the schema demands. The schema's generated Python does not."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def Pack(self, builder: Any) -> int:
        builder.Prep(16, len(self.data))
        data = builder.CreateByteVector(self.data)
        schema.BufferStart(builder)
        if self.data:
            schema.BufferAddData(builder, data)
        return schema.BufferEnd(builder)


def fused_activation(node: Node) -> int:
    """The schema's code for the node's fused activation."""
    return getattr(schema.ActivationFunctionType, node.attrs["activation"].upper())
