"""The worker process, `python worker.py RUNNER_FILE PACKAGE SCRATCH [nested]`, and its messages.

It loads one runner: a standalone file that repro.py embeds too. A vendor's runner imports only the standard library,
NumPy and its runtime, and defines:

    load(model: bytes, options: dict, outputs: list[str]) -> run
    run(inputs: dict[str, ndarray]) -> list[ndarray]    inputs in the model's order, results in that of `outputs`
    run.kernels() -> names                              optional: what ran. Called if options["watch"] is true
    run.notes() -> sentences                            optional: assumptions
    run.placement() -> (operator, on the device) pairs  optional: where each node ran, if there is a device

An exception from `load` is a compile error and one from `run` a run error, unless it has a `status` of its own.
A request that is no inference names another function to `call`: `function(model, options) -> (JSON value, arrays)`.

Like the runners, this file must work under any Python with NumPy. A message is a JSON header followed by raw arrays. In
a request for `several` cases each array is a request. All replies but the last go to SCRATCH/spool, which wakes nobody.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import io
import json
import mmap
import os
import resource
import runpy
import shutil
import signal
import struct
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any, BinaryIO

import numpy as np

_LENGTHS = struct.Struct("<QQ")
_LOG_BYTES = 8192
STAGES = ("idle", "compile", "run")
"""SCRATCH/stage holds an index into these. A message would wake the supervisor each time."""


def pack(header: dict[str, Any], arrays: Sequence[np.ndarray] = ()) -> bytes:
    """Serialize a message."""
    text = json.dumps([header, [(array.dtype.str, array.shape) for array in arrays]]).encode()
    data = b"".join([array.tobytes() for array in arrays])
    return _LENGTHS.pack(len(text), len(data)) + text + data


def unpack(read: Callable[[int], bytes]) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Read one message. `read(n)` must return exactly n bytes, or raise."""
    text_length, data_length = _LENGTHS.unpack(read(_LENGTHS.size))
    body = read(text_length + data_length)
    header, layouts = json.loads(body[:text_length])
    arrays, offset = [], text_length
    for dtype, shape in layouts:
        arrays.append(np.ndarray(shape, dtype, body, offset))
        offset += arrays[-1].nbytes
    return header, arrays


def exactly(file: BinaryIO) -> Callable[[int], bytes]:
    """Return a `read` function for `unpack`, which raises EOFError where the file ends early."""

    def read(length: int) -> bytes:
        data = file.read(length)
        if len(data) < length:
            raise EOFError
        return data

    return read


def log_tail(scratch: str, start: int = 0) -> str:
    """The end of what the worker has printed, from byte `start` on."""
    with open(os.path.join(scratch, "log"), "rb") as log:
        log.seek(max(start, log.seek(0, os.SEEK_END) - _LOG_BYTES))
        return log.read().decode(errors="replace")


class Unsupported(Exception):
    status = "unsupported"


STACK_MARK = "difftest: native stack"
_STACK_FRAMES = 30
_handlers: list[Any] = []


def _print_stack_on_crash() -> None:
    """Have a crash of this process print its native stack, with the C library's `backtrace`. No debugger is needed.

    The handler runs Python in a process that may be damaged, so it is used only to rerun a crash that is known.
    """
    libc, frames = ctypes.CDLL(None), (ctypes.c_void_p * _STACK_FRAMES)()
    if not hasattr(libc, "backtrace"):
        return
    libc.backtrace(frames, _STACK_FRAMES)  # the first call loads a library, which the handler must not do
    calls = [getattr(libc, name) for name in ("alarm", "signal", "backtrace_symbols_fd", "raise")]
    alarm, set_handler, print_frames, send_signal = calls
    mark = f"\n{STACK_MARK}\n".encode()

    def handle(number: int) -> None:
        alarm(2)  # ends this if it deadlocks on a corrupted heap
        set_handler(number, None)
        os.write(2, mark)
        count = libc.backtrace(frames, _STACK_FRAMES)
        for position in range(count):  # the address after a call of `abort` can lie in the next function
            frames[position] = (frames[position] or 1) - 1
        print_frames(frames, count, 2)
        send_signal(number)

    _handlers.append(ctypes.CFUNCTYPE(None, ctypes.c_int)(handle))
    for number in (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL):
        set_handler(int(number), _handlers[-1])


