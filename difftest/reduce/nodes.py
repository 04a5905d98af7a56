"""Passes that remove nodes. A removed node's output becomes an input, fed with the values that it had."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from difftest.edit.refit import refitted
from difftest.graph import OPAQUE, Array, Case, Graph, Node, Quantization, Tensor
from difftest.ops import OPERATORS, evaluate, operator_of
from difftest.reduce.reducer import Reducer

_FEW = 12
"""The most nodes that are tried one by one. A larger graph is halved first."""


def _subgraphs(case: Case, selections: Iterable[Sequence[Node]]) -> Iterator[Case]:
    """Yield a case for each selection of nodes, fed with the values that its inputs had in the whole graph."""

    def zeros_for_opaque(y: Tensor) -> Array:
        return np.zeros((case.samples, *y.shape), y.storage if y.type.is_integer else "float32")

    values = evaluate(case, zeros_for_opaque)
    for nodes in selections:
        yield Case.fed(case.graph.window(nodes), values)


def isolate_node(reducer: Reducer) -> None:
    """Try each node of a small graph by itself."""
    nodes = reducer.best.graph.nodes
    if 1 < len(nodes) <= _FEW:
        reducer.first(_subgraphs(reducer.best, ([node] for node in nodes)))


def drop_nodes(reducer: Reducer) -> None:
    """Remove runs of consecutive nodes: long runs first, and from the end of the graph."""
    length = len(reducer.best.graph.nodes) // 2
    while length:
        end = len(reducer.best.graph.nodes)
        while end > 0:
            nodes = reducer.best.graph.nodes
            start = max(0, end - length)
            if rest := nodes[:start] + nodes[end:]:
                reducer.first(_subgraphs(reducer.best, [rest]))
            end = start
        length //= 2


def bypass_nodes(reducer: Reducer) -> None:
    """Remove a node from the middle of the graph, and have its readers read one of its inputs instead."""
    for name in [node.name for node in reducer.best.graph.nodes]:
        graph = reducer.best.graph
        node = graph.producers[name]
        if len(node.outputs) > 1 or not graph.consumers[name]:
            continue
        any_type = all(reader.op == "quantize" for reader in graph.consumers[name])
        dtype = graph.tensors[name].dtype
        sources = [t.name for t in graph.inputs_of(node) if t.data is None and (any_type or t.dtype == dtype)]
        reducer.first(_rewired(reducer.best, node, source) for source in sources)


def _rewired(case: Case, gone: Node, source: str) -> Case | None:
    """The case without the node `gone`, whose readers read the tensor `source` instead."""
    nodes = [
        replace(node, inputs=tuple(source if name == gone.name else name for name in node.inputs))
        for node in case.graph.nodes
        if node is not gone
    ]
    return refitted(Case.fed(case.graph.window(nodes), case.inputs))


def drop_outputs(reducer: Reducer) -> None:
    """Remove the graph's outputs that a node also reads: all at once, then one by one."""
    extra = [name for name in reducer.best.graph.outputs if reducer.best.graph.consumers[name]]
    if not extra:
        return
    for names in [extra, *([name] for name in extra)]:
        graph = reducer.best.graph
        outputs = tuple(name for name in graph.outputs if name not in names)
        reducer.attempt(replace(reducer.best, graph=replace(graph, outputs=outputs)))


_STAND_INS = (("quantize", 1), ("relu", 1), ("add", 2))
"""The operators that can take another's place, each with its number of inputs, plainest first."""

STAND_INS = frozenset(op for op, _ in _STAND_INS)


def swap_nodes(reducer: Reducer) -> None:
    """Replace nodes of a small graph by plain ones.

    A failure may need some neighbour but not a certain one. Its repeats then reduce to the same operators.
    """
    count = len(reducer.best.graph.nodes)
    if 1 < count <= 4:
        for position in range(count):
            reducer.first(_swapped(reducer.best, position))


def _swapped(case: Case, position: int) -> Iterator[Case | None]:
    """Yield the case with the node at `position` replaced by each stand-in that is plainer than it."""
    graph, node = case.graph, case.graph.nodes[position]
    computed_first = sorted(graph.inputs_of(node), key=lambda t: (t.name not in graph.producers, t.data is not None))
    x, y = computed_first[0], graph.tensors[node.name]
    if len(node.outputs) > 1 or x.dtype != y.dtype or node.op == OPAQUE:
        return
    for op, arity in _STAND_INS:
        if op == node.op:
            return
        inputs = node.inputs[:2] if operator_of(node).broadcasts and arity == 2 else (x.name,) * arity
        nodes = list(graph.nodes)
        nodes[position] = Node(op, inputs, node.outputs, OPERATORS[op].defaults)
        yield refitted(Case.fed(graph.window(nodes), case.inputs))


def plainest_cases(dtype: str) -> Iterator[Case]:
    """Yield an add and a relu on one element. A target that fails on both fails on anything."""
    tensors = {name: Tensor(name, dtype, (1, 1, 1), Quantization.per_tensor(0.5, 0)) for name in "xy"}
    for op, arity in (("add", 2), ("relu", 1)):
        node = Node(op, ("x",) * arity, ("y",), OPERATORS[op].defaults)
        yield Case(Graph(tensors, (node,), ("x",), ("y",)), {"x": np.ones((1, 1, 1, 1), dtype)})
