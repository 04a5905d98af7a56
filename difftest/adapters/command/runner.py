"""Runs a model through the user's own program: here, or on a board over ssh."""

from __future__ import annotations

import ctypes
import io
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import zipfile
from typing import Any

import numpy as np

STATUSES = {10: "unsupported", 11: "compile-error", 12: "down"}
TAIL = 4096
"""How many bytes are kept of what a program prints."""

KEPT: dict[str, Any] = {}
"""The programs that stay alive between cases."""

SSH = ["ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "-o", "ServerAliveInterval=5"]
REMOTE = """
d=$(mktemp -d) && head -c {size} | tar -xf - -C "$d" || exit 1
exec 3<&0
echo 'difftest: started' >&2
{command} </dev/null >&2 & p=$!
(cat <&3; rm -rf "$d"; kill -9 -$$ || kill -9 $p) >/dev/null 2>&1 &
wait $p; printf '\\ndifftest: %s\\n' $?; (cd "$d" && tar -cf - outputs*); rm -rf "$d"
"""
"""The script that runs a case on the board. It answers with the program's status and its outputs.

When the connection ends, it ends a program that hangs. What comes before its `difftest:` line, in either stream, was
printed by the board's shell as it started.
"""


class CommandError(Exception):
    def __init__(self, status: str, message: str, stage: str = "run") -> None:
        super().__init__(message)
        self.status = status
        self.stage = "compile" if status == "compile-error" else stage


class Printed:
    """A pipe for a program to print to. Only its `tail` is kept, which is whole once the `with` block has ended."""

    def __enter__(self) -> Printed:
        self.tail, self._end, self._ended = b"", os.urandom(16), threading.Event()
        source, self.pipe = os.pipe()
        threading.Thread(target=self._read, args=(source,), daemon=True).start()
        return self

    def _read(self, source: int) -> None:
        kept = b""
        with open(source, "rb", 0) as stream:
            while chunk := stream.read(1 << 16):
                kept = kept[-2 * TAIL :] + chunk
                if not self._ended.is_set() and self._end in kept:
                    self.tail = kept.partition(self._end)[0][-TAIL:]
                    self._ended.set()

    def __exit__(self, *_: object) -> None:
        """Mark the end and wait for the reader. A server that the program has left may hold the pipe open for good."""
        os.write(self.pipe, self._end)
        os.close(self.pipe)
        self._ended.wait()


def _start(command: list[str], folder: str, **streams: Any) -> Any:
    """Start a program that ends when this process does."""

    def end_with_us() -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(1, signal.SIGKILL)

    try:
        return subprocess.Popen(command, cwd=folder, preexec_fn=end_with_us, **streams)
    except OSError as error:
        raise CommandError("down", f"cannot run {command[0]}: {error.strerror}") from None


def error_for(code: int, printed: str, stage: str = "run") -> CommandError:
    """Return the error that a program's exit status stands for. It is not 0, and a negative one is a signal."""
    if code < 0:
        return CommandError("crash", f"killed by {signal.Signals(-code).name}", stage)
    return CommandError(STATUSES.get(code, stage + "-error"), f"exit status {code}: " + printed.rpartition("\n")[2])


def _raise_for_status(code: int, printed: bytes, stage: str = "run") -> None:
    """Log what a program printed, and raise unless its exit status is 0."""
    text = printed.decode(errors="replace").strip()
    print(text, file=sys.stderr)
    if code:
        raise error_for(code, text, stage)


def _filled(command: list[str], paths: dict[str, str]) -> list[str]:
    """Put the paths in place of the command's placeholders."""
    return [re.sub(r"\{(" + "|".join(paths) + r")\}", lambda match: paths[match[1]], word) for word in command]


def _here(command: list[str], paths: dict[str, str], folder: str, stage: str = "run") -> None:
    """Run the command once, on this machine."""
    with Printed() as printed:
        code = _start(_filled(command, paths), folder, stdout=printed.pipe, stderr=printed.pipe).wait()
    _raise_for_status(code, printed.tail, stage)


def _answer_in(stream: Any) -> tuple[int | None, bytes]:
    """Read up to a line that ends in `difftest: STATUS`. Return the status, if one came, and the lines before it."""
    printed = b""
    while text := stream.readline(TAIL):
        printed = printed[-TAIL:] + text
        line_has_ended = text.endswith(b"\n") or len(text) < TAIL
        if line_has_ended and (answer := re.search(rb"difftest: *(\d+)\s*$", printed)):
            return int(answer[1]), printed[: answer.start()].rpartition(b"\n")[0][-TAIL:]
    return None, printed[-TAIL:]


def _kept_alive(command: list[str], paths: dict[str, str], folder: str) -> None:
    """Give a case to a persistent program. It reads a line with three paths, and answers with `difftest: STATUS`."""
    if "program" not in KEPT or KEPT["program"].poll() is not None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        KEPT["program"] = _start(command, folder, **pipes)
    program, complaint = KEPT["program"], b""
    line = "\t".join([paths.get("compiled", paths["model"]), paths["inputs"], paths["outputs"]]) + "\n"
    try:
        os.write(program.stdin.fileno(), os.fsencode(line))
    except BrokenPipeError:
        complaint = b"it did not wait for a case\n"
    status, printed = _answer_in(program.stdout)
    if status is not None:
        return _raise_for_status(status, complaint + printed)
    _raise_for_status(program.wait(), complaint + printed)
    raise CommandError("run-error", "it ended without an answer")


def _over_ssh(command: list[str], paths: dict[str, str], folder: str, ssh: list[str]) -> None:
    """Run the command on the board. One connection serves all cases, and any trouble with it counts as down."""
    socket = KEPT.get("socket") or KEPT.setdefault("socket", os.path.join(tempfile.mkdtemp(), "s"))
    shared = ["-S", socket] if len(socket) < 80 else []  # a socket's path cannot be much longer
    if shared and ("master" not in KEPT or KEPT["master"].poll() is not None):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        KEPT["master"] = _start([*SSH, "-M", "-N", "-o", "ControlPersist=no", *shared, *ssh], folder, **quiet)
    sent, names = io.BytesIO(), {role: os.path.basename(path) for role, path in paths.items()}
    with tarfile.open(fileobj=sent, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for role in (role for role in paths if os.path.exists(paths[role])):
            archive.add(paths[role], names[role])
    words = _filled(list(map(shlex.quote, command)), {role: f"'\"$d\"'/{name}" for role, name in names.items()})
    script = "exec sh -c " + shlex.quote(REMOTE.format(size=sent.tell(), command=" ".join(words)))
    with Printed() as log:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log.pipe}
        with _start([*SSH, *shared, *ssh, script], folder, **pipes) as client:
            try:
                with open(client.stdin.fileno(), "wb", closefd=False) as stream:
                    stream.write(sent.getvalue())
            except BrokenPipeError:
                print("ssh took no data", file=sys.stderr)
            status, _ = _answer_in(client.stdout)
            received = client.stdout.read()
            client.wait()
    if client.returncode or status is None:
        raise CommandError("down", "ssh: " + log.tail.decode(errors="replace").strip().rpartition("\n")[2])
    printed = re.sub(rb"(?m)^tar: .*\n?", b"", log.tail.rpartition(b"difftest: started\n")[2])
    _raise_for_status(128 - status if 128 < status < 160 else status, printed)
    with tarfile.open(fileobj=io.BytesIO(received or bytes(1024))) as archive:
        for member in archive:  # only files with the names that are expected
            if member.isfile() and re.fullmatch(r"outputs(\.npz|/output_\d+\.bin)", member.name):
                with open(os.path.join(os.path.dirname(paths["outputs"]), member.name), "wb") as file:
                    file.write(archive.extractfile(member).read())  # type: ignore[union-attr]


def npz(arrays: dict[str, Any]) -> bytes:
    """Return the bytes of an .npz file. np.savez would take a tensor named "file" for its own argument."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array, allow_pickle=False)
    return buffer.getvalue()


def write_inputs(folder: str, inputs: dict[str, Any], layouts: list[Any] | None) -> dict[str, str]:
    """Write the inputs for a program, and return the paths of its inputs and of its outputs.

    They are raw files if there are `layouts`, which give the name, type and shape of each output. Otherwise an .npz.
    """
    suffix = ".npz" if layouts is None else ""
    paths = {role: os.path.join(folder, role + suffix) for role in ("inputs", "outputs")}
    if layouts is None:
        with open(paths["inputs"], "wb") as archive:
            archive.write(npz(inputs))
        return paths
    for path in paths.values():
        os.mkdir(path)
    for position, values in enumerate(inputs.values()):
        values.tofile(os.path.join(paths["inputs"], f"input_{position}.bin"))
    ends = {"inputs": [(name, x.dtype.name, x.shape) for name, x in inputs.items()], "outputs": layouts}
    with open(os.path.join(paths["inputs"], "tensors.json"), "w") as file:
        json.dump({end: [dict(zip(("name", "dtype", "shape"), row)) for row in ends[end]] for end in ends}, file)
    return paths


def read_outputs(path: str, outputs: list[str], layouts: list[Any] | None) -> list[Any]:
    """Read what a program has written. `layouts` are as for `write_inputs`."""
    try:
        if layouts is None:
            with np.load(path) as results:  # by member, or a tensor named "x.npy" would get the values of "x"
                members = {re.sub(r"\.npy$", "", member): member for member in results.zip.namelist()}
                return [results[members[name]] for name in outputs]
        files = [os.path.join(path, f"output_{position}.bin") for position in range(len(layouts))]
        return [
            np.fromfile(file, np.uint8).view(dtype).reshape(shape) for file, (_, dtype, shape) in zip(files, layouts)
        ]
    except Exception as error:
        print(error, file=sys.stderr)
        wanted = "is no .npz with every output" if layouts is None else "lacks an output_N.bin of the right size"
        raise CommandError("run-error", "exit status 0, but {outputs} " + wanted) from None


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    kept, folder = tempfile.TemporaryDirectory(), options["folder"]
    layouts = options.get("layouts", []) if options["tensors"] == "raw" else None
    models = {"model": os.path.join(kept.name, "model." + options["format"])}
    with open(models["model"], "wb") as file:
        file.write(model)
    if options["compile_command"]:
        models["compiled"] = os.path.join(kept.name, "compiled")
        _here(options["compile_command"], models, folder, "compile")

    def run(inputs: dict[str, Any]) -> list[Any]:
        if layouts is None and any("\0" in name for name in (*inputs, *outputs)):
            raise CommandError("unsupported", 'an .npz cannot hold a name with a zero byte: set tensors = "raw"')
        with tempfile.TemporaryDirectory(dir=kept.name) as scratch:
            paths = {**models, **write_inputs(scratch, inputs, layouts)}
            if options["ssh"]:
                _over_ssh(options["command"], paths, folder, options["ssh"])
            elif options["persistent"]:
                _kept_alive(options["command"], paths, folder)
            else:
                _here(options["command"], paths, folder)
            return read_outputs(paths["outputs"], outputs, layouts)

    return run
