"""The stored form of graphs and cases: versioned JSON, described in docs/graphs.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from difftest.graph.case import Case, Defect, Graph, Node, Setting, Spelling
from difftest.graph.dtype import Array, dtype_named
from difftest.graph.tensor import Quantization, Shape, Tensor

VERSION = 1
_DEFECTS = frozenset(Defect)

_Number = bool | int | float


class _Tensor(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A tensor as the file holds it, with its data as a flat list."""

    name: str
    dtype: str
    shape: Shape
    quantization: Quantization | None = None
    data: list[_Number] | None = None
    from_quantized: bool = False


@dataclass
class _Node:
    """A node as the file holds it. Its defect is listed among the flags of its spelling."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    spelling: frozenset[str] = frozenset()


class _Case(msgspec.Struct, forbid_unknown_fields=True):
    """A case as the file holds it. The graph's settings are listed among the flags of its spelling, as KEY=VALUE."""

    version: int
    spelling: Spelling
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: list[_Node]
    tensors: list[_Tensor]
    samples: list[dict[str, list[_Number]]]


class _Header(msgspec.Struct):
    """The part of the file that is read first, to refuse a later version with a clear message."""

    version: int


def encode(graph: Graph, samples: Sequence[dict[str, list[_Number]]] = ()) -> bytes:
    """Write a graph, and any samples, as compact JSON. Equal graphs give equal bytes."""
    tensors = [
        _Tensor(
            t.name,
            t.dtype,
            t.shape,
            t.quantization,
            None if t.data is None else t.data.ravel().tolist(),
            t.from_quantized,
        )
        for t in graph.tensors.values()
    ]
    nodes = [
        _Node(n.op, n.inputs, n.outputs, n.attrs, n.spelling | {str(n.defect)} if n.defect else n.spelling)
        for n in graph.nodes
    ]
    spelling = Spelling(graph.spelling.opset, graph.spelling.flags.union(map(str, graph.settings)))
    stored = _Case(VERSION, spelling, graph.inputs, graph.outputs, nodes, tensors, list(samples))
    return msgspec.json.encode(stored, order="deterministic")


def dumps(case: Case) -> bytes:
    """Write a case as case.json. Each node, tensor and sample has one line, so that it reads and diffs well."""
    samples = [{name: values[i].ravel().tolist() for name, values in case.inputs.items()} for i in range(case.samples)]
    fields = []
    for key, raw in msgspec.json.decode(encode(case.graph, samples), type=dict[str, msgspec.Raw]).items():
        if key in ("nodes", "tensors", "samples"):
            rows = msgspec.json.decode(raw, type=list[msgspec.Raw])
            text = b"[\n" + b",\n".join(b"    " + msgspec.json.format(row, indent=0) for row in rows) + b"\n  ]"
        else:
            text = msgspec.json.format(raw, indent=0)
        fields.append(b'  "%s": %s' % (key.encode(), text))
    return b"{\n" + b",\n".join(fields) + b"\n}\n"


def decode(text: bytes | str) -> Graph:
    """Read the graph from what `encode` or `dumps` wrote."""
    return _graph(_parse(text))


def loads(text: bytes | str) -> Case:
    """Read a case from case.json, or raise ValueError with the cause.

    The graph may still be invalid: see `ops.validate`.
    """
    stored = _parse(text)
    graph = _graph(stored)
    if not stored.samples or any(sample.keys() != set(graph.inputs) for sample in stored.samples):
        raise ValueError(f"needs at least one sample, each with exactly the inputs {list(graph.inputs)}")
    if undeclared := set(graph.inputs) - graph.tensors.keys():
        raise ValueError(f"the input {min(undeclared)!r} is not declared")
    return Case(
        graph, {name: np.stack([_array(s[name], graph.tensors[name]) for s in stored.samples]) for name in graph.inputs}
    )


def _parse(text: bytes | str) -> _Case:
    version = msgspec.json.decode(text, type=_Header).version
    if version != VERSION:
        raise ValueError(f"has format version {version}, and this difftest reads version {VERSION}: upgrade difftest")
    return msgspec.json.decode(text, type=_Case)


def _graph(stored: _Case) -> Graph:
    tensors = {
        t.name: Tensor(
            t.name, t.dtype, t.shape, t.quantization, None if t.data is None else _array(t.data, t), t.from_quantized
        )
        for t in stored.tensors
    }
    settings = {flag for flag in stored.spelling.flags if "=" in flag}
    return Graph(
        tensors,
        tuple(map(_node, stored.nodes)),
        stored.inputs,
        stored.outputs,
        Spelling(stored.spelling.opset, stored.spelling.flags - settings),
        frozenset(Setting(*flag.split("=", 1)) for flag in settings),
    )


def _node(stored: _Node) -> Node:
    attrs = {name: _frozen(value) for name, value in stored.attrs.items()}
    defect = next((Defect(flag) for flag in sorted(stored.spelling & _DEFECTS)), None)
    return Node(stored.op, stored.inputs, stored.outputs, attrs, stored.spelling - _DEFECTS, defect)


def _array(values: list[_Number], tensor: Tensor | _Tensor) -> Array:
    """Turn a flat list into an array of the tensor's type and shape, or raise ValueError."""
    try:
        array = np.array(values, dtype_named(tensor.dtype).storage)
        if array.dtype.kind != "f" and array.tolist() != values:
            raise ValueError("they are not whole numbers")
        return array.reshape(tensor.shape)
    except (OverflowError, TypeError, ValueError) as error:
        wanted = f"{tensor.dtype}{list(tensor.shape)}"
        raise ValueError(f"the values of {tensor.name!r} do not fit {wanted}: {error}") from None


def _frozen(value: Any) -> Any:
    """Turn JSON's lists into tuples, at any depth."""
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
