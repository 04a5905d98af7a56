"""Operators on two tensors, which broadcast as in NumPy."""

from collections.abc import Callable
from itertools import zip_longest

import numpy as np

from difftest.graph import Array, Shape
from difftest.ops.operator import ACTIVATION, TWO, Attrs, Operator, require


def _broadcast_shapes(attrs: Attrs, a: Shape, b: Shape) -> list[Shape]:
    pairs = list(zip_longest(reversed(a), reversed(b), fillvalue=1))
    require(all(m == n or 1 in (m, n) for m, n in pairs), f"{list(a)} and {list(b)} do not broadcast")
    return [tuple(map(max, reversed(pairs)))]


def _prelu_shapes(attrs: Attrs, x: Shape, slope: Shape) -> list[Shape]:
    require(_broadcast_shapes(attrs, x, slope) == [x], "the slope must broadcast to the input's shape")
    return [x]


def _meaning(function: Callable[[Array, Array], Array]) -> Callable[..., list[Array]]:
    def meaning(attrs: Attrs, a: Array, b: Array) -> list[Array]:
        rank = max(a.ndim, b.ndim)
        a, b = (x.reshape(x.shape[:1] + (1,) * (rank - x.ndim) + x.shape[1:]) for x in (a, b))
        return [function(a, b)]

    return meaning


OPERATORS = {
    "add": Operator(TWO, _broadcast_shapes, _meaning(np.add), ACTIVATION),
    "sub": Operator(TWO, _broadcast_shapes, _meaning(np.subtract), ACTIVATION),
    "mul": Operator(TWO, _broadcast_shapes, _meaning(np.multiply), ACTIVATION),
    "prelu": Operator(TWO, _prelu_shapes, _meaning(lambda x, slope: np.where(x < 0, x * slope, x))),
}