def _answer(
    runner: dict[str, Any], request: dict[str, Any], arrays: list[np.ndarray], in_runtime: mmap.mmap, scratch: str
) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Serve one request, and return the reply. A failure's reply has what the runtime `printed` in that stage.

    The reply is sent after this returns, so a crash while the runtime cleans up belongs to this case.
    """
    model, *inputs = arrays
    stage, printed_before = "compile", 0
    if request["options"].get("native_stack"):
        _print_stack_on_crash()
    try:
        if "call" in request:
            value, returned = runner[request["call"]](model.tobytes(), request["options"])
            return {"status": "ran", "value": value}, returned
        run = runner["load"](model.tobytes(), request["options"], request["outputs"])
        stage, in_runtime[0], printed_before = "run", 2, os.fstat(2).st_size
        results = []
        for sample in range(len(inputs[0])):
            feeds = {name: np.array(values[sample]) for name, values in zip(request["inputs"], inputs)}
            results.append([np.array(result) for result in run(feeds)])
            if any(result.dtype.hasobject for result in results[-1]):
                raise Unsupported("difftest cannot take an output that is no tensor of numbers")
        placement = run.placement() if hasattr(run, "placement") else []
    except Exception as error:
        printed = log_tail(scratch, printed_before)
        traceback.print_exc()
        status = getattr(error, "status", stage + "-error")
        stage = getattr(error, "stage", stage)
        return {"status": status, "stage": stage, "message": f"{type(error).__name__}: {error}", "printed": printed}, []
    kernels: list[str] = []
    if request["options"].get("watch") and hasattr(run, "kernels"):
        with contextlib.suppress(Exception):  # some releases cannot tell, which is no fault of the case
            kernels = sorted(set(run.kernels()))
    on_cpu = sorted({op for op, on_device in placement if not on_device})
    if placement and not any(on_device for _, on_device in placement):
        return {
            "status": "unsupported",
            "stage": "compile",
            "message": f"it all falls back to the CPU: {', '.join(on_cpu)}",
        }, []
    notes = [f"On the CPU: {', '.join(on_cpu)}."] if on_cpu else []
    if hasattr(run, "notes"):
        notes = run.notes()
    reply = {"status": "ran", "kernels": kernels, "notes": notes, "on_cpu": on_cpu}
    return reply, [result for sample in results for result in sample]


def _die_with_parent(number: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, number)  # PR_SET_PDEATHSIG: a hung worker must not outlive its supervisor


def _serve_in_forks(serve: Callable[[mmap.mmap], None], send: Callable[..., None], scratch: str) -> None:
    """Have a fork of this process do the work, so that a crash costs a fork and not another import of the runtime.

    The fork marks the time that it spends in the runtime. A death at any other time may have cut a message short, and
    ends this process too. So does SIGTERM, once the fork has been reaped and its CPU time thereby counted. The files
    that a fork leaves are removed with it.
    """
    in_runtime = mmap.mmap(os.open(os.path.join(scratch, "stage"), os.O_RDWR), 1)
    supervisor, own_files = os.getppid(), os.listdir(scratch)
    while True:
        in_runtime[0] = 0
        child = os.fork()
        if child == 0:
            _die_with_parent(signal.SIGKILL)
            serve(in_runtime)

        def end(*_: object, child: int = child, hung_up: bool = False) -> None:
            if not hung_up:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
            if hung_up or os.getppid() != supervisor:  # the supervisor was killed, and cannot clean up
                shutil.rmtree(scratch, ignore_errors=True)
                if "nested" not in sys.argv[4:]:  # a nested worker's process group is not its own
                    os.killpg(0, signal.SIGKILL)
            os._exit(0)

        signal.signal(signal.SIGTERM, end)
        status = os.waitpid(child, 0)[1]
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if not (code or in_runtime[0]):
            end(hung_up=True)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if not in_runtime[0]:
            if code < 0:
                os.kill(os.getpid(), -code)
            os._exit(abs(code))
        for left in os.scandir(scratch):
            if left.name not in own_files:
                with contextlib.suppress(OSError):
                    shutil.rmtree(left.path) if left.is_dir(follow_symlinks=False) else os.unlink(left.path)
        send({"status": "died", "code": code, "stage": STAGES[in_runtime[0]]})


def main() -> None:
    _die_with_parent(signal.SIGTERM)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Runtimes print, so the pipes move to private descriptors and standard output joins the log.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    scratch = sys.argv[3]
    spool = open(os.path.join(scratch, "spool"), "ab")  # noqa: SIM115

    def send(header: dict[str, Any], arrays: Sequence[np.ndarray] = (), to: BinaryIO = replies) -> None:
        to.write(pack(header, arrays))
        to.flush()

    runner = runpy.run_path(sys.argv[1])
    installed = metadata.distributions(name=sys.argv[2]) if sys.argv[2] else ()
    send({"version": runner.get("VERSION") or next((distribution.version for distribution in installed), "unknown")})
    gc.freeze()

    def serve(in_runtime: mmap.mmap) -> None:
        with contextlib.suppress(EOFError, BrokenPipeError):
            while True:
                header, arrays = unpack(exactly(requests))
                if header.get("restart"):
                    in_runtime[0] = 1
                    break
                cases = [unpack(io.BytesIO(x.data).read) for x in arrays] if "several" in header else [(header, arrays)]
                for case in cases:
                    if os.fstat(2).st_size:
                        os.ftruncate(2, 0)
                    in_runtime[0] = 1
                    reply, results = _answer(runner, *case, in_runtime, scratch)
                    in_runtime[0] = 0
                    if reply["status"] != "ran":
                        reply["log"] = log_tail(scratch)
                    send(reply, results, replies if case is cases[-1] else spool)
        os._exit(0)

    _serve_in_forks(serve, send, scratch)


if __name__ == "__main__":
    main()
