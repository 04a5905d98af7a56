"""Reads a .tflite file into a graph."""

import struct
from collections import Counter
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from difftest.formats.assembler import Assembler
from difftest.formats.model import Model, Shapes
from difftest.formats.tflite.operators import READERS, Call
from difftest.formats.tflite.source import TfliteSource, contents, indices
from difftest.graph import Array, Quantization, Tensor
from difftest.graph.tensor import DTYPES, OTHER, SUB_BYTE
from difftest.results.errors import UsageError


def _names_of(enumeration: type) -> dict[int, str]:
    return {code: name.lower() for name, code in vars(enumeration).items() if name.isupper()}


_OPS, _TYPES = _names_of(schema.BuiltinOperator), _names_of(schema.TensorType)


def read(data: bytes, shapes: Shapes) -> Model:
    try:
        return _read(data, shapes)
    except (struct.error, LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise UsageError(f"is a truncated or damaged .tflite file ({error})") from None


def _read(data: bytes, shapes: Shapes) -> Model:
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    body, notes = model.subgraphs[0], list[str]()
    names = [(entry.name or b"").decode(errors="replace") for entry in body.tensors]
    counts = Counter(names)
    names = [name if name and counts[name] == 1 else f"{name}#{index}" for index, name in enumerate(names)]
    declared = [_tensor(name, entry, model, data) for name, entry in zip(names, body.tensors)]
    inputs, outputs = ([names[index] for index in indices(vector)] for vector in (body.inputs, body.outputs))
    fixed = shapes.fixed({names[i]: _dimensions(body.tensors[i], shapes) for i in indices(body.inputs)}, notes)
    assembler = Assembler()
    for tensor in declared:
        if tensor.name in fixed or tensor.data is not None:
            assembler.declare(replace(tensor, shape=fixed.get(tensor.name, tensor.shape)))
    resized = any(tensor.shape != fixed.get(tensor.name, tensor.shape) for tensor in declared)
    for operator in body.operators or ():
        _add(assembler, operator, model.operatorCodes[operator.opcodeIndex], declared, resized)
    graph, source = assembler.graph(inputs, outputs), TfliteSource(data, model, names)
    if resized:
        source.data = source.cut(graph)
        notes.append("The file was rewritten with the given input shapes.")
    return Model(graph, "tflite", source, assembler.problems, notes)


def _dimensions(entry: Any, shapes: Shapes) -> tuple[int | None, ...]:
    """A dynamic dimension also has a default, in `shape`, which serves for all but the batch unless it is 1."""
    lengths, signature = indices(entry.shape), indices(entry.shapeSignature)
    free = [axis for axis, length in enumerate(signature) if length < 0]
    return tuple(
        None if axis in free and (n == 1 or shapes.given or shapes.seen) else n for axis, n in enumerate(lengths)
    )


def _tensor(name: str, entry: Any, model: Any, data: bytes) -> Tensor:
    dtype, shape = _TYPES.get(entry.type, OTHER), tuple(indices(entry.shape))
    dtype = dtype if dtype in DTYPES and dtype not in ("int2", "uint4") else OTHER
    given, quantization = entry.quantization, None
    if given is not None and given.scale is not None and len(given.scale) and not dtype.startswith(("float", OTHER)):
        scales, zero_points = tuple(map(float, given.scale)), tuple(indices(given.zeroPoint))
        axis = given.quantizedDimension if len(scales) > 1 else None
        quantization = Quantization(scales, zero_points * len(scales) if len(zero_points) == 1 else zero_points, axis)
    raw = contents(model.buffers[entry.buffer], data) if entry.buffer else b""
    readable = raw and dtype != OTHER and entry.sparsity is None and (given is None or given.details is None)
    return Tensor(name, dtype, shape, quantization, _values(name, raw, dtype, shape) if readable else None)


def _values(name: str, raw: bytes, dtype: str, shape: tuple[int, ...]) -> Array:
    values = np.frombuffer(raw, SUB_BYTE.get(dtype, dtype), len(raw) // np.dtype(SUB_BYTE.get(dtype, dtype)).itemsize)
    if dtype == "int4":
        values = np.stack([values << 4 >> 4, values >> 4], axis=1).ravel()
    if values.size < prod(shape) or min(shape, default=1) < 0:
        raise ValueError(f"{name!r} has {values.size} values for the shape {list(shape)}")
    return values[: prod(shape)].reshape(shape)


def _add(assembler: Assembler, operator: Any, code: Any, declared: list[Tensor], resized: bool) -> None:
    op = _OPS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "unknown")
    label = (code.customCode or b"").decode(errors="replace") or op
    names = [declared[index].name if index >= 0 else "" for index in indices(operator.inputs)]
    outputs = [declared[index] for index in indices(operator.outputs)]
    if op in READERS and outputs:
        call = Call(assembler, op, names, outputs, operator.builtinOptions)
        if assembler.translated(partial(READERS[op], call), label, outputs[0].name):
            return
    if resized:
        raise UsageError(f"cannot take other shapes than its own: the shapes that {label} gives are not known")
    assembler.opaque(label, names, outputs)
