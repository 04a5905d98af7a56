"""Operators on several tensors, which broadcast as in NumPy. select takes (if true, if false, condition)."""

from collections.abc import Callable
from itertools import zip_longest

import numpy as np

from difftest.graph import Array, Shape
from difftest.ops.operator import ACTIVATION, THREE, TWO, Attrs, Operator, require


def broadcast(*shapes: Shape) -> Shape:
    columns = list(zip_longest(*map(reversed, shapes), fillvalue=1))
    require(all(len({*column, 1}) <= 2 for column in columns), f"{[list(s) for s in shapes]} do not broadcast")
    return tuple(map(max, reversed(columns)))


def aligned(*arrays: Array) -> list[Array]:
    """With equal ranks, and their axes of samples still first."""
    rank = max(x.ndim for x in arrays)
    return [x.reshape(x.shape[:1] + (1,) * (rank - x.ndim) + x.shape[1:]) for x in arrays]


def _shapes(attrs: Attrs, *shapes: Shape) -> list[Shape]:
    return [broadcast(*shapes)]


def _prelu_shapes(attrs: Attrs, x: Shape, slope: Shape) -> list[Shape]:
    require(broadcast(x, slope) == x, "the slope must broadcast to the input's shape")
    return [x]


def _meaning(function: Callable[..., Array]) -> Callable[..., list[Array]]:
    return lambda attrs, *operands: [function(*aligned(*operands))]


OPERATORS = {
    "add": Operator(TWO, _shapes, _meaning(np.add), ACTIVATION),
    "sub": Operator(TWO, _shapes, _meaning(np.subtract), ACTIVATION),
    "mul": Operator(TWO, _shapes, _meaning(np.multiply), ACTIVATION),
    "div": Operator(TWO, _shapes, _meaning(np.divide), ACTIVATION),
    "pow": Operator(TWO, _shapes, _meaning(np.power)),
    "minimum": Operator(TWO, _shapes, _meaning(np.minimum)),
    "maximum": Operator(TWO, _shapes, _meaning(np.maximum)),
    "squared_difference": Operator(TWO, _shapes, _meaning(lambda a, b: np.square(a - b))),
    "prelu": Operator(TWO, _prelu_shapes, _meaning(lambda x, slope: np.where(x < 0, x * slope, x))),
    "select": Operator(THREE, _shapes, _meaning(lambda a, b, condition: np.choose(condition != 0, (b, a)))),
}
