"""Carries the legal range of every tensor through a graph."""

from collections.abc import Collection

import numpy as np

from difftest.graph import Array, Case, Graph, Node, Tensor, Values
from difftest.ops import activate
from difftest.oracle.arithmetic import Arithmetic
from difftest.oracle.intervals import Interval, result_range
from difftest.oracle.shortcuts import Shortcut
from difftest.oracle.slack import BASE, Site
from difftest.results.outcome import Bounds

_SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)
"""A runtime may flush anything smaller to zero."""


def propagate(
    case: Case,
    arithmetic: Arithmetic,
    recorded: Values | None = None,
    taken: Collection[Shortcut] = (),
    possible: Collection[Shortcut] = (),
) -> dict[str, Bounds]:
    """The bounds of every computed tensor.

    A node reads a `recorded` tensor in place of its bounds. Over a shortcut that is `taken` it reads what that
    gives, and over one that is `possible` anything from there to the plain value.
    """
    graph = case.graph
    known = {**case.inputs, **(recorded or {})}
    rounded = {name: _exactly(graph.tensors[name].real(stored)) for name, stored in known.items()}
    unrounded: dict[str, Interval] = {}
    shortcuts: dict[tuple[str, str], list[Shortcut]] = {}
    for shortcut in (*possible, *taken):
        shortcuts.setdefault((shortcut.tensor, shortcut.reader), []).append(shortcut)
    bounds = {}

    def read(tensor: Tensor, node: Node) -> Interval:
        value = rounded[tensor.name] if tensor.data is None else _exactly(tensor.real_data)
        for shortcut in sorted(shortcuts.get((tensor.name, node.name), ()), key=lambda s: not s.unrounded):
            lo, hi = unrounded.get(tensor.name, value) if shortcut.unrounded else value
            lo, hi = lo - shortcut.blur, hi + shortcut.blur
            value = (lo, hi) if shortcut in taken else (np.minimum(lo, value[0]), np.maximum(hi, value[1]))
        return value

    for node in graph.nodes:
        operands = [read(tensor, node) for tensor in graph.inputs_of(node)]
        for tensor, (lo, hi) in zip(graph.outputs_of(node), _widened(graph, node, operands, arithmetic)):
            if tensor.is_float:
                lo, hi = lo - _SMALLEST_NORMAL, hi + _SMALLEST_NORMAL
            else:
                lo, hi = tensor.steps(lo) - BASE, tensor.steps(hi) + BASE
                if shortcuts:
                    unrounded[tensor.name] = tensor.real(tensor.clamp(lo)), tensor.real(tensor.clamp(hi))
                lo, hi = tensor.clamp(np.ceil(lo - 0.5)), tensor.clamp(np.floor(hi + 0.5))
            bounds[tensor.name] = Bounds(lo, hi)
            if tensor.name not in rounded and graph.consumers[tensor.name]:
                same = not (lo != hi).any()
                rounded[tensor.name] = _exactly(tensor.real(lo)) if same else (tensor.real(lo), tensor.real(hi))
    return bounds


def _exactly(real: Array) -> Interval:
    return real, real


def _widened(graph: Graph, node: Node, operands: list[Interval], arithmetic: Arithmetic) -> list[Interval]:
    """The real results, with the target's slack before the fused activation, which is exact."""
    results = []
    for tensor, (lo, hi) in zip(graph.outputs_of(node), result_range(node, operands)):
        site = Site(node, graph.inputs_of(node), operands, tensor, np.maximum(-lo, hi))
        error = arithmetic.slack(site) * tensor.scale
        results.append((activate(node, lo - error), activate(node, hi + error)))
    return results
