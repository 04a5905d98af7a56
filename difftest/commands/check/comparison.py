"""Compares targets on those nodes of a user's model that difftest cannot judge."""

import time
from collections.abc import Collection, Iterator
from dataclasses import replace

from difftest.execution.differential import MOST_FUSED, RANDOM_OPERATORS, Difference, compare
from difftest.execution.prepared import PreparedCase
from difftest.execution.references import ReferenceTargets
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.graph import OPAQUE, Case, Graph, Node, Values
from difftest.models import scope
from difftest.reduce import Reducer
from difftest.reduce.nodes import drop_nodes
from difftest.reduce.reducer import TIME_BUDGET


class Comparison:
    """Compares targets on a model's unknown nodes. Each is cut from the file, and gets equal values everywhere."""

    def __init__(self, prepared: PreparedCase, references: ReferenceTargets, waived: Collection[str]) -> None:
        self._prepared = prepared
        self._references = references
        self._graph = prepared.case.graph
        self._unknown = [n for n in self._graph.nodes if n.op == OPAQUE and not scope.is_waived(n, waived)]
        self._comparable = [
            node
            for node in self._graph.nodes
            if not (scope.is_waived(node, waived) or RANDOM_OPERATORS.search(node.label))
        ]
        self._values: Values = {}
        self._pieces: dict[str, PreparedCase | None] = {}

    def of_nodes(self, tester: Tester) -> Iterator[tuple[Node, Difference | None]]:
        """Yield each unknown node that could be compared, with its difference if there is a clear one."""
        if self._unknown:
            self._record(tester)
        differing: set[str] = set()
        for node in self._unknown:
            if node.name not in self._pieces:
                self._pieces[node.name] = self._piece(node)
            if (piece := self._pieces[node.name]) is None or node.name in differing:
                continue
            compared, difference = compare(tester, tester.run(piece), self._references)
            if compared:
                yield node, difference
            if difference:
                differing.update(piece.case.graph.producers)

    def of_whole(self, tester: Tester, whole: RunResult, is_float: bool) -> Difference | None:
        """Look for a difference that needs several nodes together, as a wrong fusion does, and cut it down to those.

        Waived and random nodes are left out. In a quantized model, a difference without an unknown node is dropped,
        since bounds have judged the others.
        """
        if not (is_float or self._unknown):
            return None
        if len(self._comparable) < len(self._graph.nodes):
            self._record(tester)
            if (rest := self._fed(self._graph.window(self._comparable))) is None:
                return None
            whole = tester.run(rest)
        _, found = compare(tester, whole, self._references)
        if found is None:
            return None
        self._record(tester)
        best, deadline = found, time.monotonic() + TIME_BUDGET

        def still_differs(case: Case) -> bool:
            nonlocal best
            if time.monotonic() > deadline or not (piece := self._fed(case.graph)):
                return False
            _, difference = compare(tester, tester.run(piece), self._references)
            best = difference or best
            return difference is not None

        Reducer(whole.case, still_differs).run([drop_nodes])
        return best if is_float or OPAQUE in best.result.case.graph.ops else None

    def _record(self, tester: Tester) -> None:
        """Take the values of all tensors from the plainest target that gives them."""
        for each in (*self._references.of(tester.target.format), tester):
            if not self._values:
                outputs = self._references.outputs(each, self._prepared.exposed_for(each.target))
                self._values = {**self._prepared.case.inputs, **outputs} if outputs else {}

    def _piece(self, node: Node) -> PreparedCase | None:
        """Cut out the node with its conversions, and with more nodes if it passes a type that NumPy lacks."""
        graph, nodes = self._graph, scope.with_conversions(self._graph, node)
        while True:
            nodes = graph.cone(nodes, self._values or graph.inputs)
            window = graph.window(nodes)
            ends = [name for name in window.outputs if not window.inputs or name not in self._values]
            readers = [
                reader for name in ends for reader in graph.consumers[name] if reader.name not in window.producers
            ]
            if not readers or len(nodes) >= MOST_FUSED:
                return self._fed(window) if len(nodes) <= MOST_FUSED else None
            nodes += readers

    def _fed(self, window: Graph) -> PreparedCase | None:
        """Prepare a part of the model, fed with the recorded values. None if those do not cover it."""
        if len(window.nodes) == len(self._graph.nodes):
            return self._prepared
        outputs = tuple(name for name in window.outputs if name in self._values)
        if not (window.inputs and outputs and self._values.keys() >= set(window.inputs)):
            return None
        return self._prepared.like(Case.fed(replace(window, outputs=outputs), self._values))
