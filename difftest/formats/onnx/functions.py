"""Replaces the calls of an ONNX model's local functions by their bodies."""

from collections.abc import Iterable
from functools import cache

import onnx
from onnx.inliner import inline_local_functions

from difftest.formats.onnx.source import inner_graphs

_MAX_NODES = 100_000
"""The most nodes that inlining may give. Functions that call each other can blow a small file up."""


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy without local functions, or the model itself if they cannot be inlined. Calls that remain are opaque."""
    if not model.functions:
        return model
    try:
        return inline_local_functions(model) if _inlined_nodes(model) <= _MAX_NODES else model
    except (RuntimeError, onnx.checker.ValidationError):  # a function that calls itself gives a RecursionError
        return model


def _inlined_nodes(model: onnx.ModelProto) -> int:
    """Count the nodes that the model would have after inlining, without inlining it."""
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}

    def count(nodes: Iterable[onnx.NodeProto]) -> int:
        total = 0
        for node in nodes:
            for each in (node, *(inner for graph in inner_graphs(node) for inner in graph.node)):
                total += count_call((each.domain, each.op_type, each.overload))
        return total

    @cache
    def count_call(key: tuple[str, str, str]) -> int:
        return 1 + count(functions[key].node) if key in functions else 1

    return count(model.graph.node)
