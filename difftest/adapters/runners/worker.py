"""The worker process, `python worker.py RUNNER_FILE PACKAGE [STAGE_FILE]`, and its messages.

Like the runners it must work under any Python with NumPy. A message is a JSON header followed by raw arrays.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import mmap
import os
import resource
import runpy
import signal
import struct
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

import numpy as np

_LENGTHS = struct.Struct("<QQ")
STAGES = ("idle", "compile", "run")
"""STAGE_FILE holds an index into these. A message would wake the supervisor each time."""


def pack(header: dict[str, Any], arrays: Sequence[np.ndarray] = ()) -> bytes:
    text = json.dumps([header, [(array.dtype.str, array.shape) for array in arrays]]).encode()
    data = b"".join([array.tobytes() for array in arrays])
    return _LENGTHS.pack(len(text), len(data)) + text + data


def unpack(read: Callable[[int], bytes]) -> tuple[dict[str, Any], list[np.ndarray]]:
    """`read(n)` returns exactly n bytes, or raises."""
    text_length, data_length = _LENGTHS.unpack(read(_LENGTHS.size))
    body = read(text_length + data_length)
    header, layouts = json.loads(body[:text_length])
    arrays, offset = [], text_length
    for dtype, shape in layouts:
        arrays.append(np.ndarray(shape, dtype, body, offset))
        offset += arrays[-1].nbytes
    return header, arrays


def _answer(
    load: Any, request: dict[str, Any], arrays: list[np.ndarray], in_runtime: mmap.mmap
) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The reply is sent after this returns, so a crash while the runtime cleans up belongs to this case."""
    model, *inputs = arrays
    stage = "compile"
    try:
        run = load(model.tobytes(), request["options"], request["outputs"])
        stage, in_runtime[0] = "run", 2
        results = []
        for sample in range(len(inputs[0])):
            feeds = {name: np.array(values[sample]) for name, values in zip(request["inputs"], inputs)}
            results.append([np.array(result) for result in run(feeds)])
            if any(result.dtype.hasobject for result in results[-1]):
                raise NotImplementedError("difftest cannot take an output that is no tensor of numbers")
    except Exception as error:
        traceback.print_exc()
        status = getattr(error, "status", stage + "-error")
        stage = getattr(error, "stage", stage)
        return {"status": status, "stage": stage, "message": f"{type(error).__name__}: {error}"}, []
    kernels: list[str] = []
    if request["options"].get("watch") and hasattr(run, "kernels"):
        with contextlib.suppress(Exception):  # some releases cannot tell, which is no fault of the case
            kernels = sorted(set(run.kernels()))
    notes = run.notes() if hasattr(run, "notes") else []
    return {"status": "ran", "kernels": kernels, "notes": notes}, [result for sample in results for result in sample]


def _die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG: a hung worker must not outlive its supervisor


def _serve_in_forks(serve: Callable[[mmap.mmap], None], send: Callable[..., None]) -> None:
    """A copy of this process does the work, so that a crash costs a fork, not another import of the runtime.

    It marks the time that it spends in the runtime. A death at any other time may have cut a message short, and ends
    this process too. So does SIGTERM, once the copy has been reaped and its CPU time thereby counted.
    """
    in_runtime = mmap.mmap(os.open(sys.argv[3], os.O_RDWR) if sys.argv[3:] else -1, 1)
    while True:
        in_runtime[0] = 0
        child = os.fork()
        if child == 0:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            _die_with_parent()
            serve(in_runtime)

        def end(*_: object, child: int = child) -> None:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            os._exit(0)

        signal.signal(signal.SIGTERM, end)
        status = os.waitpid(child, 0)[1]
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if not in_runtime[0]:
            if code < 0:
                os.kill(os.getpid(), -code)
            os._exit(abs(code))
        send({"status": "died", "code": code, "stage": STAGES[in_runtime[0]]})


def main() -> None:
    _die_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Runtimes print, so the pipes move to private descriptors and standard output joins the log.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def read(length: int) -> bytes:
        data = requests.read(length)
        if len(data) < length:
            os._exit(0)
        return data

    def send(header: dict[str, Any], arrays: Sequence[np.ndarray] = ()) -> None:
        replies.write(pack(header, arrays))
        replies.flush()

    runner = runpy.run_path(sys.argv[1])
    installed = metadata.distributions(name=sys.argv[2]) if sys.argv[2] else ()
    send({"version": runner.get("VERSION") or next((distribution.version for distribution in installed), "unknown")})

    def serve(in_runtime: mmap.mmap) -> None:
        while True:
            request, arrays = unpack(read)
            os.ftruncate(2, 0)
            in_runtime[0] = 1
            if request.get("renew"):
                os._exit(0)
            reply = _answer(runner["load"], request, arrays, in_runtime)
            in_runtime[0] = 0
            send(*reply)

    _serve_in_forks(serve, send)


if __name__ == "__main__":
    main()
