"""The input of a slack rule: one output of one node, with the sizes of the numbers involved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from difftest.graph import Array, Node, Tensor
from difftest.ops import conv, operator_of, reduction
from difftest.ops.operator import Rescaling
from difftest.oracle.intervals import Interval

U = 2.0**-24
"""The relative error of one float32 operation."""


@dataclass(frozen=True)
class Site:
    """One output of one node, as a slack rule sees it."""

    node: Node
    inputs: Sequence[Tensor]
    operands: Sequence[Interval]
    """The real interval of each input."""
    output: Tensor
    size: Array
    """The magnitude of each element of the real result."""

    @property
    def steps(self) -> Array:
        """The magnitude of each element of the result, in output steps."""
        return self.size / self.output.step

    def reach(self, position: int) -> Array:
        """The magnitude of each element of an input."""
        lo, hi = self.operands[position]
        return np.maximum(-lo, hi)

    def peak(self, position: int) -> float:
        """The largest magnitude that arithmetic on an input meets.

        Up to 16 bits that is its type's whole span: kernels may multiply stored values and subtract zero points later.
        """
        tensor = self.inputs[position]
        if tensor.quantization and tensor.dtype not in ("int32", "int64"):
            return tensor.type.span * max(map(abs, tensor.quantization.scale))
        return float(self.reach(position).max())

    @property
    def is_integer(self) -> bool:
        """Whether an integer kernel can compute it: the output is quantized, and no input is a float."""
        return bool(self.output.quantization) and not any(tensor.is_float for tensor in self.inputs)

    @property
    def is_wide(self) -> bool:
        """Whether the first input holds 16-bit integers."""
        return self.inputs[0].type.is_integer and self.inputs[0].type.bits == 16

    @property
    def count(self) -> int:
        """The number of elements that a reduction or a softmax adds up."""
        shape, attrs = self.inputs[0].shape, self.node.attrs
        return shape[attrs["axis"]] if "axis" in attrs else reduction.count(attrs, shape)

    @property
    def multipliers(self) -> list[Any]:
        """The factors by which an integer kernel may rescale to the output. One per channel broadcasts against it."""
        node, operator = self.node, operator_of(self.node)
        step = float(np.min(self.output.step))
        first, *others = (float(np.max(tensor.step)) / step for tensor in self.inputs)
        if operator.has_weights:
            weights = self.inputs[1]
            assert weights.quantization
            by_channel = weights.quantization.axis == conv.weight_axis(node) and not weights.quantization.block
            scales = np.ravel(weights.step) if by_channel else np.max(weights.step)[None]
            gain = first * abs(node.attrs.get("alpha", 1))
            return [gain * (scales[:, None, None] if node.attrs.get("channels_first") else scales)]
        if operator.rescaling is Rescaling.PRODUCT:
            return [first * others[0] * step]
        if node.op == "prelu":
            return [first * others[0] * step, first]
        if node.op == "leaky_relu":
            return [first, first * abs(node.attrs["alpha"])]
        return [first, *others]


Rule = Callable[[Site], Any]
"""A slack rule. It gives the output steps that one source of error can add to the half step of rounding."""
