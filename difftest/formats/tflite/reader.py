"""Reads a .tflite file into a graph."""

import struct
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from difftest.formats.assembler import Assembler
from difftest.formats.model import Model, Shapes
from difftest.formats.tflite import subgraphs
from difftest.formats.tflite.operator_readers import READERS, Call
from difftest.formats.tflite.source import TfliteSource, contents, indices
from difftest.graph import DTYPES, OPAQUE, OTHER, Array, Quantization, Tensor
from difftest.results.errors import UsageError


def _names_of(enumeration: type) -> dict[int, str]:
    """Map the codes of one of the schema's enumerations to their names, in lower case."""
    return {code: name.lower() for name, code in vars(enumeration).items() if name.isupper()}


_OPS, _TYPES = _names_of(schema.BuiltinOperator), _names_of(schema.TensorType)
_READS_ONLY_SHAPE = ("shape", "rank")
_SHAPES_FROM_VALUES = ("where", "unique", "non_max_suppression_v4", "non_max_suppression_v5", "while", "if", "custom")


def read(data: bytes, shapes: Shapes, observed: Mapping[str, Array] | None = None) -> Model:
    """Read a .tflite file.

    `observed` holds the values that a run gave for the `guessed` tensors of an earlier reading.
    """
    try:
        return _Reader(data, observed or {}).read(shapes)
    except (struct.error, LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise UsageError(f"is a truncated or damaged .tflite file ({error})") from None


class _Reader:
    """Reads the first subgraph of one file. Tensors with no name, or with a shared one, get their index added."""

    def __init__(self, data: bytes, observed: Mapping[str, Array]) -> None:
        self._data, self._observed, self._assembler = data, observed, Assembler()
        self._model = schema.ModelT.InitFromPackedBuf(data, 0)
        self._body = self._model.subgraphs[0]
        names = [(entry.name or b"").decode(errors="replace") for entry in self._body.tensors]
        counts = Counter(names)
        self._names = [name if name and counts[name] == 1 else f"{name}#{i}" for i, name in enumerate(names)]
        self._declared = [_tensor(n, entry, self._model, data) for n, entry in zip(self._names, self._body.tensors)]
        self._placeholders: set[str] = set()  # tensors whose stated shapes are only placeholders
        self._from_shapes: set[str] = set()  # tensors whose values follow from shapes alone
        self._varying: set[str] = set()  # tensors whose shapes depend on the values of inputs

    def read(self, shapes: Shapes) -> Model:
        body, names, assembler = self._body, self._names, self._assembler
        notes: list[str] = []
        inputs, outputs = ([names[index] for index in indices(vector)] for vector in (body.inputs, body.outputs))
        fixed = shapes.fixed({names[i]: _dimensions(body.tensors[i], shapes) for i in indices(body.inputs)}, notes)
        assembler.given = shapes.constant_inputs(fixed)
        resized = any(tensor.shape != fixed.get(tensor.name, tensor.shape) for tensor in self._declared)
        for tensor, entry in zip(self._declared, body.tensors):
            if tensor.name in fixed or tensor.data is not None:
                assembler.declare(replace(tensor, shape=fixed.get(tensor.name, tensor.shape)))
            elif resized or min(indices(entry.shapeSignature), default=0) < 0:
                self._placeholders.add(tensor.name)
        for operator in body.operators or ():
            self._add(operator)
        graph = assembler.graph(inputs, outputs)
        folded = {name: self._observed[name] for name in self._from_shapes if name in self._observed}
        source = TfliteSource(self._data, self._model, names, graph, folded, assembler.parameters)
        if resized:
            source.data = source.cut(graph)
        unsure = {*self._placeholders, *self._from_shapes}
        guessed = []
        if any(node.op == OPAQUE and not unsure.isdisjoint(node.outputs) for node in graph.nodes):
            guessed = [name for name in graph.producers if name in unsure and graph.tensors[name].dtype != OTHER]
        return Model(
            graph,
            "tflite",
            source,
            assembler.problems,
            notes,
            guessed=tuple(guessed),
            left_out=tuple(subgraphs.left_out(self._model, notes)),
            has_quantized_constants=assembler.has_quantized_constants,
            is_rewritten=resized,
        )

    def _add(self, operator: Any) -> None:
        """Fold an operator if it is shape arithmetic that was observed, or translate it, or else add it as opaque."""
        code, assembler = self._model.operatorCodes[operator.opcodeIndex], self._assembler
        op = _OPS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "unknown")
        label = (code.customCode or b"").decode(errors="replace") or op
        names = [self._names[index] if index >= 0 else "" for index in indices(operator.inputs)]
        outputs = [self._declared[index] for index in indices(operator.outputs)]
        written = [y.name for y in outputs]
        outputs = [replace(y, shape=self._observed[y.name].shape) if y.name in self._observed else y for y in outputs]
        if op in _SHAPES_FROM_VALUES or not self._varying.isdisjoint(names):
            self._varying.update(written)
        elif self._needs_only_shapes(op, names):
            self._from_shapes.update(written)
            if self._observed.keys() >= set(written):
                operands = [] if op in _READS_ONLY_SHAPE else [assembler.tensors[name] for name in names if name]
                for y in outputs:
                    assembler.declare_folded(replace(y, data=self._observed[y.name]), operands)
                return
        dynamic = not self._placeholders.isdisjoint(written)
        if op in READERS and outputs:
            call = Call(assembler, op, names, outputs, operator.builtinOptions, is_dynamic=dynamic)
            if assembler.translated(partial(READERS[op], call), label, outputs[0].name):
                return
        unread = [
            self._declared[i] for i in indices(operator.inputs) if i >= 0 and self._names[i] not in assembler.tensors
        ]
        quantized = op in ("custom", "unknown") or subgraphs.calls_quantized(self._model, operator)
        assembler.opaque(label, names, outputs, unread, quantized=quantized, dynamic=dynamic or op == "custom")

    def _needs_only_shapes(self, op: str, names: list[str]) -> bool:
        """Whether an operator's result follows from shapes and constants alone, and from at least one shape."""
        if op in _READS_ONLY_SHAPE:
            return True
        tensors = self._assembler.tensors
        computed = [name for name in names if name and (name not in tensors or tensors[name].data is None)]
        is_fixed = self._from_shapes.issuperset(computed) and not op.startswith(("random", "multinomial"))
        return is_fixed and not self._from_shapes.isdisjoint(names)


