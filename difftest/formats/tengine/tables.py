"""Reads and writes the tables of a .tmfile: little-endian structures that refer to each other by offset.

The offset 0 means that a table is absent.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from difftest.graph import Shape, Tensor

MAGIC = b"\x02\0\0\0"
DTYPES = ("float32", "float16", "int8", "uint8", "int32", "int16")
VARIABLE, CONSTANT, INPUT = 1, 2, 3
CODES = {
    "BatchNormalization": 1,
    "Concat": 3,
    "Const": 4,
    "Convolution": 5,
    "Dropout": 8,
    "Eltwise": 9,
    "Flatten": 10,
    "FullyConnected": 11,
    "InputOp": 12,
    "Pooling": 16,
    "ReLu": 20,
    "ReLu6": 21,
    "Reshape": 23,
    "Scale": 26,
    "Softmax": 28,
    "Logistic": 33,
    "Tanh": 36,
    "Sigmoid": 37,
    "Noop": 62,
    "HardSwish": 70,
    "Transpose": 77,
    "Clip": 87,
}
ELTWISE = {"mul": 0, "add": 2, "sub": 4, "maximum": 6}
ACTIVATIONS = {"none": -1, "relu": 0, "relu6": 6}


@dataclass(frozen=True)
class TensorEntry:
    """A tensor as the file stores it.

    `pairs` are zero points with their scales. A constant has no `data` in a file without weights.
    """

    offset: int
    name: str
    dtype: int
    kind: int
    shape: Shape | None
    pairs: list[tuple[int, float]]
    data: memoryview | None


@dataclass(frozen=True)
class NodeEntry:
    """A node as the file stores it. `operator` and `parameters` are the offsets of their tables."""

    code: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operator: int
    parameters: int


class File:
    """A parsed .tmfile, whose `inputs` and `outputs` are indices into its `entries`.

    Parsing raises struct.error, LookupError or ValueError if the file is damaged.
    """

    def __init__(self, data: bytes) -> None:
        self.data, self._budget = data, len(data)
        body = self.vector(self.at("I", self.at("I", 8)[0] + 8)[0])[0]
        _, layout, _, inputs, outputs, nodes, tensors, self.buffers = self.at("IiiIIIII", body)
        self.channels_first, buffers = layout == 0, self.vector(self.buffers)
        self.entries = [self._entry(offset, buffers) for offset in self.vector(tensors)]
        self.nodes = list(map(self._node, self.vector(nodes)))
        self.inputs, self.outputs = (
            [tensor for index in self.vector(ends) for tensor in self.nodes[index].outputs]
            for ends in (inputs, outputs)
        )

    def at(self, layout: str, offset: int) -> tuple[Any, ...]:
        """Unpack the table at `offset` by the struct format `layout`."""
        if not offset:
            raise ValueError("a table is missing")
        return struct.unpack_from("<" + layout, self.data, offset)

    def vector(self, offset: int, item: str = "I") -> tuple[int, ...]:
        """Read a vector, which starts with its length. All vectors together may not be longer than the file."""
        count = self.at("I", offset)[0] if offset else 0
        self._budget -= count
        if self._budget < 0:
            raise ValueError("its tables are longer than the file")
        return self.at(f"{count}{item}", offset + 4) if count else ()

    def _bytes(self, offset: int) -> memoryview | None:
        size, start = self.at("II", offset)
        if start and start + size > len(self.data):
            raise ValueError("it ends inside a buffer")
        return memoryview(self.data)[start : start + size] if start else None

    def _entry(self, offset: int, buffers: Sequence[int]) -> TensorEntry:
        _, buffer, dims, name, pairs, _, kind, dtype = self.at("IIIIIiii", offset)
        text = bytes(((name and self._bytes(name)) or b"")[:1024]).partition(b"\0")[0].decode(errors="replace")
        shape, data = self.vector(dims, "i") or None, self._bytes(buffers[buffer]) if kind == CONSTANT else None
        return TensorEntry(offset, text, dtype, kind, shape, [self.at("if", pair) for pair in self.vector(pairs)], data)

    def _node(self, offset: int) -> NodeEntry:
        _, inputs, outputs, operator = self.at("IIII", offset)
        _, code, parameters = self.at("III", operator)
        return NodeEntry(code, self.vector(inputs), self.vector(outputs), operator, parameters)


class Writer:
    """Builds a .tmfile with channels first. A method that writes a table returns its offset.

    New tables are appended to an `earlier` file, so that the offsets of its own tables stay valid.
    """

    def __init__(self, earlier: bytes = MAGIC + bytes(8)) -> None:
        self._data = bytearray(earlier)
        self.indices: dict[str, int] = {}
        self._tensors: list[int] = []
        self._buffers: list[int] = []
        self._nodes: list[int] = []
        self._writers: dict[str, int] = {}

    def put(self, layout: str, *values: object) -> int:
        """Write a table of `values`, packed by the struct format `layout`."""
        return self._raw(struct.pack("<" + layout, *values), 4)

    def _raw(self, data: bytes, alignment: int) -> int:
        self._data += bytes(-len(self._data) % alignment) + data
        return len(self._data) - len(data)

    def vector(self, values: Sequence[int], item: str = "I") -> int:
        return self.put(f"I{len(values)}{item}", len(values), *values)

    def _bytes(self, data: bytes, alignment: int = 4) -> int:
        return self.put("II", len(data), self._raw(data, alignment))

    def _text(self, text: str) -> int:
        return self._bytes(text.encode() + b"\0")

    def operator(self, name: str, layout: str = "", *parameters: object) -> int:
        return self.put("III", 1, CODES[name], self.put(layout, *parameters) if layout else 0)

    def adopt(self, name: str, offset: int, kind: int) -> None:
        """Add a tensor whose table is already at `offset`. An input or a constant also gets the node that writes it."""
        self.indices[name] = len(self._tensors)
        self._tensors.append(offset)
        if kind != VARIABLE:
            self.node(self.operator("Const" if kind == CONSTANT else "InputOp"), (), [name])

    def tensor(self, tensor: Tensor, kind: int) -> None:
        q, buffer = tensor.quantization, len(self._buffers)
        if tensor.data is not None:
            self._buffers.append(self._bytes(tensor.data.tobytes(), 16))
        pairs = self.vector([self.put("ifi", *pair, 8) for pair in zip(q.zero_point, q.scale)]) if q else 0
        dims, name, dtype = self.vector(tensor.shape, "i"), self._text(tensor.name), DTYPES.index(tensor.dtype)
        self.adopt(
            tensor.name, self.put("IIIIIiii", len(self._tensors), buffer, dims, name, pairs, 0, kind, dtype), kind
        )

    def node(self, operator: int, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        read, written = (self.vector([self.indices[name] for name in names]) for names in (inputs, outputs))
        self._writers.update(dict.fromkeys(outputs, len(self._nodes)))
        self._nodes.append(self.put("7I", len(self._nodes), read, written, operator, self._text(outputs[0]), 0, 0))

    def finish(self, inputs: Sequence[str], outputs: Sequence[str], buffers: int | None = None) -> bytes:
        """Write the graph's own table, and return the file. `buffers` is the offset of the earlier file's buffers."""
        ends = [self.vector(list(dict.fromkeys(self._writers[name] for name in names))) for names in (inputs, outputs)]
        lists = self.vector(self._nodes), self.vector(self._tensors), buffers or self.vector(self._buffers)
        body = self.put("10I", 0, 0, 0, *ends, *lists, 0, 0)
        struct.pack_into("<I", self._data, 8, self.put("4I", 0, 0, self.vector([body]), 0))
        return bytes(self._data)
