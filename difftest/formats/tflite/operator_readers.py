"""Reads each of TFLite's operators as a node."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from difftest.formats.assembler import Assembler
from difftest.formats.tflite import pointwise_writers
from difftest.formats.tflite.constraints import FLOAT_ONLY, NEAREST_ROUNDING
from difftest.formats.tflite.spatial_writers import crop_of
from difftest.graph import Quantization, Shape, Tensor
from difftest.ops import OPERATORS
from difftest.ops.operator import require

_ACTIVATIONS = ("none", "relu", "relu_n1_to_1", "relu6")
_NO_SCALE = Quantization((), ())


@dataclass
class Call:
    """One operator of the file that is being read.

    `names` are those of its inputs, with "" for an absent one. If it `is_dynamic`, the shapes that the file states for
    its outputs are only placeholders.
    """

    assembler: Assembler
    op: str
    names: list[str]
    outputs: list[Tensor]
    options: Any
    is_dynamic: bool = False

    def tensor(self, position: int) -> Tensor:
        require(self.names[position] in self.assembler.tensors, "reads a variable, sparse or block-quantized tensor")
        return self.assembler.tensors[self.names[position]]

    def tensors(self, *positions: int) -> list[Tensor]:
        """The inputs at these positions, or all inputs if none is named. Absent ones are skipped."""
        return [self.tensor(i) for i in positions or range(len(self.names)) if i < len(self.names) and self.names[i]]

    def integers(self, position: int) -> Any:
        """The values of a constant input, as a number or as nested lists."""
        data = self.assembler.parameter(self.tensor(position))
        require(data is not None, "a shape, an axis or an index is computed, or an input that --inputs lacks")
        return data.tolist()  # type: ignore[union-attr]

    def axis(self, axis: Any, rank: int | None = None) -> int:
        """An axis counted from the front. The file may give it as a number or as a vector of one."""
        axis, rank = int(np.ravel(axis)[0]), rank or len(self.tensor(0).shape)
        return axis + rank if axis < 0 else axis

    def window(self) -> dict[str, Any]:
        """The stride and padding of a convolution or a pool, as a graph's attributes."""
        options = self.options
        return {"stride": (options.strideH, options.strideW), "padding": ("same", "valid")[options.padding]}

    def add(self, inputs: list[Tensor], op: str | None = None, spelling: tuple[str, ...] = (), **attrs: Any) -> None:
        """Add the node, with its fused activation. `op` is needed only where a graph's name differs from TFLite's."""
        op, x = op or self.op, inputs[0]
        operator = OPERATORS[op]
        fused = getattr(self.options, "fusedActivationFunction", 0)
        can_fuse = "activation" in operator.options
        require(fused < len(_ACTIVATIONS) and (not fused or can_fuse), "has a rare activation")
        if can_fuse:
            attrs["activation"] = _ACTIVATIONS[fused]
        require(op not in FLOAT_ONLY or x.is_float, "its integer arithmetic is not specified")
        is_hybrid = operator.sums_products and x.is_float and not inputs[1].is_float
        require(not is_hybrid, "it quantizes its input on the fly")
        tensors = [*inputs, *self.outputs]
        only_picks = operator.keeps_parameters and op != "average_pool_2d"
        needs_no_scale = operator.on_stored_values or (only_picks and not any(t.quantization for t in tensors))
        if not needs_no_scale:
            is_8_bit = x.storage in ("int8", "uint8")
            require(x.is_float or x.quantization is not None or is_8_bit, "computes on plain integers")
            tensors = [self._scaled(tensor, op) for tensor in tensors]
        self.assembler.add(op, tensors[: len(inputs)], tensors[len(inputs) :], spelling, **attrs)

    def _scaled(self, tensor: Tensor, op: str) -> Tensor:
        """Give an empty quantization to a tensor that needs a scale and has none, so that validation names it."""
        is_bias = tensor.dtype == "int32" and OPERATORS[op].has_weights
        if tensor.quantization or not (is_bias or tensor.dtype in ("int8", "uint8", "int16")):
            return tensor
        return self.assembler.declare(replace(tensor, quantization=_NO_SCALE))


def _plain(call: Call) -> None:
    call.add(call.tensors())


def _conv(call: Call) -> None:
    call.add(call.tensors(), dilation=(call.options.dilationHFactor, call.options.dilationWFactor), **call.window())


