"""One ONNX node as its reader sees it.

In ONNX, scales belong to the nodes that read and write an integer tensor. In a graph they belong to the tensor.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from difftest.formats.assembler import Assembler
from difftest.graph import Array, Quantization, Tensor
from difftest.graph.tensor import FLOATS
from difftest.ops.operator import require


class Context(Assembler):
    """`flags` collects the graph's spelling."""

    def __init__(self, opset: int) -> None:
        super().__init__()
        self.opset, self.flags = opset, set[str]()
        self._alike: dict[str, list[str]] = {}

    def undecided(self, tensor: Tensor, *like: Tensor) -> None:
        """An integer tensor whose scale the first reader sets, together with that of the tensors it was moved from."""
        group = [tensor.name, *(name for x in like for name in self._alike.get(x.name, ()))]
        if all(x.name in self._alike for x in like):
            self._alike.update(dict.fromkeys(group, group))

    def view(self, tensor: Tensor, quantization: Quantization | None) -> Tensor:
        """The same stored values under these parameters."""
        if tensor.quantization == quantization:
            return tensor
        if tensor.data is not None:
            return self.declare(replace(tensor, name=self.fresh(tensor.name), quantization=quantization))
        group = self._alike.get(tensor.name, [])
        if quantization and group and (quantization.axis is None or len(group) == 1):
            for name in set(group):
                self.tensors[name] = replace(self.tensors[name], quantization=quantization)
                del self._alike[name]
            return self.tensors[tensor.name]
        return self.add("cast", [tensor], [replace(tensor, name=self.fresh(tensor.name), quantization=quantization)])

    def settle(self, tensor: Tensor) -> None:
        """Something has computed with the tensor's plain values, so no reader may give it a scale any more."""
        for name in set(self._alike.get(tensor.name, ())):
            del self._alike[name]


class Call:
    def __init__(self, context: Context, node: onnx.NodeProto, inferred: Any) -> None:
        """`inferred()` gives the outputs as ONNX's own inference sees them."""
        self.context, self.node, self.inferred = context, node, inferred
        self.attrs = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        self.spelling: set[str] = set()

    def has(self, position: int) -> bool:
        return position < len(self.node.input) and bool(self.node.input[position])

    def tensor(self, position: int) -> Tensor:
        return self.context.tensors[self.node.input[position]]

    def tensors(self, *positions: int) -> list[Tensor]:
        return [self.tensor(i) for i in positions or range(len(self.node.input)) if self.has(i)]

    def constant(self, position: int) -> Array:
        tensor = self.tensor(position)
        values = self.context.parameter(tensor)
        require(values is not None, "a scale or another parameter is computed, or is an input that --inputs lacks")
        assert values is not None
        return tensor.real(values) if tensor.quantization else values

    def get(self, name: str, default: Any = None, position: int | None = None) -> Any:
        """An attribute, or the input at `position` that later opsets have in its place."""
        value = (
            self.constant(position).tolist() if position is not None and self.has(position) else self.attrs.get(name)
        )
        value = value.decode() if isinstance(value, bytes) else tuple(value) if isinstance(value, list) else value
        if value is not None and value == default:
            self.spelling.add("defaults")
        return default if value is None else value

    def axis(self, axis: int, rank: int | None = None) -> int:
        if axis < 0:
            self.spelling.add("negative_axis")
        return axis + (rank or len(self.tensor(0).shape)) if axis < 0 else axis

    def parameters(self, scale: int | None, zero_point: int, axis: int | None = None, block: int = 0) -> Quantization:
        """From the inputs at these positions. Without a `scale`, steps are whole numbers."""
        if scale is not None and not self.has(scale):
            return Quantization((), ())
        zero_points = self.constant(zero_point) if self.has(zero_point) else np.zeros((), int)
        scales = np.ones(zero_points.shape) if scale is None else self.constant(scale)
        require(scale is None or self.tensor(scale).is_float, "its scale has a type that NumPy lacks")
        if zero_points.size == 1:
            zero_points = np.full(scales.shape, zero_points.item())
        single = scales.size == 1 and not block
        require(single or axis is not None, "it has scales along an axis that is not its output's channels")
        scale_values, zero_values = tuple(map(float, scales.flat)), tuple(map(int, zero_points.flat))
        return Quantization(scale_values, zero_values, None if single else axis, block, scales.dtype == np.float16)

    def compute(self, op: str, inputs: Sequence[Tensor], like: Tensor | None = None, **attrs: Any) -> None:
        """A node on real values, whose outputs are `like` a given tensor or else float."""
        if like is None:
            values = inputs[:2] if op in ("select", "pow") else inputs
            require(
                all(
                    x.is_float or (x.quantization and x.data is not None) for x in values[: 1 if op == "pow" else None]
                ),
                "computes on plain integers",
            )
            types = map(self.context.type_in_file, inputs)
            like = Tensor("", next((dtype for dtype in types if dtype in FLOATS), "float32"), ())
        outputs = [replace(like, name=name) for name in self.node.output if name]
        self.context.add(op, inputs, outputs, self.spelling, **attrs)

    def move(self, op: str, inputs: Sequence[Tensor], **attrs: Any) -> None:
        """A node that only picks values, and so may work on stored ones."""
        values, context = list(inputs[:2] if op == "select" else inputs), self.context
        if all(x.is_float or (x.quantization and x.data is not None) for x in values):
            self.compute(op, inputs, **attrs)
            return
        shared = next((x.quantization for x in values if x.quantization), None)
        shared = shared if shared and shared.axis is None and min(shared.scale, default=0) > 0 else None
        values = [context.view(x, shared) for x in values]
        self.spelling.add("bare")
        self.compute(op, [*values, *inputs[len(values) :]], values[0], **attrs)
        for name in filter(None, self.node.output) if shared is None else ():
            if all(x.data is None for x in values):
                context.undecided(context.tensors[name], *values)
            else:
                for x in values:
                    context.settle(x)
