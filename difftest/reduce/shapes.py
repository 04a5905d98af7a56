"""Passes that shrink tensors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from difftest.edit.axes import Axis, with_span
from difftest.edit.encodings import reencoded
from difftest.edit.refit import refitted
from difftest.edit.sources import sources, values_of, with_values
from difftest.features import LONG
from difftest.graph import Case
from difftest.ops import conv
from difftest.reduce.reducer import Reducer


def shorten_long_axes(reducer: Reducer) -> None:
    for tensor in sources(reducer.best):
        for axis in range(len(tensor.shape)):
            if (length := reducer.best.graph.tensors[tensor.name].shape[axis]) > LONG:
                for start in (0, length - LONG):
                    if reducer.first(with_span(reducer.best, (tensor.name, axis), start, start + LONG)):
                        break


def change_odd_ranks(reducer: Reducer) -> None:
    """Rank 5 loses an axis, and rank 0 gains one."""
    case = reducer.best
    rank = max(len(tensor.shape) for tensor in sources(case))
    for axis in (1, -1) if rank == 5 else (0,) if rank == 0 else ():
        changed = case
        for tensor in sources(case):
            if len(tensor.shape) == rank or (axis == -1 and tensor.shape):
                values = values_of(case, tensor)
                changed = with_values(changed, tensor, values[:, None] if rank == 0 else values.take(0, axis))
        if reducer.attempt(refitted(changed)):
            return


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
        yield from with_span(case, axis, start, stop)
    if length > 4:
        yield from (_with_finer_sum(cropped) for cropped in with_span(case, axis, 0, half) if cropped)


def _with_finer_sum(case: Case) -> Case | None:
    """A sum of half as many terms reaches as many steps if they are half as large."""
    node = case.graph.nodes[-1]
    y = case.graph.tensors[node.name]
    if y.quantization is None or node.op not in (*conv.OPERATORS, "sum"):
        return None
    return reencoded(case, y, y.quantization.holding(np.array(y.quantization.scale) / 2))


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
