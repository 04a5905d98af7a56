"""The exact range of each operator's real result, when its inputs lie in intervals."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from difftest.graph import Array, Node
from difftest.ops import OPERATORS, elementwise, resize
from difftest.ops.window import channels_back, channels_last

Interval = tuple[Array, Array]
"""(lo, hi). They are the same object when the value is known exactly."""


def _meaning(node: Node, *inputs: Array) -> Sequence[Array]:
    return OPERATORS[node.op].meaning(node.attrs, *inputs)


def _increasing(node: Node, *inputs: Interval) -> list[Interval]:
    """Bound an increasing operator by its results at the low ends and at the high ends."""
    return list(zip(_meaning(node, *(lo for lo, _ in inputs)), _meaning(node, *(hi for _, hi in inputs))))


def _corners(node: Node, *inputs: Sequence[Array]) -> list[Interval]:
    """Bound a function by its results at every combination of the given points.

    It must be monotonic in each operand between those points.
    """
    points = (x[:1] if x[0] is x[-1] else x for x in inputs)  # an exact value is one point
    results = [_meaning(node, *corner)[0] for corner in product(*points)]
    return [(np.minimum.reduce(results), np.maximum.reduce(results))]


def _turning_at_zero(node: Node, x: Interval, other: Interval) -> list[Interval]:
    """Bound a function of two operands that may turn where the first is zero."""
    return _corners(node, (x[0], np.minimum(np.maximum(x[0], 0.0), x[1]), x[1]), other)


def _sum_of_products(node: Node, *inputs: Interval) -> list[Interval]:
    """Bound a convolution or matrix product: (x +- r)(w +- s) lies within xw +- (r (|w| + s) + |x| s)."""
    middle = [lo if lo is hi else (lo + hi) / 2 for lo, hi in inputs]
    r, s, *bias = ((hi - lo) / 2 for lo, hi in inputs)
    centre = _meaning(node, *middle)[0]
    node = node.with_attrs(**{gain: abs(node.attrs[gain]) for gain in ("alpha", "beta") if gain in node.attrs})
    radius = _meaning(node, r, np.abs(middle[1]) + s, *bias)[0]
    if inputs[1][0] is not inputs[1][1]:
        radius = radius + _meaning(node, np.abs(middle[0]), s)[0]
    return [(centre - radius, centre + radius)]


def _pointwise(node: Node, x: Interval) -> list[Interval]:
    """Bound a function of one element by its results at the interval's ends and at any turn between them."""
    function = OPERATORS[node.op].pointwise
    assert function
    turns = (np.clip(turn, *x) for turn in function.turns)
    return _corners(node, (x[0], *turns, x[1]))


def _div(node: Node, a: Interval, b: Interval) -> list[Interval]:
    """Bound a quotient. Nothing is known where the divisor may be zero."""
    ((lo, hi),) = _corners(node, a, b)
    _, crosses_zero = elementwise.aligned(lo, b[0] * b[1] <= 0)
    return [(np.where(crosses_zero, np.nan, lo), hi)]


def _squared_difference(node: Node, a: Interval, b: Interval) -> list[Interval]:
    a_lo, a_hi, b_lo, b_hi = elementwise.aligned(*a, *b)
    lo, hi = a_lo - b_hi, a_hi - b_lo
    return [(np.square(np.clip(0.0, lo, hi)), np.square(np.maximum(-lo, hi)))]


def _log_softmax(node: Node, x: Interval) -> list[Interval]:
    """Bound a log_softmax. An element is least when it is low and the rest of its row is high."""
    axis = node.attrs["axis"] + 1
    lo, hi = (node.attrs.get("beta", 1.0) * end for end in x)

    def logarithm(own: Array, others: Array) -> Array:
        row = np.moveaxis(others, axis, 0)
        rest = np.full(row.shape, -np.inf)
        rest[1:] = np.logaddexp.accumulate(row[:-1])
        rest[:-1] = np.logaddexp(rest[:-1], np.logaddexp.accumulate(row[:0:-1])[::-1])
        return own - np.logaddexp(own, np.moveaxis(rest, 0, axis))

    return [(logarithm(lo, hi), logarithm(hi, lo))]


def _softmax(node: Node, x: Interval) -> list[Interval]:
    ((lo, hi),) = _log_softmax(node, x)
    return [(np.exp(lo), np.exp(hi))]


def _arg_max(node: Node, x: Interval) -> list[Interval]:
    """Bound an arg_max by the first and the last element that can reach the least possible maximum."""
    axis, keep = node.attrs["axis"] + 1, node.attrs["keep_dims"]
    can_win = x[1] >= x[0].max(axis, keepdims=True)
    first, from_end = (mask.argmax(axis, keepdims=keep) for mask in (can_win, np.flip(can_win, axis)))
    return [(first * 1.0, can_win.shape[axis] - 1.0 - from_end)]


def _nearest(node: Node, x: Interval) -> list[Interval]:
    """Bound a nearest-neighbour resize.

    A coordinate on the border of two pixels may fall either way, unless float32 computes it exactly.
    """
    attrs = node.attrs
    lo, hi = (channels_last(attrs, end) for end in x)
    for axis, size in zip((2, 3), attrs["size"]):
        length = lo.shape[axis]
        corners = 1 if attrs["coordinates"] == "align_corners" else 0
        ratio = max(1, size - corners) / max(1, length - corners)
        nudge = 0.0 if math.log2(ratio).is_integer() else 2.0**-20 * length
        below, above = (resize.nearest(attrs, length, size, sign * nudge) for sign in (-1, 1))
        lo, hi = (
            np.minimum(lo.take(below, axis), lo.take(above, axis)),
            np.maximum(hi.take(below, axis), hi.take(above, axis)),
        )
    return [(channels_back(attrs, lo), channels_back(attrs, hi))]


Rule = Callable[..., list[Interval]]
"""`rule(node, *input intervals)` gives one interval for each output."""

_OWN_RULES: dict[str, Rule] = {
    **dict.fromkeys(("sub", "mul", "select"), _corners),
    **dict.fromkeys(("prelu", "pow"), _turning_at_zero),
    "div": _div,
    "squared_difference": _squared_difference,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "arg_max": _arg_max,
    "resize_nearest_neighbor": _nearest,
}
"""The rules that do not follow from an operator's facts."""


def rule_for(op: str) -> Rule:
    """Find an operator's interval rule. Raises LookupError if it has none."""
    if op in _OWN_RULES:
        return _OWN_RULES[op]
    operator = OPERATORS[op]
    if operator.pointwise:
        return _pointwise
    if operator.sums_products:
        return _sum_of_products
    if operator.increasing:
        return _increasing
    raise LookupError(f"{op} needs a rule in oracle/intervals.py, or a fact that implies one")


def result_range(node: Node, inputs: Sequence[Interval]) -> list[Interval]:
    """Bound each real output of a node, before any fused activation. Where nothing is known, an end is not finite."""
    if all(lo is hi for lo, hi in inputs) and node.op != "resize_nearest_neighbor":
        return [(y, y) for y in _meaning(node, *(lo for lo, _ in inputs))]
    return rule_for(node.op)(node, *inputs)
