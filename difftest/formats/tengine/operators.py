"""Reads each of Tengine's operators as a node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from difftest.formats.assembler import Assembler, as_bias
from difftest.formats.tengine.export import broadcasts
from difftest.formats.tengine.tables import ACTIVATIONS, ELTWISE, File, NodeEntry
from difftest.graph import Shape, Tensor
from difftest.ops.operator import require
from difftest.ops.window import nhwc


@dataclass(frozen=True)
class Call:
    """One node of the file that is being read, and the means to add it to the graph. `y` is its output."""

    assembler: Assembler
    file: File
    node: NodeEntry
    inputs: Sequence[Tensor]
    y: Tensor

    def parameters(self, layout: str) -> tuple[Any, ...]:
        """Unpack the operator's parameters by the struct format `layout`."""
        return self.file.at(layout, self.node.parameters)

    def add(self, op: str, inputs: Sequence[Tensor] | None = None, **attrs: Any) -> Tensor:
        """Add the node that writes `y`, on `inputs` or else on all the operator's own."""
        return self.assembler.add(op, inputs or self.inputs, [self.y], **attrs)

    def inner(self, op: str, inputs: Sequence[Tensor], like: Tensor, **attrs: Any) -> Tensor:
        """Add a node whose result the file has no tensor for. That result gets the type and scale of `like`."""
        return self.assembler.add(op, inputs, [replace(like, name=self.assembler.fresh(like.name))], **attrs)

    def bias(self, units: int) -> list[Tensor]:
        """The bias as a vector, in a list that is empty if there is no bias."""
        return [as_bias(b, self.assembler.fresh(b.name), units, -1) if b.shape[1:] else b for b in self.inputs[2:]]

    def axis(self) -> int:
        """The axis that is the first parameter, counted from the front."""
        (axis,) = self.parameters("i")
        return axis + len(self.inputs[0].shape) if axis < 0 else axis

    @property
    def layout(self) -> dict[str, Any]:
        return {"channels_first": self.file.channels_first}


def _padding(pads: Shape) -> str | Shape:
    """A graph's padding attribute for Tengine's top, left, bottom and right. A negative top stands for "same"."""
    if pads[0] < 0:
        return "same"
    return pads if any(pads) else "valid"


def _conv(call: Call) -> None:
    """Read a Convolution as conv_2d or depthwise_conv_2d, with its fused activation."""
    x, weights, *_ = call.inputs
    *sizes, groups, activation, top, left, bottom, right = call.parameters("14i")
    stride, dilation, units = tuple(sizes[2:4]), tuple(sizes[4:6]), weights.shape[0]
    require(min(top, left) >= 0 or (top == left == -1 and dilation == (1, 1)), "its padding is unusual")
    fused = {code: name for name, code in ACTIVATIONS.items()}[max(activation, -1)]
    channels = nhwc(call.layout, x.shape)[3]
    _, height, width, depth = nhwc(call.layout, weights.shape)
    require(channels == groups * depth and [height, width] == sizes[:2], "its weights do not fit its parameters")
    depthwise = depth == 1 < groups
    if depth == 1 and not call.file.channels_first:  # whatever its shape says, such data has the channels last
        assert weights.data is not None
        q = weights.quantization
        q = replace(q, axis=3) if q and q.axis is not None else q
        shape = (1, height, width, units)
        weights = Tensor(call.assembler.fresh(weights.name), weights.dtype, shape, q, weights.data.reshape(shape))
        depthwise = True
    padding = _padding((top, left, bottom, right))
    attrs = {"stride": stride, "dilation": dilation, "padding": padding, "activation": fused, **call.layout}
    call.add("depthwise_conv_2d" if depthwise else "conv_2d", [x, weights, *call.bias(units)], **attrs)


def _fully_connected(call: Call) -> None:
    """Read a FullyConnected, which flattens all but the first axis and keeps the rank."""
    x, weights, *_ = call.inputs
    units, rank = weights.shape[0], len(x.shape)
    require(weights.shape == (call.parameters("i")[0], prod(x.shape[1:])), "its weights do not fit its input")
    require(call.file.channels_first or rank == 2 or x.shape[1:3] == (1, 1), "Tengine flattens it in another order")
    operands, ones = [x, weights, *call.bias(units)], (1,) * (rank - 2)
    if rank == 2:
        call.add("fully_connected", operands)
    else:
        shape = (x.shape[0], units, *ones) if call.file.channels_first else (x.shape[0], *ones, units)
        call.add("reshape", [call.inner("fully_connected", operands, call.y)], shape=shape)


