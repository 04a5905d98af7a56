"""Draws activations and changes of type."""

from difftest.generators.builder import Builder, Strategy
from difftest.graph import Tensor


def _softmax(builder: Builder, op: str, x: Tensor) -> None:
    last = len(x.shape) - 1
    axis = last if builder.portable else last - builder.choose.integer(0, last)
    builder.add(op, [x], ("defaults", "negative_axis"), axis=axis)


def _quantize(builder: Builder, op: str, x: Tensor) -> None:
    dtype = builder.dtype if x.is_float else x.dtype
    if builder.choose.chance(0.25):
        dtype = "uint8" if dtype == "int8" else "int8"
    builder.add(op, [x], dtype=dtype)


STRATEGIES = {
    **dict.fromkeys(("relu", "relu6", "logistic"), Strategy(lambda builder, op, x: builder.add(op, [x]))),
    "softmax": Strategy(_softmax),
    "quantize": Strategy(_quantize),
    "dequantize": Strategy(lambda builder, op, x: builder.add(op, [x], dtype="float32"), lambda x: not x.is_float),
}
