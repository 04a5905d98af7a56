"""The native stack of a crash."""

import platform
import shutil
import subprocess

import pytest

from difftest.execution.prepared import PreparedCase
from difftest.triage.native_stack import frames_in, native_stack
from difftest.workers.worker import STACK_MARK
from tests.support.graphs import single

SOURCE = """
#include <stdlib.h>
int read_weights(int *at) { return *at + 1; }
int check_scale(int *at) { abort(); }
int prepare(int aborts) { return 1 + (aborts ? check_scale(0) : read_weights(0)); }
"""
RUNTIME = """
import ctypes
__version__ = "1"
class SessionOptions:
    def add_session_config_entry(self, *_): pass
def InferenceSession(model, *_, **__):
    ctypes.CDLL({library!r}).prepare(b"Tanh" in model)
"""


@pytest.mark.skipif(not shutil.which("cc") or platform.libc_ver()[0] != "glibc", reason="needs a C compiler and glibc")
def test_a_segfault_and_an_abort_each_name_the_functions_that_they_came_from(workspace, tester):
    library = str(workspace.path / "libacme.so")
    subprocess.run(["cc", "-shared", "-fPIC", "-O0", "-xc", "-", "-o", library], input=SOURCE, text=True, check=True)
    (workspace.path / "onnxruntime.py").write_text(RUNTIME.format(library=library))
    workspace.define("acme", f'adapter = "onnxruntime"\nenv = {{ PYTHONPATH = "{workspace.path}" }}')
    acme = tester("acme")
    for op, function in (("relu", "read_weights"), ("tanh", "check_scale")):
        crash = acme.run(PreparedCase(single(op, [1], 0.1, 0.1)))
        assert crash.kind == "crash" and STACK_MARK not in crash.outcome.log
        assert native_stack(acme, crash)[:2] == [f"libacme.so: {function}", "libacme.so: prepare"]


def test_a_stripped_library_gives_offsets_and_python_ends_the_stack():
    lines = [
        "/usr/lib/libpython3.11.so.1.0(+0x1b2c3)[0x7f0000000001]",
        "/lib/x86_64-linux-gnu/libc.so.6(abort+0xd3)[0x7f0000000002]",
        "/.../acme/libcore.so(+0x4f10)[0x7f0000000003]",
        "/usr/bin/python3(PyObject_Call+0x5)[0x7f0000000004]",
        "/.../numpy/core.so(+0x1)[0x7f0000000005]",
    ]
    assert frames_in("\n".join([STACK_MARK, *lines])) == ["libcore.so+0x4f10"]
    assert frames_in("\n".join(lines)) == []
