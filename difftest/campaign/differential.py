"""Compares targets with each other where difftest has no bounds: on unknown operators, and on a float file."""

import re
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from difftest.analysis import scope
from difftest.analysis.difference import are_within, near, nudged_cases
from difftest.campaign.bench import Bench
from difftest.campaign.plainest import Plainest
from difftest.campaign.plan import ALLOWANCE
from difftest.campaign.subject import Subject
from difftest.campaign.trial import Trial
from difftest.graph import OPAQUE, Case, Graph, Node, Values
from difftest.reduce import Reducer
from difftest.reduce.nodes import drop_nodes
from difftest.results.outcome import Bounds

_RANDOM = re.compile("random|bernoulli|multinomial|dropout|sampling", re.IGNORECASE)
"""Operators on which two right runtimes differ."""

_MOST_FUSED = 8
"""Over more nodes than this, legal rounding can add up to any difference."""


@dataclass(frozen=True)
class Difference:
    """A `trial` whose outputs lie outside the `bounds` around the `expected` ones, which the `other` target gave."""

    trial: Trial
    other: str
    expected: Values
    bounds: dict[str, Bounds]

    @property
    def is_local(self) -> bool:
        """Whether it lies in so few nodes that legal rounding cannot have added up to it."""
        return len(self.trial.case.graph.nodes) <= _MOST_FUSED


def allowed_around(subject: Subject, outputs: Values, bench: Bench) -> dict[str, Bounds]:
    """What does not clearly differ from `outputs`. The `bench` that gave them also gets nudged inputs."""
    cases = nudged_cases(subject.case, subject.parameters)
    return near(subject.case.graph, outputs, (bench.run(subject.like(case)).outcome.outputs for case in cases))


def is_like_exposed(bench: Bench, exposed: Trial, outputs: Values, names: Collection[str]) -> bool:
    """Whether a model's `outputs` are near what the target gave for these `names` with inner tensors exposed."""
    shown = {name: values for name, values in exposed.outcome.outputs.items() if name in names}
    if are_within(near(exposed.case.graph, shown), outputs):
        return True
    return are_within(allowed_around(exposed.subject, shown, bench), outputs)


def compare(bench: Bench, trial: Trial, plainest: Plainest) -> tuple[bool, Difference | None]:
    """Whether any other target ran the trial's case, and the first clear difference.

    Once another runtime agrees, no further one is asked. Agreement within one runtime proves less: it shares kernels.
    A difference from ONNX's evaluator does not count if a second runtime sides with the target.
    """
    subject, actual, compared = trial.subject, trial.outcome.outputs, False
    if trial.outcome.status != "ran" or any(_RANDOM.search(node.label) for node in subject.case.graph.nodes):
        return False, None
    for other in plainest.others(bench.target):
        if not (expected := plainest.outputs(other, subject)):
            continue
        compared = True
        if not are_within(near(subject.case.graph, expected), actual):
            bounds = allowed_around(subject, expected, other)
            if not are_within(bounds, actual):
                votes = (plainest.outputs(arbiter, subject) for arbiter in plainest.arbiters(bench.target, other))
                if any(vote and are_within(near(subject.case.graph, vote), actual) for vote in votes):
                    return True, None
                return True, Difference(trial, other.target.name, expected, bounds)
        if other.target.package != bench.target.package:
            break
    return compared, None


class Comparison:
    """One model's unknown nodes, each cut from the file and fed the same values on every target."""

    def __init__(self, subject: Subject, plainest: Plainest, waived: Collection[str]) -> None:
        self._subject, self._plainest, self._graph = subject, plainest, subject.case.graph
        self._unknown = [n for n in self._graph.nodes if n.op == OPAQUE and not scope.is_waived(n, waived)]
        self._comparable = [
            node for node in self._graph.nodes if not (scope.is_waived(node, waived) or _RANDOM.search(node.label))
        ]
        self._values: Values = {}
        self._pieces: dict[str, Subject | None] = {}

    def of_nodes(self, bench: Bench) -> Iterator[tuple[Node, Difference | None]]:
        """Each node that could be compared, with its difference if there is a clear one."""
        if self._unknown:
            self._record(bench)
        differing: set[str] = set()
        for node in self._unknown:
            if node.name not in self._pieces:
                self._pieces[node.name] = self._piece(node)
            if (piece := self._pieces[node.name]) is None or node.name in differing:
                continue
            compared, difference = compare(bench, bench.run(piece), self._plainest)
            if compared:
                yield node, difference
            if difference:
                differing.update(piece.case.graph.producers)

    def of_whole(self, bench: Bench, whole: Trial, is_float: bool) -> Difference | None:
        """A difference that needs several nodes together, as a wrong fusion does. It is cut down to those.

        Waived and random nodes are left out. In a quantized model, a difference without an unknown node is dropped,
        since bounds have judged the others.
        """
        if not (is_float or self._unknown):
            return None
        if len(self._comparable) < len(self._graph.nodes):
            self._record(bench)
            if (rest := self._fed(self._graph.window(self._comparable))) is None:
                return None
            whole = bench.run(rest)
        _, found = compare(bench, whole, self._plainest)
        if found is None:
            return None
        self._record(bench)
        best, deadline = found, time.monotonic() + ALLOWANCE

        def still_differs(case: Case) -> bool:
            nonlocal best
            if time.monotonic() > deadline or not (piece := self._fed(case.graph)):
                return False
            _, difference = compare(bench, bench.run(piece), self._plainest)
            best = difference or best
            return difference is not None

        Reducer(whole.case, still_differs).run([drop_nodes])
        return best if is_float or OPAQUE in best.trial.case.graph.ops else None

    def _record(self, bench: Bench) -> None:
        """Take the values of all tensors from the plainest target that gives them."""
        for each in (*self._plainest.of(bench.target.format), bench):
            if not self._values:
                outputs = self._plainest.outputs(each, self._subject.exposed_for(each.target))
                self._values = {**self._subject.case.inputs, **outputs} if outputs else {}

    def _piece(self, node: Node) -> Subject | None:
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

    def _fed(self, window: Graph) -> Subject | None:
        if len(window.nodes) == len(self._graph.nodes):
            return self._subject
        outputs = tuple(name for name in window.outputs if name in self._values)
        if not (window.inputs and outputs and self._values.keys() >= set(window.inputs)):
            return None
        return self._subject.like(Case.fed(replace(window, outputs=outputs), self._values))
