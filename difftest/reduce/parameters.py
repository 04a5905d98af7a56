"""Passes that make scales and zero points easy to compute with. Tensors with equal parameters keep them equal."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from difftest.formats.tflite.rules import bias_scales, has_accumulator_scale
from difftest.graph import INTEGER_RANGE, Case, Quantization, Tensor
from difftest.ops import conv
from difftest.reduce.reducer import Reducer
from difftest.reduce.sources import values_of, with_values


def _each_encoding(reducer: Reducer, plainer: Callable[[Quantization, str], Iterable[Quantization]]) -> None:
    for name in list(reducer.best.graph.tensors):
        tensor = reducer.best.graph.tensors[name]
        if tensor.quantization and tensor.dtype not in ("int32", "int64"):
            alternatives = plainer(tensor.quantization, tensor.dtype)
            reducer.first(_encoded(reducer.best, tensor, new) for new in alternatives if new != tensor.quantization)


def _encoded(case: Case, like: Tensor, quantization: Quantization) -> Case:
    """Stored values keep their distance from the zero point, and a bias keeps the accumulator's scale if it had it."""
    before = case.graph
    for old in filter(like.same_encoding, before.tensors.values()):
        new = replace(old, quantization=quantization)
        if old.name in before.producers:
            case = Case(case.graph.with_tensors(new), case.inputs)
        else:
            moved = new.clamp(values_of(case, old).astype(int) - old.zero_point + new.zero_point)
            case = with_values(case, new, moved.astype(new.storage))
    for node in before.nodes:
        operands = before.inputs_of(node)
        if node.op in conv.WEIGHTED and len(operands) == 3 and has_accumulator_scale(*operands):
            x, weights, bias = case.graph.inputs_of(node)
            assert weights.quantization
            follows = Quantization.symmetric(bias_scales(x, weights), None if weights.quantization.axis is None else 0)
            case = Case(case.graph.with_tensors(replace(bias, quantization=follows)), case.inputs)
    return case


def share_channel_scales(reducer: Reducer) -> None:
    _each_encoding(reducer, lambda q, dtype: [Quantization(q.scale[:1], q.zero_point[:1])])


def centre_zero_points(reducer: Reducer) -> None:
    def plainer(quantization: Quantization, dtype: str) -> Iterable[Quantization]:
        for zero_point in (0, (sum(INTEGER_RANGE[dtype]) + 1) // 2):
            plain = replace(quantization, zero_point=(zero_point,) * len(quantization.scale))
            if plain == quantization:
                return
            yield plain

    _each_encoding(reducer, plainer)


def round_scales(reducer: Reducer) -> None:
    """To a power of two, or else to one or two significant digits."""
    roundings: list[Callable[[float], float]] = [
        lambda scale: math.copysign(2.0 ** round(math.log2(abs(scale))), scale),
        lambda scale: float(f"{scale:.1g}"),
        lambda scale: float(f"{scale:.2g}"),
    ]

    def plainer(quantization: Quantization, dtype: str) -> Iterable[Quantization]:
        for rounding in roundings:
            scales = tuple(Quantization.per_tensor(rounding(scale), 0).scale[0] for scale in quantization.scale)
            if scales == quantization.scale:
                return
            yield replace(quantization, scale=scales)

    _each_encoding(reducer, plainer)
