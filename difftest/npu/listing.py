"""A lowered program as text."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from difftest.npu.faults import Faulty
from difftest.npu.program import Program, Register

_SHOWN = 4


def listing(program: Program) -> Iterator[str]:
    """Steps are numbered as their dumps are. %N is a temporary."""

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
    return _step(step)[0]


def _step(step: Any) -> tuple[str, list[str]]:
    if isinstance(step, Faulty):
        name, settings = _step(step.step)
        return f"faulty_{name}", settings
    assert is_dataclass(step)
    shown = [field for field in fields(step) if field.repr and getattr(step, field.name) is not field.default]
    settings = [f"{field.name}={_value(getattr(step, field.name))}" for field in shown]
    return getattr(step, "name", type(step).__name__.lower()), settings


def _value(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        return (
            str(value.ravel().tolist() if value.ndim else value) if value.size <= _SHOWN else f"<{value.size} values>"
        )
    return str(getattr(value, "__name__", value))
