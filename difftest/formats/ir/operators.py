"""Reads each of an IR's layers as a node."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

from difftest.formats.ir.call import Call
from difftest.formats.ir.quantization import convert, decompress, fake_quantize, reshaped
from difftest.graph import Shape
from difftest.ops.operator import require
from difftest.ops.window import Window


def _window(call: Call, kernel: Shape) -> dict[str, Any]:
    """The stride, dilation and padding of a convolution or a pool, as a graph's attributes."""
    attrs, named = call.attrs, call.attrs.get("auto_pad", "explicit")
    require(len(kernel) == 2, "only two spatial dimensions are known")
    window = {
        "stride": tuple(attrs["strides"]),
        "dilation": tuple(attrs.get("dilations", (1, 1))),
        "channels_first": True,
    }
    if named == "same_lower":
        return {**window, "padding": Window.same_lower(window, call.inputs[0].shape[2:], kernel)}
    return {
        **window,
        "padding": {"valid": "valid", "same_upper": "same"}.get(named, (*attrs["pads_begin"], *attrs["pads_end"])),
    }


def _conv(call: Call) -> None:
    x, weights = call.inputs
    if len(weights.shape) == len(x.shape) + 1:
        weights = reshaped(call, weights, (prod(weights.shape[:2]), *weights.shape[2:]))
    op = "depthwise_conv_2d" if weights.shape[1] == 1 < x.shape[1] else "conv_2d"
    call.add(op, [x, weights], **_window(call, weights.shape[2:]))


def _pool(op: str, call: Call) -> None:
    kernel, attrs = tuple(call.attrs["kernel"]), call.attrs
    counts: dict[str, Any] = {"count_padding": not attrs["exclude-pad"]} if op == "average_pool_2d" else {}
    ceil = attrs["rounding_type"] != "floor" and not attrs.get("auto_pad", "").startswith("same")
    call.add(op, kernel=kernel, ceil_mode=ceil, **counts, **_window(call, kernel))


def _matmul(call: Call) -> None:
    (x, other), attrs = call.inputs, call.attrs
    if other.data is None or len(other.shape) != 2 or attrs["transpose_a"]:
        call.add("batch_matmul", transpose_a=attrs["transpose_a"], transpose_b=attrs["transpose_b"])
    else:
        weights = other if attrs["transpose_b"] else other.transposed(call.assembler.fresh(other.name), (1, 0))
        call.add("fully_connected", [x, weights], keep_dims=len(x.shape) != 2)


def _prelu(call: Call) -> None:
    x, slope = call.inputs
    if slope.shape == x.shape[1:2]:  # a vector runs along the channels
        slope = reshaped(call, slope, slope.shape + (1,) * (len(x.shape) - 2))
    call.add("prelu", [x, slope])


def _reshape(call: Call) -> None:
    x, shape = call.inputs[0], call.outputs[0].shape
    if x.data is None:
        call.add("reshape", [x], shape=shape)
    else:
        call.define(reshaped(call, x, shape))


def _axis(call: Call, axis: int) -> int:
    return axis % len(call.inputs[0].shape)


def _reduction(op: str, call: Call) -> None:
    axes = tuple(_axis(call, axis) for axis in call.integers(1))
    call.add(op, call.inputs[:1], axes=axes, keep_dims=call.attrs["keep_dims"])


def _split(call: Call) -> None:
    axis = _axis(call, call.integers(1)[0])
    call.add("split", call.inputs[:1], axis=axis, sizes=tuple(y.shape[axis] for y in call.outputs))


def _pad(call: Call) -> None:
    mode, pads = call.attrs["pad_mode"], tuple(zip(call.integers(1), call.integers(2)))
    if mode != "constant":
        call.add("mirror_pad", call.inputs[:1], pads=pads, mode=mode)
        return
    require(len(call.inputs) < 4 or not call.constant(3).any(), "it pads with another value than zero")
    call.add("pad", call.inputs[:1], pads=pads)


def _swish(call: Call) -> None:
    """Read a Swish as x * logistic(x)."""
    require(len(call.inputs) == 1 or bool((call.constant(1) == 1).all()), "its beta is not 1")
    x, y = call.inputs[0], call.outputs[0]
    call.add("mul", [x, call.assembler.add("logistic", [x], [replace(y, name=call.assembler.fresh(y.name))])])


def _clamp(call: Call) -> None:
    limits = float(call.attrs["min"]), float(call.attrs["max"])
    if limits == (0, 6):
        call.add("relu6")
    else:
        call.add("clip", lowest=limits[0], highest=limits[1])


_DIRECT = {
    **{op.title(): op for op in ("add", "minimum", "maximum", "relu", "tanh", "exp", "abs", "sqrt", "floor")},
    "Divide": "div",
    "Power": "pow",
    "Sigmoid": "logistic",
    "Negative": "neg",
    "HSwish": "hard_swish",
    "Ceiling": "ceil",
    "SquaredDifference": "squared_difference",
}
_REDUCTIONS = {"ReduceMean": "mean", "ReduceSum": "sum", "ReduceMax": "reduce_max", "ReduceMin": "reduce_min"}

READERS: dict[str, Callable[[Call], None]] = {
    **{kind: partial(Call.add, op=op) for kind, op in _DIRECT.items()},
    **{kind: partial(_reduction, op) for kind, op in _REDUCTIONS.items()},
    **dict.fromkeys(("Convolution", "GroupConvolution"), _conv),
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("Split", "VariadicSplit"), _split),
    "FakeQuantize": fake_quantize,
    "Convert": convert,
    "Subtract": partial(decompress, "sub"),
    "Multiply": partial(decompress, "mul"),
    "MaxPool": partial(_pool, "max_pool_2d"),
    "AvgPool": partial(_pool, "average_pool_2d"),
    "MatMul": _matmul,
    "PRelu": _prelu,
    "Clamp": _clamp,
    "Swish": _swish,
    "Pad": _pad,
    "Gelu": lambda call: call.add("gelu", approximate=call.attrs.get("approximation_mode", "ERF").upper() == "TANH"),
    "Softmax": lambda call: call.add("softmax", axis=_axis(call, call.attrs["axis"])),
    "LogSoftmax": lambda call: call.add("log_softmax", axis=_axis(call, call.attrs["axis"])),
    "Concat": lambda call: call.add("concatenation", axis=_axis(call, call.attrs["axis"])),
    "Transpose": lambda call: call.add("transpose", call.inputs[:1], permutation=call.integers(1)),
}
