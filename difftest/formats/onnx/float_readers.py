"""Reads the ONNX operators that compute on floats.

The public functions also serve the QLinear forms, so they are given the operands, and `like` for the result's scale.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from difftest.formats.assembler import as_bias
from difftest.formats.onnx import pointwise_writers, reduction_writers
from difftest.formats.onnx.call import Call
from difftest.graph import Shape, Tensor
from difftest.graph.validity import Problem
from difftest.ops.operator import require
from difftest.ops.window import Window


def _window(call: Call, x: Tensor, kernel: Shape) -> dict[str, Any]:
    """The stride, dilation and padding of a convolution or a pool, as a graph's attributes."""
    require(len(x.shape) == 4, "only two spatial dimensions are known")
    attrs = {"stride": call.get("strides", (1, 1)), "dilation": call.get("dilations", (1, 1)), "channels_first": True}
    named = call.get("auto_pad", "NOTSET")
    if named == "NOTSET":
        pads = call.get("pads", (0, 0, 0, 0))
        return {**attrs, "padding": pads if any(pads) else "valid"}
    call.spelling.add("auto_pad")
    if named == "SAME_LOWER":
        return {**attrs, "padding": Window.same_lower(attrs, x.shape[2:], kernel)}
    return {**attrs, "padding": {"VALID": "valid", "SAME_UPPER": "same"}[named]}


def _transposed(call: Call, weights: Tensor, permutation: Shape) -> Tensor:
    """A transposed copy of constant weights."""
    require(weights.data is not None, "its weights are computed")
    return weights.transposed(call.context.fresh(weights.name), permutation)


def conv(call: Call, inputs: list[Tensor], like: Tensor | None = None) -> None:
    """Read a convolution. One with a single input channel in each group is depthwise."""
    x, weights = inputs[:2]
    attrs = _window(call, x, weights.shape[2:])
    require(call.get("group", 1) * weights.shape[1] == x.shape[1], "its groups do not fit its channels")
    call.compute("depthwise_conv_2d" if weights.shape[1] == 1 < x.shape[1] else "conv_2d", inputs, like, **attrs)


def _conv_transpose(call: Call) -> None:
    x, weights, *bias = call.tensors()
    plain = call.get("group", 1) == 1 and call.get("dilations", (1, 1)) == (1, 1) and "output_shape" not in call.attrs
    require(plain and call.get("auto_pad", "NOTSET") in ("NOTSET", "VALID"), "it is grouped, dilated or padded by name")
    pads, extra = call.get("pads", (0, 0, 0, 0)), call.get("output_padding", (0, 0))
    attrs = {"stride": call.get("strides", (1, 1)), "crop": (*pads[:2], pads[2] - extra[0], pads[3] - extra[1])}
    call.compute("transpose_conv", [x, _transposed(call, weights, (1, 0, 2, 3)), *bias], channels_first=True, **attrs)


def pool(call: Call, inputs: list[Tensor], like: Tensor | None = None) -> None:
    """Read a MaxPool or an AveragePool. Forms whose output size ONNX leaves unclear raise Invalid."""
    (x,), kernel = inputs, call.get("kernel_shape")
    require(len(list(filter(None, call.node.output))) == 1, "it also gives indices")
    attrs = {**_window(call, x, kernel), "kernel": kernel, "ceil_mode": bool(call.get("ceil_mode", 0))}
    over = Window.over(attrs, x.shape[2:], kernel)
    if call.attrs.get("auto_pad", b"").startswith(b"SAME"):
        require(not over.ends_short(x.shape[2:]), "ONNX's formula gives it negative padding")
    if attrs["ceil_mode"]:
        require("auto_pad" not in call.spelling, "it has both ceil_mode and auto_pad")
        require(call.context.opset >= 22 or not over.drops_window(x.shape[2:]), "its last window starts in the padding")
    if call.node.op_type == "MaxPool":
        call.move("max_pool_2d", inputs, **attrs)
    else:
        call.compute("average_pool_2d", inputs, like, count_padding=bool(call.get("count_include_pad", 0)), **attrs)


def gemm(call: Call, inputs: list[Tensor], like: Tensor | None = None) -> None:
    """Read a Gemm as fully_connected."""
    x, weights, *bias = inputs
    if not call.attrs.get("transB"):
        call.spelling.add("columns")
        weights = _transposed(call, weights, (1, 0))
    bias = [
        b if b.shape == weights.shape[:1] else as_bias(b, call.context.fresh(b.name), weights.shape[0], -1)
        for b in bias
    ]
    attrs = {
        "alpha": call.get("alpha", 1.0),
        "beta": call.get("beta", 1.0),
        "transpose_input": bool(call.get("transA", 0)),
    }
    call.compute("fully_connected", [x, weights, *bias], like, **attrs)


def matmul(call: Call, inputs: list[Tensor], like: Tensor | None = None) -> None:
    """Read a MatMul: as fully_connected if its second operand is a constant matrix, or else as batch_matmul."""
    x, other = inputs
    if other.data is None or len(other.shape) != 2:
        call.compute("batch_matmul", inputs, like)
    else:
        call.spelling.add("matmul")
        call.compute("fully_connected", [x, _transposed(call, other, (1, 0))], like, keep_dims=len(x.shape) != 2)


