"""Compiles a .tflite model with Arm's Vela. Like a runner, it needs only NumPy and Vela, of any release."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ethosu.vela import vela

_SETTINGS: dict[tuple[str, ...], Any] = {}


class VelaError(Exception):
    status = stage = "compile"


def failure(message: str, status: str = "compile-error") -> VelaError:
    error = VelaError(message)
    error.status = status
    return error


@contextlib.contextmanager
def _printing_to(file: Any) -> Iterator[None]:
    """Send standard output to the file, that of C code too."""
    own = os.dup(1)
    os.dup2(file.fileno(), 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os.dup2(own, 1)
        os.close(own)


def _command(model: bytes, words: tuple[str, ...], folder: str) -> None:
    Path(folder, "model.tflite").write_bytes(model)
    if vela.main([os.path.join(folder, "model.tflite"), "--output-dir", folder, *words]):
        raise RuntimeError("Vela reported a failure")


def _settings(model: bytes, words: tuple[str, ...]) -> Any:
    """What the command passes to its C++ core for these options, or None if this release does not use that core."""

    class Reached(BaseException):
        pass

    def record(arch: Any, name: str, accelerator: str, system: str, options: str, *_: Any, **__: Any) -> None:
        raise Reached(accelerator, system, options)

    if words not in _SETTINGS and vela.__version__ == "5.2.0":  # this is no documented interface
        own, vela.process_regor = vela.process_regor, record
        try:
            with tempfile.TemporaryDirectory() as folder:
                _command(model, words, folder)
        except Reached as reached:
            _SETTINGS[words] = reached.args
        finally:
            vela.process_regor = own
    return _SETTINGS.get(words)


def _by_command(model: bytes, words: tuple[str, ...]) -> bytes:
    """Compile as Vela's command does. That happens in a fork, since its Python core keeps state between models."""
    with tempfile.TemporaryDirectory() as folder:
        complaint = Path(folder, "complaint")
        if (child := os.fork()) == 0:
            try:
                _command(model, words, folder)
            except BaseException as error:
                traceback.print_exc()
                complaint.write_text(f"{type(error).__name__}: {error}")
            sys.stdout.flush()
            os._exit(0)
        status = os.waitpid(child, 0)[1]
        if os.WIFSIGNALED(status):
            raise failure(f"killed by {signal.Signals(os.WTERMSIG(status)).name}", "crash")
        if complaint.exists() or status:
            raise failure(
                complaint.read_text() if complaint.exists() else f"exited with status {os.WEXITSTATUS(status)}"
            )
        return Path(folder, "model_vela.tflite").read_bytes()


def _compiled(model: bytes, words: tuple[str, ...]) -> bytes:
    if (settings := _settings(model, words)) is None:
        return _by_command(model, words)
    try:
        return bytes(vela.regor.compile(settings[0], model, "TFLITE", settings[1], options=settings[2]).model)
    except Exception as error:
        raise failure(f"{type(error).__name__}: {error}") from None


def compile_model(model: bytes, options: dict[str, Any]) -> tuple[str, list[Any]]:
    """Return what Vela printed, and the compiled file. The option `arguments` is its command line."""
    with tempfile.NamedTemporaryFile("a+b", suffix=".log") as log:  # the supervisor bounds a file of this name
        try:
            with _printing_to(log):
                compiled = _compiled(model, tuple(options["arguments"]))
        finally:
            log.seek(0)
            printed = log.read()
            os.write(2, printed[-4096:])
    return printed.decode(errors="replace"), [np.frombuffer(compiled, np.uint8)]
