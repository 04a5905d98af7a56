"""The exact range of each operator's real result, when its inputs lie in intervals."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from difftest.graph import Array, Node
from difftest.ops import OPERATORS, activation, conv, movement, pool

Interval = tuple[Array, Array]
"""(lo, hi). They are the same object when the value is known exactly."""


def _meaning(node: Node, *inputs: Array) -> Sequence[Array]:
    return OPERATORS[node.op].meaning(node.attrs, *inputs)


def _increasing(node: Node, *inputs: Interval) -> list[Interval]:
    return list(zip(_meaning(node, *(lo for lo, _ in inputs)), _meaning(node, *(hi for _, hi in inputs))))


def _corners(node: Node, *inputs: Sequence[Array]) -> list[Interval]:
    """For a function that is linear in each operand between the given points."""
    results = [_meaning(node, *corner)[0] for corner in product(*(x[:1] if x[0] is x[-1] else x for x in inputs))]
    return [(np.minimum.reduce(results), np.maximum.reduce(results))]


def _prelu(node: Node, x: Interval, slope: Interval) -> list[Interval]:
    return _corners(node, (x[0], np.minimum(np.maximum(x[0], 0.0), x[1]), x[1]), slope)


def _sum_of_products(node: Node, *inputs: Interval) -> list[Interval]:
    """(x +- r)(w +- s) lies within xw +- (r (|w| + s) + |x| s)."""
    middle = [lo if lo is hi else (lo + hi) / 2 for lo, hi in inputs]
    r, s, *bias = ((hi - lo) / 2 for lo, hi in inputs)
    centre, radius = _meaning(node, *middle)[0], _meaning(node, r, np.abs(middle[1]) + s, *bias)[0]
    if inputs[1][0] is not inputs[1][1]:
        radius = radius + _meaning(node, np.abs(middle[0]), s)[0]
    return [(centre - radius, centre + radius)]


def _softmax(node: Node, x: Interval) -> list[Interval]:
    """An element is least when it is low and the rest of its row is high."""
    axis = node.attrs["axis"] + 1

    def probability(own: Array, others: Array) -> Array:
        row = np.moveaxis(others, axis, 0)
        rest = np.full(row.shape, -np.inf)
        rest[1:] = np.logaddexp.accumulate(row[:-1])
        rest[:-1] = np.logaddexp(rest[:-1], np.logaddexp.accumulate(row[:0:-1])[::-1])
        return np.exp(own - np.logaddexp(own, np.moveaxis(rest, 0, axis)))

    return [(probability(x[0], x[1]), probability(x[1], x[0]))]


RULES: dict[str, Callable[..., list[Interval]]] = {
    **dict.fromkeys((*pool.OPERATORS, *movement.OPERATORS, *activation.FUNCTIONS, "add"), _increasing),
    **dict.fromkeys(conv.OPERATORS, _sum_of_products),
    "sub": _corners,
    "mul": _corners,
    "prelu": _prelu,
    "softmax": _softmax,
}


def result_range(node: Node, inputs: Sequence[Interval]) -> list[Interval]:
    """One interval per output, before any fused activation."""
    if all(lo is hi for lo, hi in inputs):
        return [(y, y) for y in _meaning(node, *(lo for lo, _ in inputs))]
    return RULES[node.op](node, *inputs)
