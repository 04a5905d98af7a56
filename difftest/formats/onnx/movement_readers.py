"""Reads the ONNX operators that move data."""

from collections.abc import Callable

import numpy as np

from difftest.formats.onnx.call import Call
from difftest.graph import Quantization
from difftest.ops.operator import require


def _reshape(call: Call) -> None:
    """Read any operator that keeps the elements in order, such as Flatten or Identity, as a reshape."""
    require(not (call.node.op_type == "Dropout" and (call.has(2) or any(call.node.output[1:]))), "it may drop values")
    if call.node.op_type == "Reshape" and -1 in call.constant(1):
        call.spelling.add("inferred_dimension")
    call.move("reshape", call.tensors(0), shape=call.inferred()[0].shape)


def _transpose(call: Call) -> None:
    call.move("transpose", call.tensors(), permutation=call.get("perm", tuple(range(len(call.tensor(0).shape)))[::-1]))


def _split(call: Call) -> None:
    axis = call.axis(call.get("axis", 0))
    call.move("split", call.tensors(0), axis=axis, sizes=tuple(y.shape[axis] for y in call.inferred()))


def _pad(call: Call) -> None:
    """Read a Pad. A graph pads only with real zero, so on stored values the fill becomes the zero point."""
    x, mode, flat = call.tensor(0), call.get("mode", "constant"), call.get("pads", (), position=1)
    axes = [call.axis(axis) for axis in call.get("axes", range(len(x.shape)), position=3)]
    given = dict(zip(axes, zip(flat[: len(axes)], flat[len(axes) :], strict=True)))
    pads = tuple(given.get(axis, (0, 0)) for axis in range(len(x.shape)))
    if mode != "constant":
        require(mode == "reflect" or (mode == "edge" and max(flat) <= 1), "it wraps around, or repeats the edge")
        call.move("mirror_pad", [x], pads=pads, mode="reflect" if mode == "reflect" else "symmetric")
        return
    fill = np.ravel(call.get("value", 0, position=2))[0].item()
    if x.is_float or x.data is not None:
        require(fill == 0, "it pads with another value than zero")
    elif not (x.quantization and x.quantization.zero_point == (fill,) and x.scale > 0):
        x = call.context.view(x, Quantization((1.0,), (fill,)))
    call.move("pad", [x], pads=pads)


def _slice(call: Call) -> None:
    x, starts, ends = call.tensor(0), call.get("starts", (), position=1), call.get("ends", (), position=2)
    spans = [(0, length, 1) for length in x.shape]
    axes, steps = call.get("axes", range(len(starts)), position=3), call.get("steps", (1,) * len(starts), position=4)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        taken = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        spans[axis] = (taken[0], len(taken), step)
    if set(steps) == {1}:
        call.move("slice", [x], spans=tuple(span[:2] for span in spans))
    else:
        call.move("strided_slice", [x], spans=tuple(spans))


def _gather(call: Call) -> None:
    x, axis = call.tensor(0), call.axis(call.get("axis", 0))
    indices = call.constant(1)
    require(indices.ndim <= 1, "its indices have rank 2 or more")
    indices = np.where(indices < 0, indices + x.shape[axis], indices)
    call.move("gather", [x], axis=axis, indices=tuple(indices.tolist()) if indices.ndim else int(indices))


def _depth_to_space(call: Call) -> None:
    attrs = {"block": call.get("blocksize"), "order": call.get("mode", "DCR"), "channels_first": True}
    call.move("depth_to_space", call.tensors(), **attrs)


def _space_to_depth(call: Call) -> None:
    require(call.get("mode", "DCR") == "DCR", "it has the order CRD")
    call.move("space_to_depth", call.tensors(), block=call.get("blocksize"), channels_first=True)


READERS: dict[str, Callable[[Call], None]] = {
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout"), _reshape),
    "Concat": lambda call: call.move("concatenation", call.tensors(), axis=call.axis(call.attrs["axis"])),
    "Tile": lambda call: call.move("tile", call.tensors(0), multiples=call.get("repeats", (), position=1)),
    "Transpose": _transpose,
    "Split": _split,
    "Pad": _pad,
    "Slice": _slice,
    "Gather": _gather,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}
