"""Reads a .tmfile into a graph."""

import struct
from collections import Counter
from dataclasses import replace
from functools import partial
from math import prod, sqrt

import numpy as np

from difftest.formats.assembler import Assembler
from difftest.formats.model import Model, Shapes
from difftest.formats.tengine.operators import READERS, Call
from difftest.formats.tengine.source import TengineSource
from difftest.formats.tengine.tables import CODES, CONSTANT, DTYPES, File, TensorEntry
from difftest.graph import Array, Quantization, Tensor, dtype_named
from difftest.ops.cost import MAX_ELEMENTS
from difftest.results.errors import UsageError

_NAMES = {code: name for name, code in CODES.items()}


def read(data: bytes, shapes: Shapes, seed: int) -> Model:
    """Read a .tmfile. If it holds no weights, they are made up from `seed`."""
    try:
        return _read(File(data), shapes, seed)
    except (struct.error, LookupError, ValueError, OverflowError) as error:
        raise UsageError(f"is a truncated or damaged .tmfile ({error})") from None


def _read(file: File, shapes: Shapes, seed: int) -> Model:
    rng = np.random.default_rng(seed)
    notes: list[str] = []
    counts = Counter(entry.name for entry in file.entries)
    names = [e.name if e.name and counts[e.name] == 1 else f"{e.name}#{i}" for i, e in enumerate(file.entries)]
    constants = [entry for entry in file.entries if entry.kind == CONSTANT]
    if sum(abs(prod(entry.shape or ())) for entry in constants) > MAX_ELEMENTS:
        raise UsageError(f"is too large: its constants pass {MAX_ELEMENTS:,} elements")
    declared = [_tensor(name, entry, rng) for name, entry in zip(names, file.entries)]
    stated = {names[i]: file.entries[i].shape or (None,) * 4 for i in file.inputs}
    fixed = shapes.fixed(
        {name: tuple(n if n and n > 0 else None for n in dims) for name, dims in stated.items()}, notes
    )
    assembler = Assembler()
    guessed: list[str] = []
    for tensor in declared:
        if tensor.name in fixed or tensor.data is not None:
            assembler.declare(replace(tensor, shape=fixed.get(tensor.name, tensor.shape)))
    for node in (node for node in file.nodes if node.inputs):
        label, outputs = _NAMES.get(node.code, f"operator {node.code}"), [declared[i] for i in node.outputs]
        if absent := [names[i] for i in node.inputs if names[i] not in assembler.tensors]:
            raise ValueError(f"{absent[0]!r} is read before anything writes it")
        call = Call(assembler, file, node, [assembler.tensors[names[i]] for i in node.inputs], outputs[0])
        if not (label in READERS and assembler.translated(partial(READERS[label], call), label, call.y.name)):
            guessed += [y.name for y in outputs if not y.shape]
            outputs = [replace(y, shape=y.shape or call.inputs[0].shape) for y in outputs]
            assembler.opaque(label, [x.name for x in call.inputs], outputs)
    graph = assembler.graph(list(fixed), [names[i] for i in file.outputs])
    has_weights = all(entry.data is not None for entry in constants)
    if not has_weights:
        notes.append(f"The file holds no weights. They were made up from seed {seed}.")
    if guessed:
        notes.append(f"The file gives no shape for {', '.join(guessed)}. That of each one's input was assumed.")
    source = None
    if not file.channels_first:
        notes.append("It has its channels last, which Tengine rewrites as it loads. Targets get a translation.")
    elif has_weights and not guessed and all(name in graph.producers for name in graph.outputs):
        source = TengineSource(file, [assembler.tensors.get(tensor.name, tensor) for tensor in declared])
        if fixed != stated or any(names[i] != file.entries[i].name for i in file.inputs + file.outputs):
            source.data = source.cut(graph)
            notes.append("The file was rewritten with the input shapes, and with names that are unique.")
    return Model(graph, "tmfile", source, assembler.problems, notes, has_weights=has_weights)


def _tensor(name: str, entry: TensorEntry, rng: np.random.Generator) -> Tensor:
    """The tensor of an entry. An 8-bit one with no scale gets an empty quantization, so that validation names it."""
    dtype, quantization = DTYPES[entry.dtype], None
    if dtype_named(dtype).is_integer and (entry.pairs or dtype_named(dtype).bits == 8):
        zero_points, scales = (tuple(pair[i] for pair in entry.pairs) for i in (0, 1))
        quantization = Quantization(scales, tuple(map(int, zero_points)), 0 if len(scales) > 1 else None)
    tensor = Tensor(name, dtype, entry.shape or (), quantization)
    if entry.kind != CONSTANT:
        return tensor
    if entry.data is None:
        return replace(tensor, data=_made_up(tensor, rng))
    return replace(tensor, data=np.frombuffer(entry.data, dtype, prod(tensor.shape)).reshape(tensor.shape))


def _made_up(tensor: Tensor, rng: np.random.Generator) -> Array:
    """Random values for a constant that the file has no data for.

    Float weights keep a layer's values about as large as its input's. A vector is positive, since it may be a variance.
    """
    if not tensor.is_float:
        lowest, highest = tensor.type.range
        return rng.integers(max(lowest, -127), min(highest, 255), tensor.shape).astype(tensor.dtype)
    reach = sqrt(6 / max(1, prod(tensor.shape[1:])))
    low, high = (-reach, reach) if tensor.shape[1:] else (0.2, 1.0)
    return rng.uniform(low, high, tensor.shape).astype(tensor.dtype)
