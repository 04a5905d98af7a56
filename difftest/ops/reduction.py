"""Reductions over axes. arg_max gives the first of equal maxima."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from difftest.graph import Array, Shape
from difftest.ops.operator import ONE, Attrs, Natural, Operator, Option, Rescaling, require


def count(attrs: Attrs, x: Shape) -> int:
    """The number of input elements that are reduced to each result."""
    return prod(x[axis] for axis in attrs["axes"])


def _shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    axes = attrs["axes"]
    require(bool(axes) and len(set(axes)) == len(axes) and max(axes) < len(x), "the axes do not fit the rank")
    if attrs["keep_dims"]:
        return [tuple(1 if axis in axes else length for axis, length in enumerate(x))]
    return [tuple(length for axis, length in enumerate(x) if axis not in axes)]


def _reduction(function: Callable[..., Array], **facts: Any) -> Operator:
    """Make the operator that reduces by a NumPy function. `facts` are further fields of `Operator`."""

    def meaning(attrs: Attrs, x: Array) -> list[Array]:
        return [function(x, axis=tuple(axis + 1 for axis in attrs["axes"]), keepdims=attrs["keep_dims"])]

    options = {"axes": Option(tuple[Natural, ...]), "keep_dims": Option(bool, False)}
    return Operator(ONE, _shapes, meaning, options, increasing=True, group="reduction", **facts)


OPERATORS = {
    "mean": _reduction(np.mean, rescaling=Rescaling.EACH_INPUT),
    "sum": _reduction(np.sum, rescaling=Rescaling.EACH_INPUT),
    "reduce_max": _reduction(np.max, keeps_parameters=True),
    "reduce_min": _reduction(np.min, keeps_parameters=True),
    "arg_max": Operator(
        ONE,
        lambda attrs, x: _shapes({**attrs, "axes": (attrs["axis"],)}, x),
        lambda attrs, x: [x.argmax(attrs["axis"] + 1, keepdims=attrs["keep_dims"]).astype(np.float64)],
        {"axis": Option(Natural), "keep_dims": Option(bool, False)},
    ),
}
