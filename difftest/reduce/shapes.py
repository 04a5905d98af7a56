"""Passes that shrink tensors."""

from collections.abc import Callable, Iterator, Set
from dataclasses import replace

import numpy as np

from difftest.edit.axes import Axis, with_span
from difftest.edit.encodings import reencoded
from difftest.edit.refit import refitted
from difftest.edit.sources import sources, values_of, with_values
from difftest.features import LONG
from difftest.graph import Array, Case
from difftest.ops import operator_of
from difftest.reduce.reducer import Reducer


def shorten_long_axes(reducer: Reducer) -> None:
    """Cut each axis that is longer than `LONG` down to its first or its last `LONG` elements."""
    for tensor in sources(reducer.best):
        for axis in range(len(tensor.shape)):
            if (length := reducer.best.graph.tensors[tensor.name].shape[axis]) > LONG:
                for start in (0, length - LONG):
                    if reducer.first(with_span(reducer.best, (tensor.name, axis), start, start + LONG)):
                        break


def change_odd_ranks(reducer: Reducer) -> None:
    """Take an axis from sources of rank 5, or give one to sources that all have rank 0."""
    case = reducer.best
    rank = max(len(tensor.shape) for tensor in sources(case))
    if rank == 0:
        reducer.attempt(_map_sources(case, {0}, lambda values: values[:, None]))
    elif rank == 5:
        # Axis 0 of the values runs over samples. The last axis must go from every source that broadcasts along it.
        without_first = _map_sources(case, {5}, lambda values: values.take(0, axis=1))
        if not reducer.attempt(without_first):
            reducer.attempt(_map_sources(case, {1, 2, 3, 4, 5}, lambda values: values.take(0, axis=-1)))


def _map_sources(case: Case, ranks: Set[int], change: Callable[[Array], Array]) -> Case | None:
    """Apply `change` to the values of each source that has one of these ranks, and infer shapes anew."""
    changed = case
    for tensor in sources(case):
        if len(tensor.shape) in ranks:
            changed = with_values(changed, tensor, change(values_of(case, tensor)))
    return refitted(changed)


def crop_axes(reducer: Reducer) -> None:
    """Shorten each axis of each input and constant as far as the reducer accepts."""
    for tensor in sources(reducer.best):
        for axis in range(len(tensor.shape)):
            while reducer.first(_crops(reducer.best, (tensor.name, axis))):
                pass


def _crops(case: Case, axis: Axis) -> Iterator[Case | None]:
    """Yield cases in which the axis keeps its first element, then either half, then all but an eighth at one end."""
    length = case.graph.tensors[axis[0]].shape[axis[1]]
    if length <= 1:
        return
    half, most = (length + 1) // 2, length - max(1, length // 8)
    spans = [(0, 1), (0, half), (length - half, length), (0, most), (length - most, length)]
    spans += [(0, area) for area in (4, 9) if area < length and length % area == 0]  # the channels of one block
    for start, stop in dict.fromkeys(spans):
        yield from with_span(case, axis, start, stop)
    if length > 4:
        yield from (_with_finer_sum(cropped) for cropped in with_span(case, axis, 0, half) if cropped)


def _with_finer_sum(case: Case) -> Case | None:
    """The case with its last node's output scale halved, if that node is a sum.

    A sum that has lost half of its terms then still reaches as many steps.
    """
    node = case.graph.nodes[-1]
    y = case.graph.tensors[node.name]
    if y.quantization is None or not (operator_of(node).sums_products or node.op == "sum"):
        return None
    return reencoded(case, y, y.quantization.holding(np.array(y.quantization.scale) / 2))


def drop_leading_axis(reducer: Reducer) -> None:
    """Remove leading axes of length 1, one at a time."""
    while reducer.attempt(_without_leading_axis(reducer.best)):
        pass


def _without_leading_axis(case: Case) -> Case | None:
    """The case without the first axis of its sources of highest rank, or None if that axis is needed."""
    rank = max(len(tensor.shape) for tensor in sources(case))
    widest = [tensor for tensor in sources(case) if len(tensor.shape) == rank]
    if rank < 2 or any(t.shape[0] > 1 or (t.quantization and t.quantization.axis is not None) for t in widest):
        return None
    for tensor in widest:
        case = with_values(case, tensor, values_of(case, tensor)[:, 0])
    nodes = tuple(n.with_attrs(axis=n.attrs["axis"] - 1) if n.attrs.get("axis") else n for n in case.graph.nodes)
    return refitted(Case(replace(case.graph, nodes=nodes), case.inputs))
