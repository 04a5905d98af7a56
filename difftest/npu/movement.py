"""Kernels that copy, and rescale where the output's parameters differ."""

from collections.abc import Callable
from operator import itemgetter

import numpy as np

from difftest.graph import Tensor
from difftest.npu.program import Lowering
from difftest.npu.steps import Copy, Offset, Pad


def _concatenation(lowering: Lowering, y: Tensor, *parts: Tensor) -> None:
    axis = lowering.node.attrs["axis"]
    join = Copy(lambda *arrays: np.concatenate(arrays, axis))
    lowering.store(lowering.emit(join, *(lowering.converted(part, y) for part in parts)), y)


def _split(lowering: Lowering, first: Tensor, x: Tensor) -> None:
    axis, start = lowering.node.attrs["axis"], 0
    for y in lowering.graph.outputs_of(lowering.node):
        part = Copy(itemgetter((slice(None),) * axis + (slice(start, start + y.shape[axis]),)))
        lowering.store(lowering.emit(part, lowering.converted(x, y)), y)
        start += y.shape[axis]


def _reshape(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    lowering.store(lowering.emit(Copy(lambda a: a.reshape(y.shape)), lowering.converted(x, y)), y)


def _transpose(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    permutation = lowering.node.attrs["permutation"]
    lowering.store(lowering.emit(Copy(lambda a: a.transpose(permutation)), lowering.converted(x, y)), y)


def _pad(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    stored = lowering.emit(Offset(y.zero_point), lowering.converted(x, y))
    padded = lowering.emit(Pad(lowering.node.attrs["pads"], y.zero_point), stored)
    lowering.store(lowering.emit(Offset(-y.zero_point), padded), y)


KERNELS: dict[str, Callable[..., None]] = {
    "concatenation": _concatenation,
    "split": _split,
    "reshape": _reshape,
    "transpose": _transpose,
    "pad": _pad,
}
