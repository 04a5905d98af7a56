"""Passes that shrink tensors. They know no operator: shape inference tells which axes must shrink together."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice

from difftest.graph import Case
from difftest.ops.movement import resized
from difftest.reduce.reducer import Reducer
from difftest.reduce.refit import inferred, refitted
from difftest.reduce.sources import sources, values_of, with_values

Axis = tuple[str, int]
_GROUPS_EXAMINED = 300


def crop_axes(reducer: Reducer) -> None:
    for tensor in sources(reducer.best):
        for axis in range(len(tensor.shape)):
            while reducer.first(_crops(reducer.best, (tensor.name, axis))):
                pass


def _crops(case: Case, axis: Axis) -> Iterator[Case | None]:
    """The first element, then either half, then all but one end."""
    length = case.graph.tensors[axis[0]].shape[axis[1]]
    half, most = (length + 1) // 2, length - max(1, length // 8)
    spans = [(0, 1), (0, half), (length - half, length), (0, most), (length - most, length)] if length > 1 else []
    spans += [(0, area) for area in (4, 9) if area < length and length % area == 0]  # the channels of one block
    for start, stop in dict.fromkeys(spans):
        for group in islice(_groups(case, axis, length, stop - start), 2):
            cropped = case
            for member in group:
                cropped = _crop(cropped, member, length, start, stop)
            yield refitted(cropped)


def _groups(case: Case, axis: Axis, length: int, kept: int) -> Iterator[tuple[Axis, ...]]:
    """The smallest set of axes that can shrink in proportion with `axis`, then the largest."""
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


def _crop(case: Case, axis: Axis, length: int, start: int, stop: int) -> Case:
    tensor = case.graph.tensors[axis[0]]
    factor = tensor.shape[axis[1]] // length
    span, quantization = slice(start * factor, stop * factor), tensor.quantization
    if quantization and quantization.block:  # blocks take their first element's parameters
        kept = (slice(None),) * axis[1] + (span,)
        starts = (slice(None),) * (quantization.axis or 0) + (slice(None, None, quantization.block),)
        scale, zero_point = (tuple(full[kept][starts].ravel().tolist()) for full in (tensor.scale, tensor.zero_point))
        quantization = replace(quantization, scale=scale, zero_point=zero_point)
    elif quantization and quantization.axis == axis[1]:
        quantization = replace(quantization, scale=quantization.scale[span], zero_point=quantization.zero_point[span])
    values = values_of(case, tensor)[(slice(None),) * (axis[1] + 1) + (span,)]
    return with_values(case, replace(tensor, quantization=quantization), values)


def drop_leading_axis(reducer: Reducer) -> None:
    while reducer.attempt(_without_leading_axis(reducer.best)):
        pass


def _without_leading_axis(case: Case) -> Case | None:
    rank = max(len(tensor.shape) for tensor in sources(case))
    widest = [tensor for tensor in sources(case) if len(tensor.shape) == rank]
    if rank < 2 or any(t.shape[0] > 1 or (t.quantization and t.quantization.axis is not None) for t in widest):
        return None
    for tensor in widest:
        case = with_values(case, tensor, values_of(case, tensor)[:, 0])
    nodes = tuple(n.with_attrs(axis=n.attrs["axis"] - 1) if n.attrs.get("axis") else n for n in case.graph.nodes)
    return refitted(Case(replace(case.graph, nodes=nodes), case.inputs))
