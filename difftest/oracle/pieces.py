"""Judges a deep model piece by piece: each recorded tensor by the nodes that lead to it from other recorded ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from difftest.graph import OPAQUE, Case, Graph, Node, Values
from difftest.oracle.arithmetic import Arithmetic
from difftest.oracle.judge import Judge
from difftest.oracle.verdict import UsedShortcut, Violation

_CONTEXT = 2
"""On an alarm, this many earlier layers are judged along with a piece, since it may read their results unrounded."""


@dataclass(frozen=True)
class Piece:
    """The verdict on one piece of a model. Its fields are those of `Verdict`."""

    violations: list[Violation]
    tight: bool
    excused: tuple[UsedShortcut, ...] = ()


def pieces(graph: Graph, recorded: Values) -> list[list[Node]]:
    """Split a graph into pieces: for each recorded tensor, the nodes that compute it from other recorded ones.

    `recorded` holds the inputs too.
    """
    ends = [node for node in graph.nodes if node.op != OPAQUE and any(name in recorded for name in node.outputs)]
    return [graph.cone([node], recorded) for node in ends]


def judge_piece(graph: Graph, nodes: list[Node], recorded: Values, arithmetic: Arithmetic) -> Piece:
    """Judge the recorded outputs of a piece's last node, given the recorded values that the piece reads."""
    outputs = {name: recorded[name] for name in nodes[-1].outputs if name in recorded}
    window = graph.window(nodes)
    if not window.inputs:
        return Piece([], tight=False)
    verdict = Judge(Case.fed(replace(window, outputs=tuple(outputs)), recorded), arithmetic).whole(outputs)
    if verdict.violations and arithmetic.optimizers:
        wider = nodes
        for _ in range(_CONTEXT):
            writers = [graph.producers[name] for node in wider for name in node.inputs if name in graph.producers]
            wider = graph.cone([*wider, *writers], recorded)
        context = graph.window(wider)
        known = {name: recorded[name] for name in context.producers if name in recorded}
        judge = Judge(Case.fed(replace(context, outputs=tuple(outputs)), recorded), arithmetic, graph)
        verdict = judge.layers(outputs, known)
        # The reader may also have its own copy of the writer, which breaks a tie the other way.
        if verdict.violations and not judge.whole(outputs).violations:
            return Piece([], tight=False)
    return Piece(verdict.violations, verdict.tight, verdict.excused)


def edge_rounds(graph: Graph, edges: list[str]) -> Iterator[set[str]]:
    """Divide inner tensors into sets to hide together, one set for each run, so that a runtime can fuse across them.

    No node both reads and writes a tensor of one set, and each tensor is in exactly one.
    """
    while edges:
        hidden: set[str] = set()
        for edge in edges:
            after = (name for reader in graph.consumers[edge] for name in reader.outputs)
            if hidden.isdisjoint([*graph.producers[edge].inputs, *after]):
                hidden.add(edge)
        edges = [edge for edge in edges if edge not in hidden]
        yield hidden


def triple_rounds(graph: Graph, edges: list[str]) -> Iterator[set[str]]:
    """Give sets of tensors to hide that expose only every third layer.

    Each sequence of three layers is whole in one of them.
    """
    depth: dict[str, int] = {}
    for node in graph.nodes:
        depth.update(dict.fromkeys(node.outputs, 1 + max((depth.get(name, 0) for name in node.inputs), default=0)))
    for phase in range(min(3, max(depth.values()) - 2)):
        yield {edge for edge in edges if depth[edge] % 3 != phase}
