"""Passes that make scales and zero points easy to compute with. Tensors with equal parameters keep them equal."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from difftest.edit.encodings import has_bias_type, reencoded
from difftest.graph import DTYPES, Quantization
from difftest.reduce.reducer import Reducer


def _each_encoding(reducer: Reducer, plainer: Callable[[Quantization, str], Iterable[Quantization]]) -> None:
    """Give each quantized tensor but a bias the first of its `plainer` parameters that the reducer accepts."""
    for name in list(reducer.best.graph.tensors):
        tensor = reducer.best.graph.tensors[name]
        if tensor.quantization and not has_bias_type(tensor):
            alternatives = plainer(tensor.quantization, tensor.dtype)
            reducer.first(reencoded(reducer.best, tensor, new) for new in alternatives if new != tensor.quantization)


def share_channel_scales(reducer: Reducer) -> None:
    """Replace per-channel parameters by those of the first channel."""
    _each_encoding(reducer, lambda q, dtype: [Quantization(q.scale[:1], q.zero_point[:1], half=q.half)])


def centre_zero_points(reducer: Reducer) -> None:
    """Move zero points to 0, or else to the middle of their type."""

    def plainer(quantization: Quantization, dtype: str) -> Iterable[Quantization]:
        for zero_point in (0, DTYPES[dtype].middle):
            plain = replace(quantization, zero_point=(zero_point,) * len(quantization.scale))
            if plain == quantization:
                return
            yield plain

    _each_encoding(reducer, plainer)


def round_scales(reducer: Reducer) -> None:
    """Round scales to a power of two, or else to one or two significant digits."""
    roundings: list[Callable[[float], float]] = [
        lambda scale: math.copysign(2.0 ** round(math.log2(abs(scale))), scale),
        lambda scale: float(f"{scale:.1g}"),
        lambda scale: float(f"{scale:.2g}"),
    ]

    def plainer(quantization: Quantization, dtype: str) -> Iterable[Quantization]:
        for rounding in roundings:
            rounded = quantization.holding(list(map(rounding, quantization.scale)))
            if rounded == quantization:
                return
            yield rounded

    _each_encoding(reducer, plainer)
