"""Changes the length of an axis. It knows no operator: shape inference tells which axes must change together."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice
from typing import Any

import numpy as np

from difftest.edit.refit import inferred, refitted
from difftest.edit.sources import sources, values_of, with_values
from difftest.graph import Array, Case, Quantization
from difftest.ops.movement import resized

Axis = tuple[str, int]
"""An input or a constant, and the position of one of its axes."""

_GROUPS_EXAMINED = 300
"""The most sets of axes that one search tries. There are exponentially many."""


def with_span(case: Case, axis: Axis, start: int, stop: int) -> Iterator[Case | None]:
    """Yield up to two cases in which `axis` keeps only the indices from `start` up to `stop`.

    Indices past the axis's end wrap around, so this can also lengthen it. Axes of other tensors change with it where
    the graph needs that, as the weights' channels do with the input's.
    """
    length = case.graph.tensors[axis[0]].shape[axis[1]]
    for group in _groups(case, axis, length, stop - start):
        changed = case
        for member in group:
            changed = _spanned(changed, member, length, start, stop)
        yield refitted(changed)


def _groups(case: Case, axis: Axis, length: int, kept: int) -> Iterator[tuple[Axis, ...]]:
    """Yield the smallest and then the largest set of axes that can change in proportion with `axis` and still fit."""
    tensors = case.graph.tensors
    others = [
        (tensor.name, position)
        for tensor in sources(case)
        for position, other in enumerate(tensor.shape)
        if other % length == 0 and tensor.name != axis[0]
    ]

    def fits(group: tuple[Axis, ...]) -> bool:
        shapes = {name: resized(tensors[name].shape, i, tensors[name].shape[i] // length * kept) for name, i in group}
        return len(shapes) == len(group) and inferred(case.graph, shapes) is not None

    most = len({name for name, _ in others})
    for counts in (range(most + 1), range(most, 0, -1)):
        groups = ((axis, *more) for count in counts for more in combinations(others, count))
        yield from islice(filter(fits, islice(groups, _GROUPS_EXAMINED)), 1)


def _spanned(case: Case, axis: Axis, length: int, start: int, stop: int) -> Case:
    """Keep a span of one axis's values and parameters. The span is out of `length`, which divides the axis's length."""
    tensor, position = case.graph.tensors[axis[0]], axis[1]
    quantization = tensor.quantization
    factor = tensor.shape[position] // length
    kept = np.arange(start * factor, stop * factor) % tensor.shape[position]
    if quantization and (quantization.block or quantization.axis == position):
        scale = _kept_parameters(tensor.scale, quantization, position, kept)
        zero_point = _kept_parameters(tensor.zero_point, quantization, position, kept)
        quantization = replace(quantization, scale=scale, zero_point=zero_point)
    values = values_of(case, tensor).take(kept, position + 1)
    return with_values(case, replace(tensor, quantization=quantization), values)


def _kept_parameters(broadcast: Array, quantization: Quantization, position: int, kept: Array) -> tuple[Any, ...]:
    """The scales or zero points for the `kept` indices of an axis. A block takes those of its first element."""
    if not quantization.block:
        return tuple(broadcast[kept].ravel().tolist())
    block_starts = (slice(None),) * (quantization.axis or 0) + (slice(None, None, quantization.block),)
    return tuple(broadcast.take(kept, position)[block_starts].ravel().tolist())
