"""A lowered program, and the builder through which kernels write one."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from difftest.graph import Array, Graph, Node, Tensor
from difftest.graph.validity import Problem
from difftest.npu.fixed_point import quantize_multiplier
from difftest.npu.hardware import Hardware
from difftest.npu.steps import Clamp, Copy, Elementwise, Offset, Rescale, Step
from difftest.ops.evaluate import limits_of
from difftest.ops.window import TO_FIRST, TO_LAST

Register = str | int
"""A tensor of the graph by name, or a temporary by number."""

Kernel = Callable[..., None]
"""`kernel(lowering, first output, *inputs)` emits the steps of `lowering.node`."""


@dataclass(frozen=True)
class Instruction:
    """One step of a node, with the registers that it reads and writes."""

    node: Node
    step: Step
    operands: tuple[Register, ...]
    result: Register


@dataclass(frozen=True)
class Program:
    """A graph lowered to instructions. `fallbacks` say which nodes run on the CPU, and why."""

    graph: Graph
    constants: Mapping[Register, Array]
    instructions: tuple[Instruction, ...]
    fallbacks: Sequence[Problem]

    def run(self, inputs: Mapping[str, Array], watch: Callable[[int, Array], None] | None = None) -> dict[str, Array]:
        """Run one set of inputs, and return the outputs by name. `watch` gets the number and result of each step."""
        memory = dict(self.constants)
        memory.update((name, widen(values)) for name, values in inputs.items())
        for number, instruction in enumerate(self.instructions):
            result = memory[instruction.result] = instruction.step.run(*(memory[r] for r in instruction.operands))
            if watch:
                watch(number, result)
        return {name: np.asarray(memory[name]).astype(self.graph.tensors[name].storage) for name in self.graph.outputs}


def widen(values: Array) -> Array:
    """Hold integers as int64, in which all steps compute. Floats stay as they are."""
    return values if values.dtype.kind == "f" else values.astype(np.int64)


class Lowering:
    """Builds a program. Kernels emit steps through it, for the current `node`."""

    node: Node

    def __init__(self, graph: Graph, hardware: Hardware) -> None:
        self.graph, self.hardware = graph, hardware
        self.instructions: list[Instruction] = []
        self.constants: dict[Register, Array] = {
            name: widen(tensor.data) for name, tensor in graph.tensors.items() if tensor.data is not None
        }

    def _temporary(self) -> int:
        return len(self.instructions) + len(self.constants)

    def emit(self, step: Step, *operands: Register, result: Register | None = None) -> Register:
        """Append a step, and return the register of its result: `result`, or a new temporary."""
        result = self._temporary() if result is None else result
        self.instructions.append(Instruction(self.node, step, operands, result))
        return result

    def constant(self, values: Any) -> Register:
        """Put integers into a new register."""
        register = self._temporary()
        self.constants[register] = np.asarray(values, np.int64)
        return register

    def apply(self, name: str, *operands: Register) -> Register:
        """Emit the elementwise step called `name`."""
        return self.emit(Elementwise(name), *operands)

    def centred(self, tensor: Tensor) -> Register:
        """Emit the tensor's stored values less its zero point."""
        return self.emit(Offset(-tensor.zero_point), tensor.name)

    def rescale(self, x: Register, real_multiplier: Any) -> Register:
        """Emit a multiplication by a real number, with this hardware's multiplier and rounding."""
        multiplier, shift = quantize_multiplier(real_multiplier, self.hardware.multiplier_bits)
        wide = self.hardware.accumulator_bits > 32
        return self.emit(Rescale(multiplier, shift, self.hardware.rounding_of(self.node.op), wide), x)

    def ratio(self, a: float, b: float, y: Tensor) -> float:
        """Compute a * b / the output's scale. Most of LiteRT's elementwise kernels do that in float32."""
        if self.hardware.methods == "litert" and self.node.op not in ("quantize", "leaky_relu"):
            return float(np.float32(a) * np.float32(b) / np.float32(y.scale))
        return a * b / y.scale

    def converted(self, x: Tensor, y: Tensor) -> Register:
        """Emit `x` rescaled to the steps of `y`, without a zero point."""
        return self.centred(x) if x.scale == y.scale else self.rescale(self.centred(x), self.ratio(x.scale, 1, y))

    def store(self, centred: Register, y: Tensor) -> None:
        """Write `y`: add its zero point, and clamp into its type and the activation's range."""
        lowest, highest = span = y.type.range
        if limits := limits_of(self.node):
            steps = (_round_half_away(self.ratio(limit, 1, y)) for limit in limits)
            lowest, highest = (int(y.clamp(y.zero_point + step)) for step in steps)
        self.emit(Clamp(lowest, highest, span), self.emit(Offset(y.zero_point), centred), result=y.name)

    def channels_last(self, x: Register) -> Register:
        """Emit a transpose to channels last, if the node has its channels first."""
        if not self.node.attrs["channels_first"]:
            return x
        return self.emit(Copy("transpose", lambda a: a.transpose(TO_LAST)), x)

    def channels_back(self, y: Register) -> Register:
        """Undo `channels_last`."""
        if not self.node.attrs["channels_first"]:
            return y
        return self.emit(Copy("transpose", lambda a: a.transpose(TO_FIRST)), y)


def _round_half_away(value: float) -> Any:
    return math.copysign(1, value) * np.floor(abs(value) + 0.5)
