"""Finds where in a runtime's native code a crash happens."""

import ctypes
import re
from ctypes.util import find_library
from functools import cache
from itertools import dropwhile, takewhile
from typing import Any

from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.results.status import Kind
from difftest.workers.worker import STACK_MARK

_MOST_FRAMES = 8

_FRAME = re.compile(r"^(?:.*/)?(?P<library>[^/(\n]+)\((?P<symbol>[^+()]*)\+(?P<offset>0x[0-9a-f]+)\) ?\[", re.MULTILINE)
"""A line of glibc's `backtrace_symbols_fd`, such as /lib/libfoo.so(_Z3bari+0x1c)[0x7f01...]."""

_PYTHON = re.compile(r"(lib)?python[\d.]*(\.so.*)?$")
_HANDLER = re.compile(rf"{_PYTHON.pattern}|_ctypes|lib(ffi|c|stdc\+\+|gcc_s)\b[.-]")
"""The libraries whose frames come first: the signal handler's own, and those of `abort`, `free` and `terminate`."""


def native_stack(tester: Tester, crash: RunResult) -> list[str]:
    """Rerun a crash, and return the runtime's innermost frames. There are none for a board, whose program is apart."""
    if crash.kind != Kind.CRASH or tester.target.device:
        return []
    tester.restart()
    log = tester.run(crash.prepared, options={"native_stack": True}).outcome.log
    tester.restart()  # if it has not crashed, it still has the handler
    return frames_in(log)


def frames_in(log: str) -> list[str]:
    """Each frame is a function's name, or for a stripped library an offset, which holds only within one build."""
    frames = _FRAME.finditer(log.partition(STACK_MARK)[2])
    own = dropwhile(lambda frame: _HANDLER.match(frame["library"]), frames)
    native = takewhile(lambda frame: not _PYTHON.match(frame["library"]), own)
    return [_described(**frame.groupdict()) for frame in native][:_MOST_FRAMES]


def _described(library: str, symbol: str, offset: str) -> str:
    return f"{library}: {_demangled(symbol)}" if symbol else f"{library}+{offset}"


def _demangled(symbol: str) -> str:
    """Return a C++ function's name without its parameters. Any other symbol stays as it is."""
    demangle = _demangler()
    name = demangle(symbol.encode(), None, None, None) if demangle and symbol.startswith("_Z") else None
    return re.sub(r"(?<=[\w>])\(.*", "", name.decode()) if name else symbol


@cache
def _demangler() -> Any:
    """The C++ library's own, if there is one. The few short strings that it allocates are never freed."""
    if (path := find_library("stdc++")) is None:
        return None
    demangle = ctypes.CDLL(path)["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    return demangle
