"""Operators on several tensors, which broadcast as in NumPy. select takes (if true, if false, condition)."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from difftest.graph import Array, Shape
from difftest.ops.operator import ACTIVATION, THREE, TWO, Attrs, Operator, Option, Rescaling, require


def broadcast(*shapes: Shape) -> Shape:
    """The shape to which `shapes` broadcast. Raises Invalid if they do not."""
    columns = list(zip_longest(*map(reversed, shapes), fillvalue=1))
    require(all(len({*column, 1}) <= 2 for column in columns), f"{[list(s) for s in shapes]} do not broadcast")
    return tuple(map(max, reversed(columns)))


def aligned(*arrays: Array) -> list[Array]:
    """Give arrays equal ranks, so that they broadcast with their axes of samples still first."""
    rank = max(x.ndim for x in arrays)
    return [x.reshape(x.shape[:1] + (1,) * (rank - x.ndim) + x.shape[1:]) for x in arrays]


def _shapes(attrs: Attrs, *shapes: Shape) -> list[Shape]:
    return [broadcast(*shapes)]


def _prelu_shapes(attrs: Attrs, x: Shape, slope: Shape) -> list[Shape]:
    require(broadcast(x, slope) == x, "the slope must broadcast to the input's shape")
    return [x]


def _meaning(function: Callable[..., Array]) -> Callable[..., list[Array]]:
    """Turn a NumPy function of several arrays into an operator's `meaning`."""
    return lambda attrs, *operands: [function(*aligned(*operands))]


def _binary(function: Callable[..., Array], options: Mapping[str, Option] | None = None, **facts: Any) -> Operator:
    """Make the operator that applies `function` to pairs of elements. `facts` are further fields of `Operator`."""
    return Operator(TWO, _shapes, _meaning(function), options or {}, broadcasts=True, **facts)


_arithmetic = partial(_binary, group="arithmetic")

OPERATORS = {
    "add": _arithmetic(np.add, ACTIVATION, increasing=True, rescaling=Rescaling.EACH_INPUT, suits_float16=True),
    "sub": _arithmetic(np.subtract, ACTIVATION, rescaling=Rescaling.EACH_INPUT, suits_float16=True),
    "mul": _arithmetic(np.multiply, ACTIVATION, rescaling=Rescaling.PRODUCT, suits_float16=True),
    "div": _binary(np.divide, ACTIVATION, positive_operand=1),
    "pow": _binary(np.power, steep=True, positive_operand=0),
    "minimum": _arithmetic(np.minimum, increasing=True, keeps_parameters=True, suits_float16=True),
    "maximum": _arithmetic(np.maximum, increasing=True, keeps_parameters=True, suits_float16=True),
    "squared_difference": _arithmetic(lambda a, b: np.square(a - b)),
    "prelu": Operator(
        TWO,
        _prelu_shapes,
        _meaning(lambda x, slope: np.where(x < 0, x * slope, x)),
        broadcasts=True,
        rescaling=Rescaling.EACH_INPUT,
        group="arithmetic",
    ),
    "select": Operator(
        THREE,
        _shapes,
        _meaning(lambda a, b, condition: np.choose(condition != 0, (b, a))),
        broadcasts=True,
        keeps_parameters=True,
    ),
}
