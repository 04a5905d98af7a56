"""Compares targets with each other where difftest has no bounds: on unknown operators, and on a float file."""

import re
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from difftest.execution.prepared import PreparedCase
from difftest.execution.references import ReferenceTargets
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.graph import OPAQUE, Case, Graph, Node, Values
from difftest.models import scope
from difftest.oracle.difference import are_within, near, nudged_cases
from difftest.oracle.verdict import Bounds
from difftest.reduce import Reducer
from difftest.reduce.nodes import drop_nodes
from difftest.reduce.reducer import TIME_BUDGET
from difftest.results.status import Status

_RANDOM = re.compile("random|bernoulli|multinomial|dropout|sampling", re.IGNORECASE)
"""Operators on which two right runtimes differ."""

_MOST_FUSED = 8
"""Over more nodes than this, legal rounding can add up to any difference."""


@dataclass(frozen=True)
class Difference:
    """A `result` whose outputs lie outside the `bounds` around the `expected` ones, which the `other` target gave."""

    result: RunResult
    other: str
    expected: Values
    bounds: dict[str, Bounds]

    @property
    def is_local(self) -> bool:
        """Whether it lies in so few nodes that legal rounding cannot have added up to it."""
        return len(self.result.case.graph.nodes) <= _MOST_FUSED


def allowed_around(prepared: PreparedCase, outputs: Values, tester: Tester) -> dict[str, Bounds]:
    """What does not clearly differ from `outputs`. The `tester` that gave them also gets nudged inputs."""
    cases = nudged_cases(prepared.case, prepared.parameters)
    return near(prepared.case.graph, outputs, (tester.run(prepared.like(case)).outcome.outputs for case in cases))


def is_like_exposed(tester: Tester, exposed: RunResult, outputs: Values, names: Collection[str]) -> bool:
    """Whether a model's `outputs` are near what the target gave for these `names` with inner tensors exposed."""
    shown = {name: values for name, values in exposed.outcome.outputs.items() if name in names}
    if are_within(near(exposed.case.graph, shown), outputs):
        return True
    return are_within(allowed_around(exposed.prepared, shown, tester), outputs)


def compare(tester: Tester, result: RunResult, references: ReferenceTargets) -> tuple[bool, Difference | None]:
    """Whether any other target ran the trial's case, and the first clear difference.

    Once another runtime agrees, no further one is asked. Agreement within one runtime proves less: it shares kernels.
    A difference from ONNX's evaluator does not count if a second runtime sides with the target.
    """
    prepared, actual, compared = result.prepared, result.outcome.outputs, False
    if result.outcome.status != Status.RAN or any(_RANDOM.search(node.label) for node in prepared.case.graph.nodes):
        return False, None
    for other in references.others(tester.target):
        if not (expected := references.outputs(other, prepared)):
            continue
        compared = True
        if not are_within(near(prepared.case.graph, expected), actual):
            bounds = allowed_around(prepared, expected, other)
            if not are_within(bounds, actual):
                votes = (references.outputs(arbiter, prepared) for arbiter in references.arbiters(tester.target, other))
                if any(vote and are_within(near(prepared.case.graph, vote), actual) for vote in votes):
                    return True, None
                return True, Difference(result, other.target.name, expected, bounds)
        if other.target.package != tester.target.package:
            break
    return compared, None


class Comparison:
    """One model's unknown nodes, each cut from the file and fed the same values on every target."""

    def __init__(self, prepared: PreparedCase, references: ReferenceTargets, waived: Collection[str]) -> None:
        self._prepared, self._references, self._graph = prepared, references, prepared.case.graph
        self._unknown = [n for n in self._graph.nodes if n.op == OPAQUE and not scope.is_waived(n, waived)]
        self._comparable = [
            node for node in self._graph.nodes if not (scope.is_waived(node, waived) or _RANDOM.search(node.label))
        ]
        self._values: Values = {}
        self._pieces: dict[str, PreparedCase | None] = {}

    def of_nodes(self, tester: Tester) -> Iterator[tuple[Node, Difference | None]]:
        """Each node that could be compared, with its difference if there is a clear one."""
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
        """A difference that needs several nodes together, as a wrong fusion does. It is cut down to those.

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
        """The node with its conversions, and with more if it reads or writes what cannot be passed, such as float8."""
        graph, nodes = self._graph, scope.with_conversions(self._graph, node)
        while True:
            nodes = graph.cone(nodes, self._values or graph.inputs)
            window = graph.window(nodes)
            ends = [name for name in window.outputs if not window.inputs or name not in self._values]
            readers = [
                reader for name in ends for reader in graph.consumers[name] if reader.name not in window.producers
            ]
            if not readers or len(nodes) >= _MOST_FUSED:
                return self._fed(window) if len(nodes) <= _MOST_FUSED else None
            nodes += readers

    def _fed(self, window: Graph) -> PreparedCase | None:
        if len(window.nodes) == len(self._graph.nodes):
            return self._prepared
        outputs = tuple(name for name in window.outputs if name in self._values)
        if not (window.inputs and outputs and self._values.keys() >= set(window.inputs)):
            return None
        return self._prepared.like(Case.fed(replace(window, outputs=outputs), self._values))