def _transpose_conv(call: Call) -> None:
    (x, weights, *bias), window = call.tensors(2, 1, 3), call.window()
    crop = crop_of(window["padding"], window["stride"], x.shape, weights.shape, (x.shape[0], *call.integers(0)[1:]))
    require(crop is not None, "its output shape does not lead back to its input's")
    call.add([x, weights, *bias], stride=window["stride"], crop=crop)


def _fully_connected(call: Call) -> None:
    require(not getattr(call.options, "weightsFormat", 0), "its weights are shuffled")
    call.add(call.tensors(), keep_dims=bool(getattr(call.options, "keepNumDims", False)))


def _pool(call: Call) -> None:
    call.add(call.tensors(), kernel=(call.options.filterHeight, call.options.filterWidth), **call.window())


def _dequantize(call: Call) -> None:
    call.add(call.tensors(), "cast" if call.tensor(0).is_float else "dequantize")


def _clip(limits: tuple[float, float], call: Call) -> None:
    call.add(call.tensors(), "clip", lowest=limits[0], highest=limits[1])


def _softmax(call: Call) -> None:
    beta = {"beta": call.options.beta} if call.op == "softmax" else {}
    call.add(call.tensors(), axis=len(call.tensor(0).shape) - 1, **beta)


def _reduction(call: Call) -> None:
    axes = tuple(dict.fromkeys(call.axis(axis) for axis in np.ravel(call.integers(1))))
    call.add(call.tensors(0), axes=axes, keep_dims=bool(getattr(call.options, "keepDims", False)))


def _resize(call: Call) -> None:
    corners, half = (bool(getattr(call.options, name, False)) for name in ("alignCorners", "halfPixelCenters"))
    require(not (corners and half), "aligns both corners and pixel centres")
    mode = "asymmetric"
    if corners:
        mode = "align_corners"
    elif half:
        mode = "half_pixel"
    rounding: dict[str, Any] = {} if call.op == "resize_bilinear" else {"rounding": NEAREST_ROUNDING[mode]}
    call.add(call.tensors(0), size=tuple(call.integers(1)), coordinates=mode, **rounding)


