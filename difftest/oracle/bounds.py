"""Carries the legal range of every tensor through a graph."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from difftest.graph import OPAQUE, Array, Case, Graph, Node, Tensor, Values
from difftest.npu.compiler import compile_graph
from difftest.npu.verify import verify
from difftest.ops import activate, operator_of
from difftest.oracle.arithmetic import Arithmetic
from difftest.oracle.deviation import Shortcut
from difftest.oracle.floating import BASE, HALF_ROUNDING, WIDE_BASE, dequantization_error
from difftest.oracle.intervals import Interval, result_range
from difftest.oracle.site import Site
from difftest.oracle.verdict import Bounds

# An 8-bit tensor with more elements than this, and bounds wider than this on average, is not worth carrying further.
_HOPELESS_ELEMENTS = 4096
_HOPELESS_WIDTH = 64


def propagate(
    case: Case,
    arithmetic: Arithmetic,
    recorded: Values | None = None,
    taken: Collection[Shortcut] = (),
    possible: Collection[Shortcut] = (),
) -> dict[str, Bounds]:
    """Compute the bounds of the outputs and of the recorded tensors. They are infinite where nothing is known.

    A node reads a `recorded` tensor in place of its bounds. It reads the changed value where a shortcut is `taken`, and
    anything between that and the plain value where one is only `possible`.
    """
    graph = case.graph
    known = {**case.inputs, **(recorded or {})}
    wanted = {*graph.outputs, *known}
    walk = _Walk(graph, arithmetic, known, taken, possible)
    bounds: dict[str, Bounds] = {}
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            bounds.update((name, legal) for name, legal in walk.visit(node).items() if name in wanted)
    return bounds


class _Walk:
    """One pass over a graph's nodes, in order. It holds the real intervals of the tensors that are still to be read.

    From a limited shortcut to the next tensor that is really rounded, a second interval is carried along: the one
    without that shortcut. The first is cut down to it there, and wherever a tensor is judged.
    """

    def __init__(
        self,
        graph: Graph,
        arithmetic: Arithmetic,
        known: Values,
        taken: Collection[Shortcut],
        possible: Collection[Shortcut],
    ) -> None:
        self._graph = graph
        self._arithmetic = arithmetic
        self._known = known
        self._taken = taken
        # Real intervals by tensor name. None means that nothing is known.
        self._rounded: dict[str, Interval | None] = {}  # as stored
        self._unrounded: dict[str, Interval] = {}  # clamped only, for a shortcut that skips the rounding
        self._as_written: dict[str, Interval | None] = {}  # without the limited shortcuts
        self._shortcuts: dict[tuple[str, str], list[Shortcut]] = {}  # by (tensor, reader)
        for shortcut in sorted((*possible, *taken), key=lambda shortcut: not shortcut.unrounded):
            self._shortcuts.setdefault((shortcut.tensor, shortcut.reader), []).append(shortcut)
        self._limited = {(shortcut.tensor, shortcut.reader) for shortcut in (*possible, *taken) if shortcut.limited}

    def visit(self, node: Node) -> dict[str, Bounds]:
        """Give the bounds of the node's outputs, and keep what its readers need."""
        graph, bounds = self._graph, {}
        outputs, results = graph.outputs_of(node), self._results(node, with_limited=True)
        for tensor, result in zip(outputs, results):
            legal = bounds[tensor.name] = _rounded(tensor, result)
            if self._shortcuts and result and tensor.quantization:
                self._unrounded[tensor.name] = _ordered(tensor, *(tensor.real(tensor.clamp(end)) for end in result))
            if self._is_carried(tensor):
                self._rounded[tensor.name] = result and _real(tensor, legal.lo, legal.hi)
        if self._limited and any(x in self._as_written or (x, node.name) in self._limited for x in node.inputs):
            for tensor, result in zip(outputs, self._results(node, with_limited=False)):
                if result:
                    bounds[tensor.name] = self._limit(tensor, bounds[tensor.name], _rounded(tensor, result))
        for name in node.inputs:
            if graph.consumers[name][-1] is node:  # a real model's intervals would fill the memory
                for intervals in (self._rounded, self._unrounded, self._as_written):
                    intervals.pop(name, None)
        return bounds

    def _is_carried(self, tensor: Tensor) -> bool:
        """Whether later nodes read the tensor's interval, since its values are not known."""
        return tensor.name not in self._known and bool(self._graph.consumers[tensor.name])

    def _limit(self, tensor: Tensor, legal: Bounds, as_written: Bounds) -> Bounds:
        """Cut `legal` down to what lies within a tight width of the bounds without limited shortcuts."""
        width = tight_width(tensor, as_written)
        near = Bounds(*(np.clip(end, as_written.lo - width, as_written.hi + width) for end in (legal.lo, legal.hi)))
        if self._is_carried(tensor):
            edges = ((tensor.name, reader.name) for reader in self._graph.consumers[tensor.name])
            if tensor.is_float or not self._limited.isdisjoint(edges):
                self._as_written[tensor.name] = _real(tensor, as_written.lo, as_written.hi)
            else:
                self._rounded[tensor.name] = _real(tensor, near.lo, near.hi)
        return near

    def _results(self, node: Node, with_limited: bool) -> list[Interval | None]:
        """The intervals of the node's outputs in stored units, unrounded, with or without the limited shortcuts."""
        graph, arithmetic = self._graph, self._arithmetic
        if node.op == OPAQUE:
            return [None] * len(node.outputs)
        operands = [self._read(tensor, node, with_limited) for tensor in graph.inputs_of(node)]
        emulated = _emulated(graph, node, operands, arithmetic)
        return emulated or _results(graph, node, operands, arithmetic, partial(self._changed, node.name, node))

    def _read(self, tensor: Tensor, node: Node, with_limited: bool) -> Interval | None:
        """The real interval that `node` sees of one of its inputs."""
        name = tensor.name
        if tensor.data is None and name not in self._rounded:
            self._rounded[name] = _real(tensor, self._known[name], self._known[name])
        value = self._rounded[name] if tensor.data is None else (tensor.real_data,) * 2
        if not with_limited:
            value = self._as_written.get(name, value)
        return value and self._changed(name, node, value, with_limited)

    def _changed(self, name: str, node: Node, value: Interval, with_limited: bool = True) -> Interval:
        """Return the interval `value` of the tensor `name` as `node` sees it, after an optimizer's shortcuts.

        A shortcut that is taken replaces it, and a possible one widens it. Without `with_limited`, those that are
        `limited` are skipped.
        """
        for shortcut in self._shortcuts.get((name, node.name), ()):
            if with_limited or not shortcut.limited:
                lo, hi = shortcut.moved(self._unrounded.get(name, value) if shortcut.unrounded else value)
                value = (lo, hi) if shortcut in self._taken else (np.minimum(lo, value[0]), np.maximum(hi, value[1]))
        return value


