"""Turns OpenVINO's list of an IR's operators into a graph."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from difftest.formats.assembler import Assembler
from difftest.formats.fusion import fused
from difftest.formats.ir.call import Call
from difftest.formats.ir.document import TYPES
from difftest.formats.ir.operators import READERS
from difftest.formats.ir.source import IrSource
from difftest.formats.model import Model
from difftest.graph import DTYPES, OTHER, Array, Tensor
from difftest.results.errors import UsageError

_BODIES = ("If", "Loop", "TensorIterator")
"""The layers that hold a subgraph. It is not read, so they count as quantized."""


def _constant(name: str, values: Array, type_in_file: str | None) -> Tensor:
    """A constant of the dump as a tensor. `type_in_file` is None if OpenVINO could not give its values."""
    values = values.astype(np.float32) if values.dtype == np.float16 else values
    dtype = values.dtype.name if type_in_file and values.dtype.name in DTYPES else OTHER
    from_quantized = dtype == "float32" and type_in_file not in ("f32", "f16", "bf16")
    return Tensor(name, dtype, values.shape, None, values, from_quantized)


def read(dump: tuple[Any, Sequence[Array]], net: Element, weights: bytes, notes: list[str]) -> Model:
    """Build the model from the `dump` of ir_dump.py: the list of layers, and the constants' values."""
    (rows, types, parameters, results), constants = dump
    assembler = Assembler()
    places: dict[str, tuple[str, int]] = {}  # each tensor's layer and port
    aliases: dict[str, str] = {}  # the IR's own names for tensors
    outputs: dict[str, str] = {}  # the tensor that each Result layer reads

    def name_of(layer: str, port: int) -> str:
        return f"{layer}.{port}" if port else layer

    def operand(reference: Any) -> Tensor:
        if not isinstance(reference, int):
            return assembler.tensors[name_of(*reference)]
        return _constant(f"constant{reference}", constants[reference], types[reference])

    used = {name_of(*reference) for row in rows for reference in row[2] if not isinstance(reference, int)}
    for kind, layer, references, given, attrs in rows:
        inputs = [operand(reference) for reference in references]
        if kind == "Result":
            assembler.declare_stand_in(inputs[0], TYPES.get(given[0][0], OTHER))
            outputs[layer] = inputs[0].name
            continue
        if any(shape is None for _, shape, _ in given):
            raise UsageError(f"has the layer {layer!r}, whose shape depends on data")
        made = [
            Tensor(name_of(layer, port), TYPES.get(dtype, OTHER), tuple(shape))
            for port, (dtype, shape, _) in enumerate(given)
        ]
        for port, (tensor, (*_, names)) in enumerate(zip(made, given)):
            places[tensor.name] = layer, port
            aliases.update(dict.fromkeys(names, tensor.name))
        wanted = made[:1] if kind == "MaxPool" and used.isdisjoint(y.name for y in made[1:]) else made
        if kind == "Parameter":
            assembler.declare(made[0])
            continue
        call = Call(assembler, inputs, wanted, attrs)
        if not (kind in READERS and assembler.translated(partial(READERS[kind], call), kind, made[0].name)):
            own_constants = [x for x in inputs if x.data is not None]
            assembler.opaque(kind, [x.name for x in inputs], made, own_constants, quantized=kind in _BODIES)
    literal = assembler.graph(parameters, [outputs[name] for name in results])
    places.update((node.inputs[0], places[node.name]) for node in literal.nodes if node.op == "dequantize")
    needed = literal.cone([literal.producers[name] for name in literal.outputs if name in literal.producers], ())
    graph, gone = fused(replace(literal, nodes=tuple(needed)))
    aliases = {name: gone.get(tensor, tensor) for name, tensor in {**aliases, **gone}.items()}
    problems = [problem for problem in assembler.problems if problem.node in graph.producers]
    model = Model(graph, "ir", IrSource(net, weights, graph, places), problems, notes, aliases)
    return replace(model, has_quantized_constants=assembler.has_quantized_constants)
