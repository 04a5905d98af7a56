"""A lowered program, and the builder through which kernels write one."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from difftest.graph import INTEGER_RANGE, Array, Graph, Node, Tensor
from difftest.npu.fixed_point import quantize_multiplier
from difftest.npu.hardware import Hardware
from difftest.npu.steps import Clamp, Copy, Elementwise, Offset, Rescale, Step
from difftest.ops.operator import ACTIVATION_RANGE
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
    graph: Graph
    constants: Mapping[Register, Array]
    instructions: tuple[Instruction, ...]

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        memory = dict(self.constants)
        memory.update((name, widen(values)) for name, values in inputs.items())
        for instruction in self.instructions:
            memory[instruction.result] = instruction.step.run(*(memory[r] for r in instruction.operands))
        return {name: memory[name].astype(self.graph.tensors[name].storage) for name in self.graph.outputs}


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
        return self.emit(Rescale(multiplier, shift, self.hardware.rounding_of(self.node.op)), x)

    def converted(self, x: Tensor, y: Tensor) -> Register:
        """`x` in steps of `y`, less the zero point."""
        return self.centred(x) if x.scale == y.scale else self.rescale(self.centred(x), x.scale / y.scale)

    def store(self, centred: Register, y: Tensor, limits: tuple[float, float] | None = None) -> None:
        """Add the zero point, and clamp into the type and the activation's range."""
        lowest, highest = INTEGER_RANGE[y.dtype]
        limits = limits or ACTIVATION_RANGE.get(self.node.attrs.get("activation", "none"))
        if limits:
            lowest, highest = (int(y.clamp(y.zero_point + _round_half_away(limit / y.scale))) for limit in limits)
        self.emit(Clamp(lowest, highest), self.emit(Offset(y.zero_point), centred), result=y.name)

    def channels_last(self, x: Register) -> Register:
        return self.emit(Copy(lambda a: a.transpose(TO_LAST)), x) if self.node.attrs["channels_first"] else x

    def channels_back(self, y: Register) -> Register:
        return self.emit(Copy(lambda a: a.transpose(TO_FIRST)), y) if self.node.attrs["channels_first"] else y


def _round_half_away(value: float) -> Any:
    return math.copysign(1, value) * np.floor(abs(value) + 0.5)
