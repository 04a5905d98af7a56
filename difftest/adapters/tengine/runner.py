"""Runs a .tmfile on the user's own build of Tengine, the library that TENGINE_LIBRARY names."""

from __future__ import annotations

import ctypes
import os
import tempfile
import weakref
from ctypes import c_char_p, c_int, c_void_p
from typing import Any

import numpy as np

with open(os.environ["TENGINE_LIBRARY"], "rb") as _file:
    _BYTES = _file.read()
if b"Connection: close\r\n" in _BYTES or b"init_tengine_report_mgr" in _BYTES:
    raise ImportError("this Tengine reports home when it starts. Build it with -DTENGINE_ONLINE_REPORT=OFF")

LIBRARY = ctypes.CDLL(os.environ["TENGINE_LIBRARY"])
DTYPES = ("float32", "float16", "int8", "uint8", "int32", "int16")
PRECISIONS = {"uint8": 3, "int8": 4, "float16": 1}


class Handle(c_void_p):
    """A pointer to one of Tengine's objects. ctypes would turn a plain c_void_p result into an int."""


class Settings(ctypes.Structure):
    _fields_ = (("threads", c_int), ("cluster", c_int), ("precision", c_int), ("affinity", ctypes.c_uint64))


class Down(Exception):
    status = "down"


for _name in ("create_context", "create_graph", "get_graph_tensor", "get_graph_input_tensor", "get_tensor_buffer"):
    getattr(LIBRARY, _name).restype = Handle
LIBRARY.get_graph_node_by_idx.restype = Handle
for _name in ("get_tengine_version", "get_node_device", "get_node_op"):
    getattr(LIBRARY, _name).restype = c_char_p
VERSION = LIBRARY.get_tengine_version().decode()


def _call(name: str, *arguments: Any) -> Any:
    """Call a function of the library, and raise if it reports a failure."""
    result = getattr(LIBRARY, name)(*arguments)
    if not result if isinstance(result, Handle) else result < 0:
        raise RuntimeError(f"{name} failed")
    return result


def _like(tensor: Handle) -> Any:
    """Return a zeroed array with the tensor's shape and type."""
    dims = (c_int * 8)()
    return np.zeros(
        dims[: LIBRARY.get_tensor_shape(tensor, dims, 8)] or 0, DTYPES[LIBRARY.get_tensor_data_type(tensor)]
    )


def _backed(tensor: Handle) -> Any:
    """Give the tensor an array as its memory, if the file states its shape. Return that array."""
    array = _like(tensor)
    if array.size:
        _call("set_tensor_buffer", tensor, c_void_p(array.ctypes.data), array.nbytes)
    return array


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    _call("init_tengine")
    context = _call("create_context", b"difftest", 1)
    if options["device"] != "CPU" and LIBRARY.set_context_device(context, options["device"].encode(), None, 0) < 0:
        raise Down(f"this Tengine has no device {options['device']}")
    with tempfile.NamedTemporaryFile(suffix=".tmfile") as file:  # it would free a model that it was given in memory
        file.write(model)
        file.flush()
        graph = _call("create_graph", context, b"tengine", os.fsencode(file.name))
    count = LIBRARY.get_graph_input_node_number(graph)
    sources = [_backed(_call("get_graph_input_tensor", graph, index, 0)) for index in range(count)]
    # Tengine would reuse the memory of an output that another node has read.
    tensors = [_call("get_graph_tensor", graph, name.encode()) for name in outputs]
    results = list(map(_backed, tensors))
    _call("prerun_graph_multithread", graph, Settings(1, 0, PRECISIONS.get(sources[0].dtype.name, 0), 0))
    nodes = [LIBRARY.get_graph_node_by_idx(graph, index) for index in range(LIBRARY.get_graph_node_num(graph))]
    places = [(LIBRARY.get_node_op(node).decode(), LIBRARY.get_node_device(node)) for node in nodes]
    places = [(op, device) for op, device in places if op not in ("Const", "InputOp") and options["device"] != "CPU"]

    def run(inputs: dict[str, Any]) -> list[Any]:
        found = list(map(_like, tensors))
        if any(ours.size and ours.shape != theirs.shape for ours, theirs in zip(results, found)):
            return found  # it has inferred other shapes, and would write beyond the arrays
        for source, values in zip(sources, inputs.values()):
            source[...] = values
        _call("run_graph", graph, 1)
        for tensor, array in zip(tensors, found):
            ctypes.memmove(array.ctypes.data, _call("get_tensor_buffer", tensor), array.nbytes)
        return found

    def release(kept: object) -> None:
        LIBRARY.postrun_graph(graph)
        LIBRARY.destroy_graph(graph)
        LIBRARY.destroy_context(context)

    weakref.finalize(run, release, (sources, results))
    vars(run).update(placement=lambda: [(op, device == options["device"].encode()) for op, device in places])
    return run
