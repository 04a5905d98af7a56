"""Passes that remove nodes. A tensor whose writer goes becomes an input, fed with the values that it had."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from difftest.edit.refit import refitted
from difftest.graph import INTEGER_RANGE, OPAQUE, Case, Graph, Node, Quantization, Tensor
from difftest.ops import OPERATORS, elementwise, evaluate
from difftest.reduce.reducer import Reducer

_FEW = 12
"""Larger graphs are halved before their nodes are tried one by one."""


def _windows(case: Case, selections: Iterator[Sequence[Node]]) -> Iterator[Case]:
    values = None
    for nodes in selections:
        values = values or evaluate(
            case, lambda y: np.zeros((case.samples, *y.shape), y.storage if y.dtype in INTEGER_RANGE else "f4")
        )
        yield Case.fed(case.graph.window(nodes), values)


def isolate_node(reducer: Reducer) -> None:
    nodes = reducer.best.graph.nodes
    if 1 < len(nodes) <= _FEW:
        reducer.first(_windows(reducer.best, ([node] for node in nodes)))


def drop_nodes(reducer: Reducer) -> None:
    """Runs of nodes, long ones first, from the end."""
    length = len(reducer.best.graph.nodes) // 2
    while length:
        end = len(reducer.best.graph.nodes)
        while end > 0:
            nodes, start = reducer.best.graph.nodes, max(0, end - length)
            if rest := nodes[:start] + nodes[end:]:
                reducer.first(_windows(reducer.best, iter([rest])))
            end = start
        length //= 2


def bypass_nodes(reducer: Reducer) -> None:
    """Have the readers of a node read its input instead."""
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
    nodes = [
        replace(node, inputs=tuple(source if name == gone.name else name for name in node.inputs))
        for node in case.graph.nodes
        if node is not gone
    ]
    return refitted(Case.fed(case.graph.window(nodes), case.inputs))


def drop_outputs(reducer: Reducer) -> None:
    """Outputs that a node also reads: all at once, then each."""
    extra = [name for name in reducer.best.graph.outputs if reducer.best.graph.consumers[name]]
    for names in [extra, *([name] for name in extra)] if extra else []:
        graph = reducer.best.graph
        outputs = tuple(name for name in graph.outputs if name not in names)
        reducer.attempt(replace(reducer.best, graph=replace(graph, outputs=outputs)))


_STAND_INS = (("quantize", 1), ("relu", 1), ("add", 2))
"""Operators and their numbers of inputs, plainest first."""


def swap_nodes(reducer: Reducer) -> None:
    """Where a failure needs a neighbour but not that one, use a plain one, so that its repeats look alike."""
    count = len(reducer.best.graph.nodes)
    for position in range(count) if 1 < count <= 4 else ():
        reducer.first(_swapped(reducer.best, position))


def _swapped(case: Case, position: int) -> Iterator[Case | None]:
    graph, node = case.graph, case.graph.nodes[position]
    computed_first = sorted(graph.inputs_of(node), key=lambda t: (t.name not in graph.producers, t.data is not None))
    x, y = computed_first[0], graph.tensors[node.name]
    for op, arity in _STAND_INS:
        if op == node.op or len(node.outputs) > 1 or x.dtype != y.dtype or node.op == OPAQUE:
            return
        inputs = node.inputs[:2] if node.op in elementwise.OPERATORS and arity == 2 else (x.name,) * arity
        nodes = list(graph.nodes)
        nodes[position] = Node(op, inputs, node.outputs, OPERATORS[op].defaults)
        yield refitted(Case.fed(graph.window(nodes), case.inputs))


def plainest_cases(dtype: str) -> Iterator[Case]:
    """An add and a relu, each on one element."""
    tensors = {name: Tensor(name, dtype, (1, 1, 1), Quantization.per_tensor(0.5, 0)) for name in "xy"}
    for op, arity in _STAND_INS[:0:-1]:
        node = Node(op, ("x",) * arity, ("y",), OPERATORS[op].defaults)
        yield Case(Graph(tensors, (node,), ("x",), ("y",)), {"x": np.ones((1, 1, 1, 1), dtype)})
