"""Kernels that copy, and rescale where the output's parameters differ."""

from functools import partial

from difftest.graph import Array, Node, Tensor
from difftest.npu.program import Kernel, Lowering
from difftest.npu.steps import Copy, Offset, Pad
from difftest.ops import OPERATORS, operators_where


def _moved(node: Node, position: int, *arrays: Array) -> Array:
    """Compute one output of a node that only moves values, by applying its meaning to integers."""
    return OPERATORS[node.op].meaning(node.attrs, *(array[None] for array in arrays))[position][0]


def _copy(lowering: Lowering, first: Tensor, *inputs: Tensor) -> None:
    for position, y in enumerate(lowering.graph.outputs_of(lowering.node)):
        step = Copy(lowering.node.op, partial(_moved, lowering.node, position))
        lowering.store(lowering.emit(step, *(lowering.converted(x, y) for x in inputs)), y)


def _pad(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    stored = lowering.emit(Offset(y.zero_point), lowering.converted(x, y))
    padded = lowering.emit(Pad(lowering.node.attrs["pads"], y.zero_point), stored)
    lowering.store(lowering.emit(Offset(-y.zero_point), padded), y)


KERNELS: dict[str, Kernel] = dict.fromkeys(operators_where(lambda op: op.moves_values), _copy)
KERNELS.update(resize_nearest_neighbor=_copy, pad=_pad)
