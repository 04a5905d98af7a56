"""Carries the legal range of every tensor through a graph."""

from collections.abc import Collection

import numpy as np

from difftest.graph import OPAQUE, Array, Case, Graph, Node, Tensor, Values
from difftest.graph.tensor import OTHER
from difftest.npu.compiler import compile_graph
from difftest.npu.verify import verify
from difftest.ops import OPERATORS, activate
from difftest.oracle.arithmetic import Arithmetic
from difftest.oracle.floating import BASE, HALF_ROUNDING, STEEP, WIDE_BASE, dequantization_error
from difftest.oracle.intervals import Interval, result_range
from difftest.oracle.shortcuts import Shortcut
from difftest.oracle.site import Site
from difftest.results.outcome import Bounds

_HOPELESS_ELEMENTS, _HOPELESS_WIDTH = 4096, 64
"""A large 8-bit tensor whose bounds are so wide on average is not worth carrying further."""


def propagate(
    case: Case,
    arithmetic: Arithmetic,
    recorded: Values | None = None,
    taken: Collection[Shortcut] = (),
    possible: Collection[Shortcut] = (),
) -> dict[str, Bounds]:
    """The bounds of the outputs and of the recorded tensors. They are infinite where nothing is known.

    A node reads a `recorded` tensor in place of its bounds. Over a shortcut that is `taken` it reads what that gives,
    and over one that is `possible` anything from there to the plain value.
    """
    graph = case.graph
    known = {**case.inputs, **(recorded or {})}
    rounded: dict[str, Interval | None] = {}
    unrounded: dict[str, Interval] = {}
    shortcuts: dict[tuple[str, str], list[Shortcut]] = {}
    for shortcut in (*possible, *taken):
        shortcuts.setdefault((shortcut.tensor, shortcut.reader), []).append(shortcut)

    def read(tensor: Tensor, node: Node) -> Interval | None:
        if tensor.data is None and tensor.name not in rounded:
            rounded[tensor.name] = _real(tensor, known[tensor.name], known[tensor.name])
        value = rounded[tensor.name] if tensor.data is None else (tensor.real_data,) * 2
        for shortcut in sorted(shortcuts.get((tensor.name, node.name), ()), key=lambda s: not s.unrounded):
            if value is not None:
                lo, hi = unrounded.get(tensor.name, value) if shortcut.unrounded else value
                lo, hi = lo - shortcut.blur, hi + shortcut.blur
                value = (lo, hi) if shortcut in taken else (np.minimum(lo, value[0]), np.maximum(hi, value[1]))
        return value

    bounds, wanted = {}, {*graph.outputs, *known}
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            operands = [read(tensor, node) for tensor in graph.inputs_of(node) if node.op != OPAQUE]
            results = _emulated(graph, node, operands, arithmetic) or _results(graph, node, operands, arithmetic)
            for tensor, result in zip(graph.outputs_of(node), results):
                legal = _rounded(tensor, result)
                if tensor.name in wanted:
                    bounds[tensor.name] = legal
                if shortcuts and result and tensor.quantization:
                    unrounded[tensor.name] = _ordered(tensor, *(tensor.real(tensor.clamp(end)) for end in result))
                if tensor.name not in known and graph.consumers[tensor.name]:
                    rounded[tensor.name] = result and _real(tensor, legal.lo, legal.hi)
            for name in node.inputs:
                if graph.consumers[name][-1] is node:  # a real model's intervals would fill the memory
                    rounded.pop(name, None)
                    unrounded.pop(name, None)
    return bounds


def _ordered(tensor: Tensor, lo: Array, hi: Array) -> Interval:
    """After multiplying or dividing by the tensor's scale."""
    if tensor.quantization and min(tensor.quantization.scale) < 0:
        return np.minimum(lo, hi), np.maximum(lo, hi)
    return lo, hi


