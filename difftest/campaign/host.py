"""The machine on which a failure is seen."""

import platform
import re
from functools import cache
from pathlib import Path

_TELLING = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm", "sve")
"""The extensions by which runtimes choose their integer kernels."""


@cache
def cpu_info() -> tuple[str, frozenset[str]]:
    """The CPU's name and its flags, where the system tells them."""
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    fields = dict(re.findall(r"^(model name|flags|Features)\s*: (.*)$", text, re.MULTILINE))
    flags = fields.get("flags") or fields.get("Features", "")
    return fields.get("model name", platform.processor()), frozenset(flags.split())


@cache
def cpu() -> str:
    name, flags = cpu_info()
    telling = ", ".join(flag for flag in _TELLING if flag in flags)
    return (name or platform.machine()) + f" ({telling})" * bool(telling)


def platform_name() -> str:
    return f"{platform.system()} {platform.machine()}, Python {platform.python_version()}, {cpu_info()[0]}"
