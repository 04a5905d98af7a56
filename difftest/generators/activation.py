"""Draws activations and changes of type."""

from collections.abc import Callable
from typing import Any

from difftest.generators.builder import Builder, Strategy
from difftest.graph import Tensor
from difftest.ops import OPERATORS, operators_where


def _clip(builder: Builder) -> dict[str, Any]:
    limits = [(-1.0, 1.0), (0.0, 1.0)]
    if not builder.portable:
        limits += [(-0.25, 3.5), (0.5, 2.0), (-4.0, -0.125)]
    lowest, highest = builder.choose.pick(limits)
    return {"lowest": lowest, "highest": highest}


_OPTIONS: dict[str, Callable[[Builder], dict[str, Any]]] = {
    "clip": _clip,
    "leaky_relu": lambda builder: {
        "alpha": builder.choose.pick((0.5, 0.125, 0.009765625, 0.30078125, 1.5, -0.25, 0.0))
    },
    "gelu": lambda builder: {"approximate": builder.choose.chance(0.5)},
}
"""Draws the attributes of each pointwise function that has any."""

_SPELLINGS = {"logistic": ("qlinear",), "leaky_relu": ("qlinear",), "gelu": ("defaults",)}


def _function(builder: Builder, op: str, x: Tensor) -> None:
    """Append a pointwise function. It reads a new input instead if the values of `x` lie outside its domain."""
    if OPERATORS[op].positive_operand is not None:
        x = builder.positive(x)
    if op == "exp" and builder.span(x)[1] > 40:  # float32 would overflow soon after
        x = builder.input(x.shape, x.storage, builder.ordinary_parameters(x))
    attrs = _OPTIONS[op](builder) if op in _OPTIONS else {}
    builder.add(op, [x], _SPELLINGS.get(op, ()), **attrs)


def _softmax(builder: Builder, op: str, x: Tensor) -> None:
    last = len(x.shape) - 1
    attrs: dict[str, Any] = {"axis": last if builder.portable else last - builder.choose.integer(0, last)}
    if op == "softmax" and builder.choose.chance(0.2):
        attrs["beta"] = builder.choose.pick((0.5, 2.0, 0.125))
    builder.add(op, [x], ("defaults", "negative_axis", "qlinear"), **attrs)


def _quantize(builder: Builder, op: str, x: Tensor) -> None:
    """Append a quantize, mostly to the type that `x` or the graph already has."""
    choose, style = builder.choose, builder.style
    dtype = style.dtype if x.is_float else x.dtype
    if choose.chance(0.25):
        dtype = "uint8" if dtype == "int8" else "int8"
    elif style.exotic and choose.chance(0.5):
        dtype = choose.pick(style.types if style.portable else (*style.types, "int4", "uint4"))
    if style.portable and {x.dtype, dtype} == {"int16", "uint8"}:  # TFLite has no such conversion
        dtype = "int8"
    builder.add(op, [x], dtype=dtype)


def _dequantize(builder: Builder, op: str, x: Tensor) -> None:
    builder.add(op, [x], dtype=builder.style.float_type)


def _cast(builder: Builder, op: str, x: Tensor) -> None:
    """Append a cast to float32. It reads a new input like `x`, which has no scale."""
    builder.add(op, [builder.plain(x.shape, builder.style.dtype)], dtype="float32")


STRATEGIES = {
    **dict.fromkeys(operators_where(lambda op: op.pointwise), Strategy(_function, scalars=True)),
    **dict.fromkeys(("relu", "relu6", "logistic"), Strategy(_function, weight=2, scalars=True)),
    "softmax": Strategy(_softmax, weight=3),
    "log_softmax": Strategy(_softmax),
    "quantize": Strategy(_quantize, weight=3, scalars=True),
    "dequantize": Strategy(_dequantize, lambda x: not x.is_float, weight=3, scalars=True),
    "cast": Strategy(_cast),
}
