"""Changes the length of an axis. It knows no operator: shape inference tells which axes must change together."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice

import numpy as np

from difftest.edit.refit import inferred, refitted
from difftest.edit.sources import sources, values_of, with_values
from difftest.graph import Case
from difftest.ops.movement import resized

Axis = tuple[str, int]
"""An input or a constant, and the position of one of its axes."""

_GROUPS_EXAMINED = 300


def with_span(case: Case, axis: Axis, start: int, stop: int) -> Iterator[Case | None]:
    """Up to two ways to keep only these indices of `axis`. Past its end, it starts over."""
    length = case.graph.tensors[axis[0]].shape[axis[1]]
    for group in _groups(case, axis, length, stop - start):
        changed = case
        for member in group:
            changed = _spanned(changed, member, length, start, stop)
        yield refitted(changed)


def _groups(case: Case, axis: Axis, length: int, kept: int) -> Iterator[tuple[Axis, ...]]:
    """The smallest set of axes that can change in proportion with `axis`, then the largest."""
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
    tensor, position = case.graph.tensors[axis[0]], axis[1]
    factor, quantization = tensor.shape[position] // length, tensor.quantization
    kept = np.arange(start * factor, stop * factor) % tensor.shape[position]
    if quantization and (quantization.block or quantization.axis == position):
        # A block takes its first element's parameters.
        starts = (slice(None),) * (quantization.axis or 0) + (slice(None, None, quantization.block or 1),)
        scale, zero_point = (
            tuple((full.take(kept, position)[starts] if quantization.block else full[kept]).ravel().tolist())
            for full in (tensor.scale, tensor.zero_point)
        )
        quantization = replace(quantization, scale=scale, zero_point=zero_point)
    values = values_of(case, tensor).take(kept, position + 1)
    return with_values(case, replace(tensor, quantization=quantization), values)