def _pool(call: Call) -> None:
    """Read a Pooling. Only the padding before the image counts. Caffe's flavour rounds up, and counts padding."""
    method, *sizes, whole, flavour, top, left = call.parameters("9i")
    op, image = ("max_pool_2d", "average_pool_2d")[method], nhwc(call.layout, call.inputs[0].shape)[1:3]
    if whole:
        call.add(op, kernel=image, **call.layout)
        return
    require(
        flavour in (0, 1) and (min(top, left) >= 0 or (max(top, left) < 0 and not flavour)), "its padding is unusual"
    )
    kernel, stride = tuple(sizes[:2]), tuple(sizes[2:])
    require(not flavour or all(k >= s for k, s in zip(kernel, stride)), "its last window may be empty")
    padding = _padding((top, left, top, left))
    counted: dict[str, Any] = {"count_padding": bool(flavour and (top or left))} if method else {}
    call.add(op, kernel=kernel, stride=stride, padding=padding, ceil_mode=bool(flavour), **counted, **call.layout)


def _eltwise(call: Call) -> None:
    op = {code: name for name, code in ELTWISE.items()}[call.parameters("I")[0]]
    a, b = call.inputs
    fits = broadcasts(op, a.shape, b.shape) if call.file.channels_first else a.shape == b.shape
    require(fits, "Tengine broadcasts by sizes, in a way of its own")
    call.add(op)


def _relu(call: Call) -> None:
    (slope,) = call.parameters("f")
    if slope:
        call.add("leaky_relu", alpha=slope)
    else:
        call.add("relu")


def _reshaped(x: Shape, wanted: Sequence[int]) -> Shape:
    """Resolve a new shape in which 0 copies a dimension of `x` and -1 takes what is left."""
    require(min(wanted) >= -1, "its shape has one of MXNet's codes")
    shape = [length or x[axis] for axis, length in enumerate(wanted)]
    return tuple(prod(x) // -prod(shape) if length < 0 else length for length in shape)


def _reshape(call: Call) -> None:
    is_mxnet, reverse, offset, is_onnx = call.parameters("iiIi")
    wanted = call.file.vector(offset, "i")
    require(not reverse and (is_mxnet or is_onnx or 0 not in wanted), "its shape is written in an unusual way")
    call.add("reshape", call.inputs[:1], shape=_reshaped(call.inputs[0].shape, wanted))


def _flatten(call: Call) -> None:
    """Read a Flatten as a reshape into a matrix, which is what Tengine does whatever the axes."""
    x = call.inputs[0]
    require(call.parameters("i") == (1,) and call.file.channels_first, "it flattens unusual axes")
    call.add("reshape", shape=(x.shape[0], prod(x.shape[1:])))


def _affine(call: Call, gain: Any, offset: Any) -> None:
    """Add x * gain + offset, where both have one value for each channel."""
    x = call.inputs[0]
    require(x.is_float and call.file.channels_first, "it is quantized, or has its channels last")
    shape = (x.shape[1], *(1,) * (len(x.shape) - 2))
    a, b = (
        Tensor(f"{call.y.name}#{role}", "float32", shape, None, np.asarray(values, np.float32).reshape(shape))
        for role, values in (("gain", gain), ("offset", offset))
    )
    call.add("add", [call.inner("mul", [x, a], call.y), b])


def _batch_normalization(call: Call) -> None:
    rescale, epsilon, caffe = call.parameters("ffi")
    gamma, beta, mean, variance = (tensor.real_data[0] for tensor in call.inputs[1:])
    factor = 1 / rescale if rescale else 0
    gain = (1 if caffe else gamma) / np.sqrt(np.abs(variance) * factor + epsilon)
    _affine(call, gain, (0 if caffe else beta) - mean * factor * gain)


def _scale(call: Call) -> None:
    gain, *offset = (tensor.real_data[0] for tensor in call.inputs[1:])
    _affine(call, gain, offset[0] if offset else 0 * gain)


def _transpose(call: Call) -> None:
    require(call.file.channels_first, "Tengine applies it to another layout")
    call.add("transpose", call.inputs[:1], permutation=call.file.vector(call.parameters("I")[0], "i"))


READERS: dict[str, Callable[[Call], object]] = {
    "Convolution": _conv,
    "FullyConnected": _fully_connected,
    "Pooling": _pool,
    "Eltwise": _eltwise,
    "ReLu": _relu,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "BatchNormalization": _batch_normalization,
    "Scale": _scale,
    "Transpose": _transpose,
    "ReLu6": lambda call: call.add("relu6"),
    "Clip": lambda call: call.add("clip", **dict(zip(("highest", "lowest"), call.parameters("ff")))),
    "Tanh": lambda call: call.add("tanh"),
    "HardSwish": lambda call: call.add("hard_swish"),
    "Softmax": lambda call: call.add("softmax", axis=call.axis()),
    "Concat": lambda call: call.add("concatenation", axis=call.axis()),
    **dict.fromkeys(("Sigmoid", "Logistic"), lambda call: call.add("logistic")),
    **dict.fromkeys(("Dropout", "Noop"), lambda call: call.add("reshape", shape=call.inputs[0].shape)),
}
