"""Activations and other operators on one tensor that keep its shape.

quantize and dequantize are the identity on real values: `Tensor.store` does their work. cast is the identity on stored
values.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from difftest.graph import Array, Shape
from difftest.ops.operator import ONE, Attrs, Natural, Operator, Option, Pointwise, Rescaling, require, same_shape


def _clip(x: Array, lowest: float, highest: float) -> Array:
    return np.minimum(np.maximum(x, lowest), highest)


def _gelu(x: Array, approximate: bool) -> Array:
    if approximate:
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    distinct, positions = np.unique(x, return_inverse=True)  # NumPy has no erf, and quantized inputs repeat
    return (
        x / 2 * np.array([math.erfc(-value / math.sqrt(2)) for value in distinct.tolist()])[positions].reshape(x.shape)
    )


def _pointwise(
    apply: Callable[..., Array],
    options: Mapping[str, Option] | None = None,
    turns: tuple[float, ...] = (),
    **facts: Any,
) -> Operator:
    """Make the operator that applies `apply(x, **attrs)` to each element. `facts` are further fields of `Operator`."""
    return Operator(
        ONE, same_shape, lambda attrs, x: [apply(x, **attrs)], options or {}, pointwise=Pointwise(apply, turns), **facts
    )


_activation = partial(_pointwise, group="activation")
_clamp = partial(_activation, clamps=True, rescaling=Rescaling.EACH_INPUT, suits_float16=True)


def _softmax_shapes(attrs: Attrs, x: Shape) -> list[Shape]:
    require(attrs["axis"] < len(x), "the axis is out of range")
    return [x]


def _log_softmax(attrs: Attrs, x: Array) -> list[Array]:
    axis = attrs["axis"] + 1
    below = attrs.get("beta", 1.0) * (x - x.max(axis, keepdims=True))
    return [below - np.log(np.exp(below).sum(axis, keepdims=True))]


_AXIS = {"axis": Option(Natural)}

OPERATORS = {
    "quantize": _activation(lambda x: x, converts=True, rescaling=Rescaling.EACH_INPUT, suits_float16=True),
    "dequantize": _pointwise(lambda x: x, converts=True, suits_float16=True),
    "relu": _clamp(lambda x: np.maximum(x, 0.0)),
    "relu6": _clamp(lambda x: _clip(x, 0.0, 6.0)),
    "clip": _clamp(_clip, {"lowest": Option(float, -1.0), "highest": Option(float, 1.0)}),
    "leaky_relu": _activation(
        lambda x, alpha: np.where(x < 0, alpha * x, x),
        {"alpha": Option(float, 0.5)},
        turns=(0.0,),
        rescaling=Rescaling.EACH_INPUT,
    ),
    "logistic": _activation(lambda x: 0.5 + 0.5 * np.tanh(0.5 * x), suits_float16=True),
    "tanh": _activation(np.tanh, suits_float16=True),
    "hard_swish": _activation(lambda x: x * _clip(x + 3, 0.0, 6.0) / 6, turns=(-1.5,)),
    "gelu": _activation(_gelu, {"approximate": Option(bool, False)}, turns=(-0.751791524, -0.752461422)),
    "exp": _pointwise(np.exp),
    "sqrt": _pointwise(np.sqrt, steep=True, positive_operand=0),
    "rsqrt": _pointwise(lambda x: 1 / np.sqrt(x), steep=True, positive_operand=0),
    "abs": _activation(np.abs, turns=(0.0,), rescaling=Rescaling.EACH_INPUT),
    "neg": _pointwise(np.negative),
    "ceil": _pointwise(np.ceil, steep=True),
    "floor": _pointwise(np.floor, steep=True),
    "cast": Operator(ONE, same_shape, lambda attrs, x: [x], on_stored_values=True, increasing=True),
    "softmax": Operator(
        ONE,
        _softmax_shapes,
        lambda attrs, x: [np.exp(_log_softmax(attrs, x)[0])],
        {**_AXIS, "beta": Option(Annotated[float, Meta(gt=0)], 1.0)},
        group="softmax",
    ),
    "log_softmax": Operator(ONE, _softmax_shapes, _log_softmax, _AXIS, group="softmax"),
}