def softmax(call: Call, inputs: list[Tensor], like: Tensor | None = None, opset: int | None = None) -> None:
    """Read a Softmax or LogSoftmax. `opset` is the attribute by which a QLinearSoftmax names its version."""
    flattens, shape = (opset or call.context.opset) < 13, inputs[0].shape
    # QLinearSoftmax, which gives its `opset`, has the default axis -1 whatever that is.
    axis = call.axis(call.get("axis", 1 if flattens and opset is None else -1))
    if flattens and opset is not None and "axis" not in call.attrs and len(shape) > 2:
        lost = f"has no axis, so it runs over the last. A Softmax of opset {opset} runs from axis 1: was that lost?"
        call.context.problems.append(Problem(lost, None, call.node.output[0], call.node.op_type, "warning"))
    require(not flattens or prod(shape[axis + 1 :]) == 1, "before opset 13 it runs over several axes")
    call.compute("log_softmax" if call.node.op_type == "LogSoftmax" else "softmax", inputs, like, axis=axis)


def _clip(call: Call) -> None:
    most = float(np.finfo(np.float32).max)
    limits = call.get("min", -most, position=1), call.get("max", most, position=2)
    lowest, highest = (float(np.clip(np.ravel(limit)[0], -most, most)) for limit in limits)
    if (lowest, highest) == (0, 6):
        call.compute("relu6", call.tensors(0))
    else:
        call.compute("clip", call.tensors(0), lowest=lowest, highest=highest)


def _reduction(op: str, call: Call) -> None:
    x = call.tensor(0)
    if call.node.op_type.startswith("Global"):
        call.spelling.add("global_pool")
        axes = tuple(range(2, len(x.shape)))
    else:
        axes = tuple(call.axis(axis) for axis in call.get("axes", (), position=1))
        require(bool(axes) or not call.get("noop_with_empty_axes"), "it reduces over nothing")
    add = call.move if op in ("reduce_max", "reduce_min") else call.compute
    add(op, [x], axes=axes or tuple(range(len(x.shape))), keep_dims=bool(call.get("keepdims", 1)))


def _arg_max(call: Call) -> None:
    require(
        call.tensor(0).is_float and not call.get("select_last_index"), "it reads integers, or prefers the last index"
    )
    attrs = {"axis": call.axis(call.get("axis", 0)), "keep_dims": bool(call.get("keepdims", 1))}
    call.compute("arg_max", call.tensors(), Tensor("", "int64", ()), **attrs)


def _resize(call: Call) -> None:
    """Read a bilinear or nearest Resize of the height and width of an image, in either layout."""
    x, shape, mode = call.tensor(0), call.inferred()[0].shape, call.get("mode", "nearest")
    require(call.context.opset >= 11 and len(x.shape) == 4 and mode != "cubic", "it is old, cubic or not on images")
    require(
        not call.get("antialias") and call.get("keep_aspect_ratio_policy", "stretch") == "stretch",
        "it has rare options",
    )
    if call.has(2) and call.constant(2).size:
        call.spelling.add("scales")
        axes = call.get("axes", range(4))
        require(all(x.shape[a] * float(s) == shape[a] for a, s in zip(axes, call.constant(2))), "its size is rounded")
    first = shape[:2] == x.shape[:2]
    require(first or shape[::3] == x.shape[::3], "it resizes the batch or the channels")
    attrs = {"size": shape[2:] if first else shape[1:3], "channels_first": first}
    attrs["coordinates"] = call.get("coordinate_transformation_mode", "half_pixel")
    if mode == "linear":
        call.compute("resize_bilinear", [x], **attrs)
    else:
        call.move("resize_nearest_neighbor", [x], rounding=call.get("nearest_mode", "round_prefer_floor"), **attrs)


def _direct(op: str, call: Call) -> None:
    """Read an operator that has no attributes."""
    add = call.move if op in ("minimum", "maximum") else call.compute
    add(op, call.tensors())


def _reciprocal(call: Call) -> None:
    one = Tensor(call.context.fresh("one"), call.tensor(0).dtype, (), None, np.ones((), call.tensor(0).dtype))
    call.compute("div", [one, call.tensor(0)])


_REDUCTIONS = {
    **{op_type: op for op, op_type in reduction_writers.OP_TYPES.items()},
    "GlobalAveragePool": "mean",
    "GlobalMaxPool": "reduce_max",
}

READERS: dict[str, Callable[[Call], None]] = {
    **{op_type: partial(_direct, op) for op, op_type in {**pointwise_writers.OP_TYPES, "relu": "Relu"}.items()},
    **{op_type: partial(_reduction, op) for op_type, op in _REDUCTIONS.items()},
    **dict.fromkeys(("MaxPool", "AveragePool"), lambda call: pool(call, call.tensors())),
    **dict.fromkeys(("Softmax", "LogSoftmax"), lambda call: softmax(call, call.tensors())),
    "Conv": lambda call: conv(call, call.tensors()),
    "Gemm": lambda call: gemm(call, call.tensors()),
    "MatMul": lambda call: matmul(call, call.tensors()),
    "ConvTranspose": _conv_transpose,
    "Clip": _clip,
    "LeakyRelu": lambda call: call.compute(
        "leaky_relu", call.tensors(), alpha=call.get("alpha", float(np.float32(0.01)))
    ),
    "Gelu": lambda call: call.compute("gelu", call.tensors(), approximate=call.get("approximate", "none") == "tanh"),
    "Reciprocal": _reciprocal,
    "Where": lambda call: call.move("select", call.tensors(1, 2, 0)),
    "ArgMax": _arg_max,
    "Resize": _resize,
}
