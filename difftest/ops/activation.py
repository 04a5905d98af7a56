"""Functions of one tensor that keep its shape.

quantize and dequantize are the identity: `store` does their work. cast is the identity on stored values.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from msgspec import Meta

from difftest.graph import Array, Shape
from difftest.ops.operator import ONE, Attrs, Natural, Operator, Option, require, same_shape


@dataclass(frozen=True)
class Function:
    """`apply(x, **attrs)` is monotonic between the points in `turns`."""

    apply: Callable[..., Array]
    turns: tuple[float, ...] = ()
    options: Mapping[str, Option] = field(default_factory=dict)


def _clip(x: Array, lowest: float, highest: float) -> Array:
    return np.minimum(np.maximum(x, lowest), highest)


def _gelu(x: Array, approximate: bool) -> Array:
    if approximate:
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    distinct, positions = np.unique(x, return_inverse=True)  # NumPy has no erf, and quantized inputs repeat
    return (
        x / 2 * np.array([math.erfc(-value / math.sqrt(2)) for value in distinct.tolist()])[positions].reshape(x.shape)
    )


FUNCTIONS = {
    "quantize": Function(lambda x: x),
    "dequantize": Function(lambda x: x),
    "relu": Function(lambda x: np.maximum(x, 0.0)),
    "relu6": Function(lambda x: _clip(x, 0.0, 6.0)),
    "clip": Function(_clip, options={"lowest": Option(float, -1.0), "highest": Option(float, 1.0)}),
    "leaky_relu": Function(lambda x, alpha: np.where(x < 0, alpha * x, x), (0.0,), {"alpha": Option(float, 0.5)}),
    "logistic": Function(lambda x: 0.5 + 0.5 * np.tanh(0.5 * x)),
    "tanh": Function(np.tanh),
    "hard_swish": Function(lambda x: x * _clip(x + 3, 0.0, 6.0) / 6, (-1.5,)),
    "gelu": Function(_gelu, (-0.751791524, -0.752461422), {"approximate": Option(bool, False)}),
    "exp": Function(np.exp),
    "sqrt": Function(np.sqrt),
    "rsqrt": Function(lambda x: 1 / np.sqrt(x)),
    "abs": Function(np.abs, (0.0,)),
    "neg": Function(np.negative),
    "ceil": Function(np.ceil),
    "floor": Function(np.floor),
}


def _pointwise(function: Function) -> Operator:
    return Operator(ONE, same_shape, lambda attrs, x: [function.apply(x, **attrs)], function.options)


def _softmax_shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    require(attrs["axis"] < len(x), "the axis is out of range")
    return [x]


def _log_softmax(attrs: Attrs, x: Array) -> list[Array]:
    axis = attrs["axis"] + 1
    below = attrs.get("beta", 1.0) * (x - x.max(axis, keepdims=True))
    return [below - np.log(np.exp(below).sum(axis, keepdims=True))]


_AXIS = {"axis": Option(Natural)}

OPERATORS = {
    **{name: _pointwise(function) for name, function in FUNCTIONS.items()},
    "cast": Operator(ONE, same_shape, lambda attrs, x: [x], on_stored_values=True),
    "softmax": Operator(
        ONE,
        _softmax_shapes,
        lambda attrs, x: [np.exp(_log_softmax(attrs, x)[0])],
        {**_AXIS, "beta": Option(Annotated[float, Meta(gt=0)], 1.0)},
    ),
    "log_softmax": Operator(ONE, _softmax_shapes, _log_softmax, _AXIS),
}