def _reshape(call: Call) -> None:
    """Read a reshape, whose new shape may be an operand, an option, or only the shape of its output."""
    x, stated = call.tensor(0), call.outputs[0].shape
    if len(call.names) > 1 and call.names[1] and len(call.tensor(1).shape) == 1:
        if call.is_dynamic or call.assembler.parameter(call.tensor(1)) is not None:
            stated = tuple(call.integers(1))
    elif getattr(call.options, "newShape", None) is not None:
        stated = tuple(int(length) for length in call.options.newShape if length)
    known = prod(length for length in stated if length != -1)
    call.add([x], "reshape", shape=tuple(prod(x.shape) // known if length == -1 else length for length in stated))


def _same_elements(call: Call) -> None:
    """Read a squeeze or an expand_dims as a reshape."""
    x, shape = call.tensor(0), call.outputs[0].shape
    call.add([x], "reshape", shape=shape if prod(shape) == prod(x.shape) else (x.shape[0], *shape[1:]))


def _split(call: Call) -> None:
    count = len(call.outputs)
    x, axis = (call.tensor(1), call.integers(0)) if call.op == "split" else (call.tensor(0), call.integers(2))
    axis = call.axis(axis, len(x.shape))
    sizes = [x.shape[axis] // count] * count if call.op == "split" else call.integers(1)
    sizes = [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    spelling = ("defaults",) if call.op == "split_v" else ()
    call.add([x], "split", spelling, axis=axis, sizes=tuple(sizes))


def _pad(call: Call) -> None:
    x, pads = call.tensor(0), tuple(map(tuple, call.integers(1)))
    if call.op == "mirror_pad":
        call.add([x], pads=pads, mode=("reflect", "symmetric")[call.options.mode])
        return
    require(call.op == "pad" or np.ravel(call.integers(2))[0] == x.zero_point, "pads with another value than zero")
    call.add([x], "pad", pads=pads)


def _slice(call: Call) -> None:
    x = call.tensor(0)
    spans = zip(x.shape, call.integers(1), call.integers(2))
    call.add([x], spans=tuple((first, length - first if size == -1 else size) for length, first, size in spans))


def _strided_slice(call: Call) -> None:
    """Read a strided_slice. If it shrinks axes away, a reshape follows it."""
    x, options = call.tensor(0), call.options
    spans, kept = [], []  # `kept` has the lengths of the axes that are not shrunk away
    require(not (options.ellipsisMask or options.newAxisMask or options.offset), "uses an ellipsis or a new axis")
    for axis, (length, begin, end, step) in enumerate(zip(x.shape, *map(call.integers, (1, 2, 3)), strict=True)):
        first = None if options.beginMask >> axis & 1 else begin
        last = None if options.endMask >> axis & 1 else end
        taken = range(length)[first:last:step]
        if options.shrinkAxisMask >> axis & 1:
            taken = range(length)[first or 0 :][:1]
        else:
            kept.append(len(taken))
        spans.append((taken[0], len(taken), taken.step))
    if len(kept) == len(spans):
        call.add([x], spans=tuple(spans))
        return
    sliced = replace(call.outputs[0], name=call.assembler.fresh(call.outputs[0].name))
    call.add([call.assembler.add("strided_slice", [x], [sliced], spans=tuple(spans))], "reshape", shape=tuple(kept))


def _gather(call: Call) -> None:
    indices = call.integers(1)
    require(not call.options.batchDims and np.ndim(indices) <= 1, "has batch dimensions, or indices of rank 2 or more")
    call.add(
        call.tensors(0), axis=call.axis(call.options.axis), indices=tuple(indices) if np.ndim(indices) else indices
    )


def _select(call: Call) -> None:
    require(call.tensor(0).shape in ((), call.tensor(1).shape), "its condition chooses whole rows")
    call.add(call.tensors(1, 2, 0))


def _permutation(call: Call) -> Shape:
    return tuple(call.axis(axis) for axis in call.integers(1))


READERS: dict[str, Callable[[Call], None]] = {
    **dict.fromkeys((*pointwise_writers.BINARY, *pointwise_writers.WITHOUT_OPTIONS), _plain),
    **{op: partial(_clip, limits) for op, limits in pointwise_writers.CLIPS.items() if op != "relu6"},
    **dict.fromkeys(("conv_2d", "depthwise_conv_2d"), _conv),
    **dict.fromkeys(("average_pool_2d", "max_pool_2d"), _pool),
    **dict.fromkeys(("softmax", "log_softmax"), _softmax),
    **dict.fromkeys(("mean", "sum", "reduce_max", "reduce_min"), _reduction),
    **dict.fromkeys(("resize_bilinear", "resize_nearest_neighbor"), _resize),
    **dict.fromkeys(("squeeze", "expand_dims"), _same_elements),
    **dict.fromkeys(("split", "split_v"), _split),
    **dict.fromkeys(("pad", "padv2", "mirror_pad"), _pad),
    **dict.fromkeys(("depth_to_space", "space_to_depth"), lambda c: c.add(c.tensors(), block=c.options.blockSize)),
    "transpose_conv": _transpose_conv,
    "fully_connected": _fully_connected,
    "batch_matmul": lambda c: c.add(c.tensors(), transpose_a=bool(c.options.adjX), transpose_b=bool(c.options.adjY)),
    "dequantize": _dequantize,
    "leaky_relu": lambda call: call.add(call.tensors(), alpha=call.options.alpha),
    "gelu": lambda call: call.add(call.tensors(), approximate=bool(getattr(call.options, "approximate", False))),
    "select": _select,
    "select_v2": lambda call: call.add(call.tensors(1, 2, 0), "select", ("defaults",)),
    "arg_max": lambda call: call.add(call.tensors(0), axis=call.axis(call.integers(1))),
    "concatenation": lambda call: call.add(call.tensors(), axis=call.axis(call.options.axis)),
    "pack": lambda call: call.add(call.tensors(), axis=call.axis(call.options.axis, len(call.tensor(0).shape) + 1)),
    "unpack": lambda call: call.add(call.tensors(), axis=call.axis(call.options.axis)),
    "reshape": _reshape,
    "transpose": lambda call: call.add(call.tensors(0), permutation=_permutation(call)),
    "slice": _slice,
    "strided_slice": _strided_slice,
    "gather": _gather,
    "tile": lambda call: call.add(call.tensors(0), multiples=tuple(call.integers(1))),
}
