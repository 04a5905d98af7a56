"""Passes that bring types and parameters to the ordinary kind, while real values stay about the same."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from difftest.edit.encodings import (
    at_accumulator_scale,
    biased_operands,
    has_bias_type,
    map_quantized,
    per_tensor,
    reencoded,
    requantized,
    retyped,
)
from difftest.edit.sources import sources, values_of, with_values
from difftest.features import EXTREMES, removable_features
from difftest.formats import PORTABLE
from difftest.formats.spelling import opset_of
from difftest.graph import OPAQUE, Case, Tensor
from difftest.ops import evaluate
from difftest.ops.evaluate import exact_of
from difftest.reduce.reducer import Reducer


def plain_types(reducer: Reducer) -> None:
    """Try to do without float16, 4-bit, 16-bit and uint8 tensors."""
    _remove_feature(reducer, "float16", _in_float32)
    _remove_feature(reducer, "4-bit", partial(map_quantized, change=_in_whole_bytes))
    narrower = (partial(retyped, types={"int16": dtype, "uint16": dtype}) for dtype in ("int8", "uint8"))
    _remove_feature(reducer, "16-bit", *narrower)
    _remove_feature(reducer, "uint8", partial(retyped, types={"uint8": "int8"}))


def plain_parameters(reducer: Reducer) -> None:
    """Try to do without negative scales, several scales in one tensor, and biases with a scale of their own."""
    _remove_feature(reducer, "negative-scale", partial(map_quantized, change=_with_positive_scales))
    for feature in ("blocked", "per-axis", "per-channel"):
        _remove_feature(reducer, feature, partial(map_quantized, change=_with_one_scale))
    _remove_feature(reducer, "bias-scale", _with_accumulator_biases)


def ordinary_scales(reducer: Reducer) -> None:
    """Try to do without extreme scales and huge multipliers."""
    for feature in sorted(EXTREMES):
        _remove_feature(reducer, feature, _with_ordinary_sources, _calibrated)


def _remove_feature(reducer: Reducer, feature: str, *changes: Callable[[Case], Case]) -> None:
    """If the best case has the feature, try the `changes` in order until the reducer accepts one.

    A change counts only if it removes the feature. For extreme scales any change counts, since several may be needed.
    """
    case = reducer.best
    if feature not in removable_features(case.graph) or OPAQUE in case.graph.ops:
        return
    with np.errstate(all="ignore"):
        if feature in EXTREMES:
            reducer.first(change(case) for change in changes)
        else:
            case = _at_its_opset(case)
            changed = (change(case) for change in changes)
            reducer.first(new for new in changed if feature not in removable_features(new.graph))


def _at_its_opset(case: Case) -> Case:
    """The case with its opset set to the one that it is really written in.

    A type may raise the opset, and a failure may need only that opset. It then survives the removal of the type.
    """
    spelling = replace(case.graph.spelling, opset=opset_of(case.graph))
    return Case(replace(case.graph, spelling=spelling), case.inputs)


def _in_float32(case: Case) -> Case:
    """The case with float32 for all scales and all float tensors."""
    for tensor in case.graph.tensors.values():
        if tensor.quantization:
            wider = replace(tensor, quantization=replace(tensor.quantization, half=False))
            case = Case(case.graph.with_tensors(wider), case.inputs)
    return requantized(case, *(replace(t, dtype="float32") for t in case.graph.tensors.values() if t.is_float))


def _in_whole_bytes(tensor: Tensor) -> Tensor:
    return replace(tensor, dtype=tensor.storage)


def _with_one_scale(tensor: Tensor) -> Tensor:
    assert tensor.quantization
    return tensor if tensor.quantization.axis is None else per_tensor(tensor)


def _with_positive_scales(tensor: Tensor) -> Tensor:
    """The tensor with each negative scale made positive, and its zero point mirrored to keep the real range."""
    q = tensor.quantization
    assert q
    if min(q.scale) > 0:
        return tensor
    mirrored = sum(tensor.type.range) - np.array(q.zero_point)
    zero_points = np.where(np.array(q.scale) < 0, mirrored, q.zero_point)
    return replace(tensor, quantization=q.holding(np.abs(q.scale), zero_points))


def _with_accumulator_biases(case: Case) -> Case:
    """The case with each bias requantized to the accumulator's scale, where there is one."""
    biases = [at_accumulator_scale(*operands) for operands in biased_operands(case.graph)]
    return requantized(case, *filter(None, biases))


def _with_ordinary_sources(case: Case) -> Case:
    """The case with its inputs and constants scaled to ordinary real values, and its outputs calibrated again.

    A quantized tensor keeps its stored values, and gets a real range that is between 0.1 and 30 wide.
    """
    for name in [tensor.name for tensor in sources(case)]:
        tensor = case.graph.tensors[name]
        if tensor.is_float and (peak := np.abs(values_of(case, tensor)).max()) and not 1e-3 < peak < 1e3:
            case = with_values(case, tensor, values_of(case, tensor) / peak)
        elif (q := tensor.quantization) and not has_bias_type(tensor):
            widths = np.abs(q.scale) * tensor.type.span
            case = reencoded(case, tensor, q.holding(np.array(q.scale) * np.clip(widths, 0.1, 30) / widths))
    return _calibrated(case)


def _calibrated(case: Case) -> Case:
    """The case with each output's scale fitted to its values, unless it is prescribed or shared with an input."""
    for node in case.graph.nodes:
        inputs, y = case.graph.inputs_of(node), case.graph.tensors[node.name]
        peak = np.abs(exact_of(case.graph, node, evaluate(case))[0]).max()
        q = y.quantization
        if not q or q == PORTABLE.fixed_parameters(node.op, y.dtype) or any(map(y.same_encoding, inputs)):
            continue
        if 0 < peak < 1e30:
            case = reencoded(case, y, q.holding(np.sign(q.scale) * peak * 2 / y.type.span))
    return case