def _real(tensor: Tensor, lo: Array, hi: Array) -> Interval | None:
    """None when nothing can be said of what reads it."""
    if tensor.is_float and not np.isfinite(hi - lo).all():
        return None
    if lo is hi or not (lo != hi).any():
        return (tensor.real(lo),) * 2
    if lo.size > _HOPELESS_ELEMENTS and tensor.dtype in ("int8", "uint8") and (hi - lo).mean() > _HOPELESS_WIDTH:
        return None
    return _ordered(tensor, tensor.real(lo), tensor.real(hi))


def _emulated(graph: Graph, node: Node, read: list[Interval | None], arithmetic: Arithmetic) -> list[Interval | None]:
    """The emulator's results, if those are demanded, the node runs on its NPU, and each input has one legal value."""
    if arithmetic.emulated is None:
        return []
    exact = {name: x[0] for name, x in zip(node.inputs, read) if x and x[0] is x[1]}
    if exact.keys() != set(node.inputs):
        return []
    alone = graph.window([node])
    if verify(alone, arithmetic.emulated):
        return []
    program = compile_graph(alone, arithmetic.emulated)
    stored = {name: graph.tensors[name].store(exact[name]) for name in alone.inputs}
    samples = range(max(map(len, exact.values())))
    runs = [program.run({name: x[min(i, len(x) - 1), ...] for name, x in stored.items()}) for i in samples]
    return [(np.array([run[name] for run in runs], np.float64),) * 2 for name in node.outputs]


def _results(graph: Graph, node: Node, read: list[Interval | None], arithmetic: Arithmetic) -> list[Interval | None]:
    """In steps, with the target's slack applied before the fused activation, which is exact."""
    inputs, outputs, operands = graph.inputs_of(node), graph.outputs_of(node), [x for x in read if x]
    if node.op == OPAQUE or len(operands) < len(read):
        return [None] * len(outputs)
    if OPERATORS[node.op].on_stored_values:
        lo, hi = _ordered(inputs[0], *(inputs[0].steps(end) for end in operands[0]))
        error = np.maximum(-lo, hi) * 2.0**-23 if outputs[0].is_float else 0.0
        return [(lo - error, hi + error)]
    results: list[Interval | None] = []
    if node.op in STEEP and inputs[0].quantization:
        noise = dequantization_error(inputs[0])
        operands[0] = operands[0][0] - noise, operands[0][1] + noise
    for tensor, (lo, hi) in zip(outputs, result_range(node, operands)):
        size = np.abs(lo) if lo is hi else np.maximum(-lo, hi)
        error = arithmetic.slack(Site(node, inputs, operands, tensor, size)) * tensor.step
        lo, hi = activate(node, lo - error), activate(node, hi + error)
        if tensor.is_float:
            limits = np.finfo(tensor.dtype)  # a runtime may flush anything below the smallest normal number to zero
            lo, hi, defined = lo - float(limits.tiny), hi + float(limits.tiny), size < float(limits.max) / 2
        else:
            base, defined = WIDE_BASE if tensor.dtype.endswith("16") else BASE, np.isfinite(size)
            if tensor.quantization and tensor.quantization.half:  # this division comes after the activation
                base += np.fmax(-lo, hi) / tensor.step * HALF_ROUNDING
            lo, hi = _ordered(tensor, tensor.steps(lo), tensor.steps(hi))
            lo, hi = lo - base, hi + base
        results.append((lo, hi) if defined.all() else (np.where(defined, lo, -np.inf), np.where(defined, hi, np.inf)))
    return results


def _rounded(tensor: Tensor, result: Interval | None) -> Bounds:
    lo, hi = result or (np.full((1,) * (len(tensor.shape) + 1), end) for end in (-np.inf, np.inf))
    if tensor.is_float or tensor.dtype == OTHER:
        return Bounds(lo, hi)
    return Bounds(tensor.clamp(np.ceil(lo - 0.5)), tensor.clamp(np.floor(hi + 0.5)))
