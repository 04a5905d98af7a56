"""Passes that remove nodes. A tensor whose writer goes becomes an input, fed with the values that it had."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from difftest.graph import Case, Node
from difftest.ops import evaluate
from difftest.reduce.reducer import Reducer
from difftest.reduce.refit import refitted

_FEW = 12
"""Larger graphs are halved before their nodes are tried one by one."""


def _windows(case: Case, selections: Iterator[Sequence[Node]]) -> Iterator[Case]:
    values = None
    for nodes in selections:
        values = values or evaluate(case)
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
        sources = [t.name for t in graph.inputs_of(node) if t.data is None and t.dtype == graph.tensors[name].dtype]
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
