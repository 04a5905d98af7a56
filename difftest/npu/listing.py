"""Prints a lowered program as text."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from difftest.npu.faults import Faulty
from difftest.npu.program import Program, Register

_SHOWN = 4


def listing(program: Program) -> Iterator[str]:
    """Give a line for each node and each step. Steps are numbered as their dumps are, and %N is a temporary."""

    def operand(register: Register) -> str:
        if isinstance(register, str):
            return register
        return _value(program.constants[register]) if register in program.constants else f"%{register}"

    node = None
    for number, instruction in enumerate(program.instructions):
        if instruction.node is not node:
            node = instruction.node
            yield f"{node.name} ({node.op})"
        name, settings = _step(instruction.step)
        arguments = ", ".join([*map(operand, instruction.operands), *settings])
        yield f"{number:6}  {operand(instruction.result)} = {name}({arguments})"


def name_of(step: Any) -> str:
    """A step's name in listings and in the names of dumps."""
    return _step(step)[0]


def _step(step: Any) -> tuple[str, list[str]]:
    """A step's name, and its settings that are off their defaults."""
    if isinstance(step, Faulty):
        name, settings = _step(step.step)
        return f"faulty_{name}", settings
    assert is_dataclass(step)
    shown = [field for field in fields(step) if field.repr and getattr(step, field.name) is not field.default]
    settings = [f"{field.name}={_value(getattr(step, field.name))}" for field in shown]
    return getattr(step, "name", type(step).__name__.lower()), settings


def _value(value: Any) -> str:
    """Show a setting or a constant. A long array is only counted."""
    if isinstance(value, np.ndarray | np.generic):
        if value.size > _SHOWN:
            return f"<{value.size} values>"
        return str(value.ravel().tolist() if value.ndim else value)
    return str(getattr(value, "__name__", value))
