"""Passes that bring types and parameters to the ordinary kind, while real values stay about the same."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from difftest.edit.encodings import at_accumulator_scale, each_encoding, per_tensor, reencoded, restored, retyped
from difftest.edit.sources import sources, values_of, with_values
from difftest.features import EXTREMES, removable_features
from difftest.formats.spelling import opset_of
from difftest.formats.tflite.rules import fixed_parameters
from difftest.graph import INTEGER_RANGE, OPAQUE, Case, Quantization, Tensor
from difftest.ops import conv, evaluate
from difftest.ops.evaluate import exact_of
from difftest.reduce.reducer import Reducer


def _without(reducer: Reducer, mark: str, *changes: Callable[[Case], Case]) -> None:
    if mark in removable_features(reducer.best.graph) and OPAQUE not in reducer.best.graph.ops:
        with np.errstate(all="ignore"):
            case = reducer.best if mark in EXTREMES else _at_its_opset(reducer.best)
            changed = (change(case) for change in changes)
            reducer.first(new for new in changed if mark in EXTREMES or mark not in removable_features(new.graph))


def _at_its_opset(case: Case) -> Case:
    """A type may be needed only for the later opset that it brings."""
    spelling = replace(case.graph.spelling, opset=opset_of(case.graph))
    return Case(replace(case.graph, spelling=spelling), case.inputs)


def _each(changed: Callable[[Tensor, Quantization], Tensor]) -> Callable[[Case], Case]:
    return lambda case: each_encoding(case, lambda t: changed(t, t.quantization) if t.quantization else t)


def _in_float32(case: Case) -> Case:
    for tensor in case.graph.tensors.values():
        if tensor.quantization:
            wider = replace(tensor, quantization=replace(tensor.quantization, half=False))
            case = Case(case.graph.with_tensors(wider), case.inputs)
    return restored(case, *(replace(t, dtype="float32") for t in case.graph.tensors.values() if t.is_float))


def plain_types(reducer: Reducer) -> None:
    _without(reducer, "float16", _in_float32)
    _without(reducer, "4-bit", _each(lambda t, _: replace(t, dtype=t.storage)))
    narrower = (partial(retyped, types={"int16": dtype, "uint16": dtype}) for dtype in ("int8", "uint8"))
    _without(reducer, "16-bit", *narrower)
    _without(reducer, "uint8", lambda case: retyped(case, {"uint8": "int8"}))


def _with_accumulator_biases(case: Case) -> Case:
    operands = (case.graph.inputs_of(n) for n in case.graph.nodes if n.op in conv.WEIGHTED and len(n.inputs) == 3)
    return restored(case, *(bias for three in operands if (bias := at_accumulator_scale(*three))))


def _mirrored(tensor: Tensor, q: Quantization) -> Tensor:
    if min(q.scale) > 0:
        return tensor
    zero_points = np.where(
        np.array(q.scale) < 0, sum(INTEGER_RANGE[tensor.dtype]) - np.array(q.zero_point), q.zero_point
    )
    return replace(tensor, quantization=q.holding(np.abs(q.scale), zero_points))


def plain_parameters(reducer: Reducer) -> None:
    _without(reducer, "negative-scale", _each(_mirrored))
    for mark in ("blocked", "per-axis", "per-channel"):
        _without(reducer, mark, _each(lambda t, q: t if q.axis is None else per_tensor(t)))
    _without(reducer, "bias-scale", _with_accumulator_biases)


def _with_ordinary_sources(case: Case) -> Case:
    """Stored values stay as they are."""
    for name in [tensor.name for tensor in sources(case)]:
        tensor = case.graph.tensors[name]
        if tensor.is_float and (peak := np.abs(values_of(case, tensor)).max()) and not 1e-3 < peak < 1e3:
            case = with_values(case, tensor, values_of(case, tensor) / peak)
        elif (q := tensor.quantization) and tensor.dtype not in ("int32", "int64"):
            steps = np.abs(q.scale) * (INTEGER_RANGE[tensor.dtype][1] - INTEGER_RANGE[tensor.dtype][0])
            case = reencoded(case, tensor, q.holding(np.array(q.scale) * np.clip(steps, 0.1, 30) / steps))
    return _calibrated(case)


def _calibrated(case: Case) -> Case:
    """Each output whose parameters are its own gets a scale that fits its values."""
    for node in case.graph.nodes:
        inputs, y = case.graph.inputs_of(node), case.graph.tensors[node.name]
        peak = np.abs(exact_of(case.graph, node, evaluate(case))[0]).max()
        q = y.quantization
        if q and q != fixed_parameters(node.op, y.dtype) and not any(map(y.same_encoding, inputs)) and 0 < peak < 1e30:
            lowest, highest = INTEGER_RANGE[y.dtype]
            case = reencoded(case, y, q.holding(np.sign(q.scale) * peak * 2 / (highest - lowest)))
    return case


def ordinary_scales(reducer: Reducer) -> None:
    for mark in sorted(EXTREMES):
        _without(reducer, mark, _with_ordinary_sources, _calibrated)
