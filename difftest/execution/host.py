"""Describes the machine on which a target computes, for its findings."""

import platform
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_EXTENSIONS = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm", "sve")
"""The extensions by which runtimes choose their integer kernels."""

QUESTION = "cat /proc/cpuinfo; echo difftest-system: $(uname -sm)"
"""A shell command whose output `from_answer` reads."""


@dataclass(frozen=True)
class Machine:
    """Where a target computes. That is unknown for captured outputs, and for a program that ssh does not reach."""

    cpu: str = "unknown"
    platform: str = "unknown"


def this_machine() -> Machine:
    return Machine(cpu(), platform_name())


def from_answer(text: str) -> Machine:
    """Read what another machine printed for QUESTION. Lines that its shell prints at start-up do no harm."""
    system = re.search(r"^difftest-system: (\S+ (\S+))", text, re.MULTILINE)
    if not system:
        return Machine()
    name, flags = _parsed(text)
    return Machine(_with_extensions(name or system[2], flags), f"{system[1]}, {name}" if name else system[1])


def _parsed(cpuinfo: str) -> tuple[str, frozenset[str]]:
    """Return the processor's name and flags. Arm's 64-bit ones have no name, only numbers for their maker and part."""
    lines = re.findall(r"^(model name|flags|Features|CPU implementer|CPU part)\s*: (.*)$", cpuinfo, re.MULTILINE)
    fields, parts = dict(lines), sorted({value for key, value in lines if key == "CPU part"})
    name = fields.get("model name", "")
    if parts and not name:
        name = f"implementer {fields.get('CPU implementer', 'unknown')} part {' and '.join(parts)}"
    return name, frozenset((fields.get("flags") or fields.get("Features", "")).split())


def _with_extensions(name: str, flags: frozenset[str]) -> str:
    present = ", ".join(flag for flag in _EXTENSIONS if flag in flags)
    return f"{name} ({present})" if present else name


@cache
def cpu_info() -> tuple[str, frozenset[str]]:
    """The CPU's name and its flags, where the system tells them."""
    info = Path("/proc/cpuinfo")
    name, flags = _parsed(info.read_text() if info.exists() else "")
    return name or platform.processor(), flags


@cache
def cpu() -> str:
    """This machine's processor, with the extensions that matter to integer kernels."""
    name, flags = cpu_info()
    return _with_extensions(name or platform.machine(), flags)


def platform_name() -> str:
    return f"{platform.system()} {platform.machine()}, Python {platform.python_version()}, {cpu_info()[0]}"
