"""Reductions over axes. arg_max gives the first of equal maxima."""

from collections.abc import Callable
from math import prod

import numpy as np

from difftest.graph import Array, Shape
from difftest.ops.operator import ONE, Attrs, Natural, Operator, Option, require


def count(attrs: Attrs, x: Shape) -> int:
    """The number of elements behind each result."""
    return prod(x[axis] for axis in attrs["axes"])


def _shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    axes = attrs["axes"]
    require(bool(axes) and len(set(axes)) == len(axes) and max(axes) < len(x), "the axes do not fit the rank")
    if attrs["keep_dims"]:
        return [tuple(1 if axis in axes else length for axis, length in enumerate(x))]
    return [tuple(length for axis, length in enumerate(x) if axis not in axes)]


def _reduction(function: Callable[..., Array]) -> Operator:
    def meaning(attrs: Attrs, x: Array) -> list[Array]:
        return [function(x, axis=tuple(axis + 1 for axis in attrs["axes"]), keepdims=attrs["keep_dims"])]

    return Operator(ONE, _shapes, meaning, {"axes": Option(tuple[Natural, ...]), "keep_dims": Option(bool, False)})


OPERATORS = {
    "mean": _reduction(np.mean),
    "sum": _reduction(np.sum),
    "reduce_max": _reduction(np.max),
    "reduce_min": _reduction(np.min),
    "arg_max": Operator(
        ONE,
        lambda attrs, x: _shapes({**attrs, "axes": (attrs["axis"],)}, x),
        lambda attrs, x: [x.argmax(attrs["axis"] + 1, keepdims=attrs["keep_dims"]).astype(np.float64)],
        {"axis": Option(Natural), "keep_dims": Option(bool, False)},
    ),
}
