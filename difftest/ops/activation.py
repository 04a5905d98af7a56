"""Functions of one tensor that keep its shape. quantize and dequantize are the identity: `store` does their work."""

from collections.abc import Callable

import numpy as np

from difftest.graph import Array, Shape
from difftest.ops.operator import ONE, Attrs, Natural, Operator, Option, require, same_shape

FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0.0),
    "relu6": lambda x: np.minimum(np.maximum(x, 0.0), 6.0),
    "logistic": lambda x: 0.5 + 0.5 * np.tanh(0.5 * x),
    "quantize": lambda x: x,
    "dequantize": lambda x: x,
}


def _pointwise(function: Callable[[Array], Array]) -> Operator:
    return Operator(ONE, same_shape, lambda attrs, x: [function(x)])


def _softmax_shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    require(attrs["axis"] < len(x), "the axis is out of range")
    return [x]


def _softmax(attrs: Attrs, x: Array) -> list[Array]:
    axis = attrs["axis"] + 1
    powers = np.exp(x - x.max(axis, keepdims=True))
    return [powers / powers.sum(axis, keepdims=True)]


OPERATORS = {
    **{name: _pointwise(function) for name, function in FUNCTIONS.items()},
    "softmax": Operator(ONE, _softmax_shapes, _softmax, {"axis": Option(Natural)}),
}
