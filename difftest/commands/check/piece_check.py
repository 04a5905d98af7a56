"""Judges a model in pieces of a few nodes, where the bounds are tight however many layers the model has.

An edge is a tensor between two nodes. With every edge exposed as an output, each node is judged on the target's own
values for its inputs. That keeps the target from fusing nodes, so the edges are then hidden again, some at a time. What
cannot be judged in place is cut out, and run as a model of its own.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from difftest.commands.check.exact_values import ExactValues
from difftest.commands.check.node_results import FailureFiler, NodeResults, cut_out
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.graph import OPAQUE, Graph, Node, Values
from difftest.oracle.pieces import edge_rounds, judge_piece, pieces, triple_rounds
from difftest.oracle.verdict import Verdict
from difftest.results.status import Status


class PieceCheck:
    """Judges the nodes and edges of one model on one target, and notes what it finds in `results`.

    `whole` is the judged run of the model as it is.
    """

    def __init__(
        self, tester: Tester, whole: RunResult, exact: ExactValues, filer: FailureFiler, results: NodeResults
    ) -> None:
        self._tester = tester
        self._whole = whole
        self._model = whole.prepared
        self._graph = whole.case.graph
        self._exact = exact
        self._filer = filer
        self._results = results
        self.exposed = self._model.exposed_for(tester.target)
        """The model with as many inner tensors for outputs as the target allows."""
        self.edges = _edges(self._graph, self.exposed.case.graph)

    def judge_in_place(self, exposed: RunResult) -> None:
        """Judge the nodes in the run of the `exposed` model, and the edges in runs that hide some of them again."""
        results = self._results
        recorded = {**self._model.case.inputs, **exposed.outcome.outputs}
        for nodes in self._tight_pieces(exposed, recorded, pieces(self._graph, recorded)):
            results.tight_nodes.update(node.name for node in nodes)
        values = self._completed(recorded)
        self._cut_out_nodes(values)
        edges = [name for name in self.edges if self._may_hide(name)]
        for hidden in edge_rounds(self._graph, edges):
            results.tight_edges |= self._judge_hidden(hidden, recorded)
        # Runs of three nodes can show further failures, but their bounds are often too loose to require for a pass.
        for hidden in triple_rounds(self._graph, edges):
            self._judge_hidden({name for name in hidden if self._may_hide(name)}, recorded)
        self._cut_out_edges(values)

    def judge_by_cutting(self) -> None:
        """Judge every node and edge as a model of its own, for a target that does not run the whole model."""
        values = self._completed(self._model.case.inputs)
        self._cut_out_nodes(values)
        self._cut_out_edges(values)

    def _completed(self, recorded: Values) -> Values:
        """Add exact values for the tensors that the target could show, but has not."""
        absent = [name for name in self.exposed.case.graph.outputs if name not in recorded]
        return {**recorded, **{name: self._exact.values[name] for name in absent if name in self._graph.producers}}

    def _nodes_at(self, edge: str) -> list[Node]:
        return [self._graph.producers[edge], *self._graph.consumers[edge]]

    def _may_hide(self, edge: str) -> bool:
        """Whether none of the edge's nodes is wrong, declined or opaque."""
        return not any(self._results.is_wrong_or_declined(node) or node.op == OPAQUE for node in self._nodes_at(edge))

    def _judge_hidden(self, hidden: set[str], recorded: Values) -> set[str]:
        """Run the model with the `hidden` edges free to fuse, and return those that were judged tightly.

        `recorded` holds the values from the run with all edges exposed.
        """
        exposed = self.exposed.case
        outputs = tuple(name for name in exposed.graph.outputs if name not in hidden)
        if set(outputs) == set(self._graph.outputs):
            result = self._whole
        else:
            result = self._tester.run(self._model.like(replace(exposed, graph=replace(self._graph, outputs=outputs))))
        if result.outcome.status != Status.RAN:
            self._filer.file_whole(result)
            return set()
        seen = {**self._model.case.inputs, **result.outcome.outputs}
        same = {name for name, values in seen.items() if name in recorded and np.array_equal(values, recorded[name])}
        fused = [nodes for nodes in pieces(self._graph, seen) if any(hidden.intersection(n.inputs) for n in nodes)]
        changed = [nodes for nodes in fused if not self._is_legal_as_before(nodes, same, seen)]
        tight = {nodes[-1].name for nodes in self._tight_pieces(result, seen, changed)}
        loose = [nodes for nodes in changed if nodes[-1].name not in tight]
        return hidden - {name for nodes in loose for node in nodes for name in node.inputs}

    def _is_legal_as_before(self, nodes: list[Node], same: set[str], seen: Values) -> bool:
        """Whether a piece reads and gives just what it did with its edges exposed, when its nodes were tight."""
        visible = {name for node in nodes for name in node.inputs + node.outputs if name in seen}
        return visible <= same and all(node.name in self._results.tight_nodes for node in nodes)

    def _tight_pieces(self, result: RunResult, values: Values, candidates: list[list[Node]]) -> Iterator[list[Node]]:
        """Judge pieces on the values of one run. Yield those that are legal and tight, and file the wrong ones."""
        for nodes in candidates:
            piece = judge_piece(self._graph, nodes, values, self._tester.arithmetic)
            if piece.violations and not any(node.name in self._results.wrong for node in nodes):
                failure = replace(result, verdict=Verdict({}, piece.violations, tight=False), layered=True)
                self._filer.file(nodes[-1], failure, layers=failure)
            elif piece.tight and not piece.violations:
                self._results.shortcuts += piece.excused
                yield nodes

    def _cut_out_nodes(self, values: Values) -> None:
        """Run each node that has no verdict yet as a model of its own."""
        results = self._results
        for nodes in pieces(self._graph, values):
            has_verdict = nodes[-1].name in results.tight_nodes or nodes[-1].name in results.wrong
            if not has_verdict and self._passes_alone(nodes, values):
                results.tight_nodes.update(node.name for node in nodes)

    def _cut_out_edges(self, values: Values) -> None:
        """For each edge that has no verdict yet, run its writer with each of its readers as a model of their own."""
        results = self._results
        for edge in self.edges:
            if edge in results.tight_edges or any(map(results.is_wrong_or_declined, self._nodes_at(edge))):
                continue
            writer = self._graph.producers[edge]
            readers = [node for node in self._graph.consumers[edge] if node.op != OPAQUE]
            if all(self._passes_alone(self._graph.cone([writer, reader], values), values) for reader in readers):
                results.tight_edges.add(edge)

    def _passes_alone(self, nodes: list[Node], values: Values) -> bool:
        """Run the nodes as a model of their own, and return whether they are legal by tight bounds.

        If the bounds over several nodes are loose, it is enough that they give the same outputs with their inner
        tensors exposed, and that each node is tight there.
        """
        if not self._graph.window(nodes).inputs or any(node.op == OPAQUE for node in nodes):
            return False
        result = self._tester.run_and_judge(cut_out(self._model, nodes, values))
        if result.kind:
            self._filer.file(nodes[-1], result)
            return False
        if result.verdict is None:
            self._results.declined[nodes[-1].name] = result.outcome.message
            return False
        self._results.shortcuts += result.verdict.excused
        if result.verdict.tight or len(nodes) == 1:
            return result.verdict.tight
        exposed = self._tester.run_and_judge(result.prepared.exposed_for(self._tester.target), layered=True)
        if exposed.kind or exposed.verdict is None or not exposed.verdict.tight:
            return False
        return all(np.array_equal(y, exposed.outcome.outputs[name]) for name, y in result.outcome.outputs.items())


def _edges(graph: Graph, exposed: Graph) -> list[str]:
    """Return the inner tensors that can be exposed, and that a known node writes and a known node reads."""
    return [
        name
        for name in exposed.outputs
        if name not in graph.outputs
        and graph.producers[name].op != OPAQUE
        and any(reader.op != OPAQUE for reader in graph.consumers[name])
    ]