def tight_width(tensor: Tensor, legal: Bounds) -> float:
    """How far apart the legal values of an element may lie for it to count as judged, in stored units.

    That is one step for 8 bits, and 31 for more: an eighth of an 8-bit step. A plain integer must have one value. A
    float may vary by one 8-bit step of a symmetric range that holds the tensor, or by 1e-4 if that is more.
    """
    if tensor.is_float:
        sizes = np.maximum(-legal.lo, legal.hi)
        return max(float(sizes.max(where=np.isfinite(sizes), initial=0)) / 127, 1e-4)
    if tensor.quantization is None:
        return 0
    dtype = tensor.type
    steps = 1 if dtype.storage in ("int8", "uint8") else 31
    return steps * dtype.spacing(legal.hi)


def _ordered(tensor: Tensor, lo: Array, hi: Array) -> Interval:
    """Put an interval's ends back in order after scaling by the tensor's scale, which may be negative."""
    if tensor.quantization and min(tensor.quantization.scale) < 0:
        return np.minimum(lo, hi), np.maximum(lo, hi)
    return lo, hi


def _real(tensor: Tensor, lo: Array, hi: Array) -> Interval | None:
    """Convert bounds in stored units to a real interval. None if they are too wide to be of use to later nodes."""
    if tensor.is_float and not np.isfinite(hi - lo).all():
        return None
    if lo is hi or not (lo != hi).any():
        return (tensor.real(lo),) * 2
    if lo.size > _HOPELESS_ELEMENTS and tensor.dtype in ("int8", "uint8") and (hi - lo).mean() > _HOPELESS_WIDTH:
        return None
    return _ordered(tensor, tensor.real(lo), tensor.real(hi))


def _emulated(graph: Graph, node: Node, read: list[Interval | None], arithmetic: Arithmetic) -> list[Interval | None]:
    """Run a node on the NPU emulator, for a target that must match it bit for bit.

    The list is empty unless the arithmetic demands that, the node runs on the NPU, and each input has one legal value.
    """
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


def _results(
    graph: Graph,
    node: Node,
    read: list[Interval | None],
    arithmetic: Arithmetic,
    changed: Callable[[Interval], Interval],
) -> list[Interval | None]:
    """Compute the intervals of a node's outputs in stored units, unrounded, from the intervals that it has `read`.

    The target's slack is added first, then `changed` applies any shortcut, and the fused activation comes last.
    """
    inputs, outputs = graph.inputs_of(node), graph.outputs_of(node)
    operands = [x for x in read if x]
    if len(operands) < len(read):
        return [None] * len(outputs)
    operator = operator_of(node)
    if operator.on_stored_values:
        lo, hi = _ordered(inputs[0], *(inputs[0].steps(end) for end in operands[0]))
        error = np.maximum(-lo, hi) * 2.0**-23 if outputs[0].is_float else 0.0
        return [(lo - error, hi + error)]
    results: list[Interval | None] = []
    if operator.steep and inputs[0].quantization:
        noise = dequantization_error(inputs[0])
        operands[0] = operands[0][0] - noise, operands[0][1] + noise
    for tensor, (lo, hi) in zip(outputs, result_range(node, operands)):
        size = np.abs(lo) if lo is hi else np.maximum(-lo, hi)
        error = arithmetic.slack(Site(node, inputs, operands, tensor, size)) * tensor.step
        lo, hi = changed((lo - error, hi + error))
        lo, hi = activate(node, lo), activate(node, hi)
        if tensor.is_float:
            tiny = float(np.finfo(tensor.storage).tiny)  # a runtime may flush anything smaller to zero
            lo, hi = lo - tiny, hi + tiny
            defined = size < tensor.type.highest / 2
        else:
            defined = np.isfinite(size)
            base = WIDE_BASE if tensor.type.bits == 16 else BASE
            if tensor.quantization and tensor.quantization.half:  # this division comes after the activation
                base += np.fmax(-lo, hi) / tensor.step * HALF_ROUNDING
            lo, hi = _ordered(tensor, tensor.steps(lo), tensor.steps(hi))
            lo, hi = lo - base, hi + base
        if not defined.all():
            lo, hi = np.where(defined, lo, -np.inf), np.where(defined, hi, np.inf)
        results.append((lo, hi))
    return results


def _rounded(tensor: Tensor, result: Interval | None) -> Bounds:
    """Round an interval in stored units to the values of the tensor's type. None gives the widest bounds."""
    lo, hi = result or (np.full((1,) * (len(tensor.shape) + 1), end) for end in (-np.inf, np.inf))
    return Bounds(*tensor.type.round_interval(lo, hi))
