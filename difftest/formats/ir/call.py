"""One layer of an IR as its reader sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from difftest.formats.assembler import Assembler
from difftest.graph import Array, Shape, Tensor
from difftest.ops.operator import require


@dataclass
class Call:
    """One layer that is being read: its operands and attributes, and the means to add it to the graph."""

    assembler: Assembler
    inputs: list[Tensor]
    outputs: list[Tensor]
    attrs: dict[str, Any]

    def constant(self, position: int) -> Array:
        """The real values of an input. Raises Invalid unless it is a constant."""
        tensor = self.inputs[position]
        require(tensor.data is not None, "a shape, an axis or a range is computed")
        return tensor.real_data[0]

    def integers(self, position: int) -> Shape:
        return tuple(map(int, self.constant(position).ravel()))

    def add(self, op: str, inputs: Sequence[Tensor] | None = None, **attrs: Any) -> None:
        """Add the layer as a node of `op`, on `inputs` or else on all its own. Its shape must be OpenVINO's."""
        inputs = self.inputs if inputs is None else inputs
        require(self.outputs[0].is_float, "computes on plain integers")
        require(self.attrs.get("auto_broadcast", "numpy") in ("numpy", "none"), "broadcasts in an unusual way")
        made = self.assembler.add(op, inputs, self.outputs, **attrs)
        require(made.shape == self.outputs[0].shape, "OpenVINO gives it another shape")

    def define(self, like: Tensor, **changes: Any) -> None:
        """Declare the layer's output as a constant: a copy of `like`, with these changes."""
        self.assembler.declare(replace(like, name=self.outputs[0].name, **changes))