def _dimensions(entry: Any, shapes: Shapes) -> tuple[int | None, ...]:
    """An input's dimensions, with None for each dynamic one.

    The file also gives a dynamic dimension a default. That is used unless it is 1, or the user has given shapes or
    inputs.
    """
    lengths, signature = indices(entry.shape), indices(entry.shapeSignature)
    free = [axis for axis, length in enumerate(signature) if length < 0]
    return tuple(
        None if axis in free and (n == 1 or shapes.given or shapes.seen) else n for axis, n in enumerate(lengths)
    )


def _tensor(name: str, entry: Any, model: Any, data: bytes) -> Tensor:
    """The tensor that an entry of the file declares. A constant that cannot be read gets no data."""
    dtype, shape = _TYPES.get(entry.type, OTHER), tuple(indices(entry.shape))
    dtype = dtype if dtype in DTYPES and dtype not in ("int2", "uint4") else OTHER
    given, quantization = entry.quantization, None
    if given is not None and given.scale is not None and len(given.scale) and DTYPES[dtype].is_integer:
        scales, zero_points = tuple(map(float, given.scale)), tuple(indices(given.zeroPoint))
        axis = given.quantizedDimension if len(scales) > 1 else None
        quantization = Quantization(scales, zero_points * len(scales) if len(zero_points) == 1 else zero_points, axis)
    raw = contents(model.buffers[entry.buffer], data) if entry.buffer else b""
    readable = raw and dtype != OTHER and entry.sparsity is None and (given is None or given.details is None)
    return Tensor(name, dtype, shape, quantization, _values(name, raw, dtype, shape) if readable else None)


def _values(name: str, raw: bytes, dtype: str, shape: tuple[int, ...]) -> Array:
    """Decode the buffer of a constant. int4 comes two to a byte, the first in the low half."""
    storage = np.dtype(DTYPES[dtype].storage)
    values = np.frombuffer(raw, storage, len(raw) // storage.itemsize)
    if dtype == "int4":
        values = np.stack([values << 4 >> 4, values >> 4], axis=1).ravel()
    if values.size < prod(shape) or min(shape, default=1) < 0:
        raise ValueError(f"{name!r} has {values.size} values for the shape {list(shape)}")
    return values[: prod(shape)].reshape(shape)
