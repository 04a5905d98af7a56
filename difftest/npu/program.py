"""A lowered program, and the builder through which kernels write one."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from difftest.graph import INTEGER_RANGE, Array, Graph, Node, Tensor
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
    node: Node
    step: Step
    operands: tuple[Register, ...]
    result: Register


@dataclass(frozen=True)
class Program:
    """`fallbacks` say which nodes run on the CPU, and why."""

    graph: Graph
    constants: Mapping[Register, Array]
    instructions: tuple[Instruction, ...]
    fallbacks: Sequence[Problem]

    def run(self, inputs: Mapping[str, Array], watch: Callable[[int, Array], None] | None = None) -> dict[str, Array]:
        """`watch` gets the number and the result of each step."""
        memory = dict(self.constants)
        memory.update((name, widen(values)) for name, values in inputs.items())
        for number, instruction in enumerate(self.instructions):
            result = memory[instruction.result] = instruction.step.run(*(memory[r] for r in instruction.operands))
            if watch:
                watch(number, result)
        return {name: np.asarray(memory[name]).astype(self.graph.tensors[name].storage) for name in self.graph.outputs}


def widen(values: Array) -> Array:
    return values if values.dtype.kind == "f" else values.astype(np.int64)


class Lowering:
    """Collects the instructions of `node`, then of the next."""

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
        result = self._temporary() if result is None else result
        self.instructions.append(Instruction(self.node, step, operands, result))
        return result

    def constant(self, values: Any) -> Register:
        register = self._temporary()
        self.constants[register] = np.asarray(values, np.int64)
        return register

    def apply(self, name: str, *operands: Register) -> Register:
        return self.emit(Elementwise(name), *operands)

    def centred(self, tensor: Tensor) -> Register:
        return self.emit(Offset(-tensor.zero_point), tensor.name)

    def rescale(self, x: Register, real_multiplier: Any) -> Register:
        multiplier, shift = quantize_multiplier(real_multiplier, self.hardware.multiplier_bits)
        wide = self.hardware.accumulator_bits > 32
        return self.emit(Rescale(multiplier, shift, self.hardware.rounding_of(self.node.op), wide), x)

    def ratio(self, a: float, b: float, y: Tensor) -> float:
        """a b / the output's scale, which most of LiteRT's elementwise kernels work out in float32."""
        if self.hardware.methods == "litert" and self.node.op not in ("quantize", "leaky_relu"):
            return float(np.float32(a) * np.float32(b) / np.float32(y.scale))
        return a * b / y.scale

    def converted(self, x: Tensor, y: Tensor) -> Register:
        """`x` in steps of `y`, less the zero point."""
        return self.centred(x) if x.scale == y.scale else self.rescale(self.centred(x), self.ratio(x.scale, 1, y))

    def store(self, centred: Register, y: Tensor) -> None:
        """Add the zero point, and clamp into the type and the activation's range."""
        lowest, highest = span = INTEGER_RANGE[y.dtype]
        if limits := limits_of(self.node):
            steps = (_round_half_away(self.ratio(limit, 1, y)) for limit in limits)
            lowest, highest = (int(y.clamp(y.zero_point + step)) for step in steps)
        self.emit(Clamp(lowest, highest, span), self.emit(Offset(y.zero_point), centred), result=y.name)

    def channels_last(self, x: Register) -> Register:
        return (
            self.emit(Copy("transpose", lambda a: a.transpose(TO_LAST)), x) if self.node.attrs["channels_first"] else x
        )

    def channels_back(self, y: Register) -> Register:
        return (
            self.emit(Copy("transpose", lambda a: a.transpose(TO_FIRST)), y) if self.node.attrs["channels_first"] else y
        )


def _round_half_away(value: float) -> Any:
    return math.copysign(1, value) * np.floor(abs(value) + 0.5)
