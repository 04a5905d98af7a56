"""One ONNX node as its reader sees it.

In ONNX, scales belong to the nodes that read and write an integer tensor. In a graph they belong to the tensor.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from difftest.formats.assembler import Assembler
from difftest.graph import Array, Quantization, Tensor, dtype_named
from difftest.ops.operator import require


class Context(Assembler):
    """An Assembler that also moves ONNX's scales from the nodes to the tensors.

    `flags` collects the spelling flags of the graph.
    """

    def __init__(self, opset: int) -> None:
        super().__init__()
        self.opset, self.flags = opset, set[str]()
        # For each undecided tensor, all the tensors that will get the same scale as it does.
        self._alike: dict[str, list[str]] = {}

    def undecided(self, tensor: Tensor, *like: Tensor) -> None:
        """Mark an integer tensor as having no scale yet, so that its first reader may set one.

        `like` are the tensors that its values were moved from. They get the same scale, so they must be undecided too.
        """
        group = [tensor.name, *(name for x in like for name in self._alike.get(x.name, ()))]
        if all(x.name in self._alike for x in like):
            self._alike.update(dict.fromkeys(group, group))

    def view(self, tensor: Tensor, quantization: Quantization | None) -> Tensor:
        """A tensor with the same stored values as `tensor`, under this scale and zero point.

        A constant is copied, and an undecided tensor is given the parameters. Any other tensor is passed through a
        cast.
        """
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
        """Keep an undecided tensor without a scale, because something has computed with its plain values."""
        for name in set(self._alike.get(tensor.name, ())):
            del self._alike[name]


def _is_real(tensor: Tensor) -> bool:
    """Whether the file has the tensor as floats. A dequantized constant does, though the graph keeps it quantized."""
    return tensor.is_float or (tensor.quantization is not None and tensor.data is not None)


class Call:
    """One ONNX node that is being read: its operands and attributes, and the means to add it to the graph.

    `inferred()` gives the outputs as ONNX's shape inference sees them. `spelling` collects the node's spelling flags.
    """

    def __init__(self, context: Context, node: onnx.NodeProto, inferred: Any) -> None:
        self.context, self.node, self.inferred = context, node, inferred
        self.attrs = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        self.spelling: set[str] = set()

    def has(self, position: int) -> bool:
        """Whether the optional input at this position is present."""
        return position < len(self.node.input) and bool(self.node.input[position])

    def tensor(self, position: int) -> Tensor:
        return self.context.tensors[self.node.input[position]]

    def tensors(self, *positions: int) -> list[Tensor]:
        """The inputs at these positions, or all inputs if none is named. Absent ones are skipped."""
        return [self.tensor(i) for i in positions or range(len(self.node.input)) if self.has(i)]

    def constant(self, position: int) -> Array:
        """The real values of an input. Raises Invalid unless it is a constant or the user has given it."""
        tensor = self.tensor(position)
        values = self.context.parameter(tensor)
        require(values is not None, "a scale or another parameter is computed, or is an input that --inputs lacks")
        assert values is not None
        return tensor.real(values) if tensor.quantization else values

    def get(self, name: str, default: Any = None, position: int | None = None) -> Any:
        """The value of an attribute, or of the input at `position` that later opsets have in its place."""
        value = self.attrs.get(name)
        if position is not None and self.has(position):
            value = self.constant(position).tolist()
        if value is None:
            return default
        if isinstance(value, bytes):
            value = value.decode()
        elif isinstance(value, list):
            value = tuple(value)
        if value == default:
            self.spelling.add("defaults")
        return value

    def axis(self, axis: int, rank: int | None = None) -> int:
        """Count an axis from the front, and note in the spelling if the file counts it from the end."""
        if axis >= 0:
            return axis
        self.spelling.add("negative_axis")
        return axis + (rank or len(self.tensor(0).shape))

    def parameters(self, scale: int | None, zero_point: int, axis: int | None = None, block: int = 0) -> Quantization:
        """Read a scale and a zero point from the inputs at these positions. With `scale` None, the scale is 1."""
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
        """Add a node that computes on real values. Its outputs have the type and scale of `like`, or else are float."""
        if like is None:
            values = inputs
            if op in ("select", "pow"):  # the condition and the exponent may be plain integers
                values = inputs[:-1]
            require(all(map(_is_real, values)), "computes on plain integers")
            types = map(self.context.type_in_file, inputs)
            like = Tensor("", next((dtype for dtype in types if dtype_named(dtype).is_float), "float32"), ())
        outputs = [replace(like, name=name) for name in self.node.output if name]
        self.context.add(op, inputs, outputs, self.spelling, **attrs)

    def move(self, op: str, inputs: Sequence[Tensor], **attrs: Any) -> None:
        """Add a node that only picks values, and so may work on stored values as well as on floats."""
        values, context = list(inputs[:2] if op == "select" else inputs), self.context
        if all(map(_is_real, values)):
            self.compute(op, inputs, **attrs)
            return
        shared = next((x.quantization for x in values if x.quantization), None)
        shared = shared if shared and shared.axis is None and min(shared.scale, default=0) > 0 else None
        values = [context.view(x, shared) for x in values]
        self.spelling.add("bare")
        self.compute(op, [*values, *inputs[len(values) :]], values[0], **attrs)
        if shared is not None:
            return
        for name in filter(None, self.node.output):
            if all(x.data is None for x in values):
                context.undecided(context.tensors[name], *values)
            else:
                for x in values:
                    context.settle(x)
