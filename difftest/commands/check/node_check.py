"""Judges a model of any depth on one target: untouched, then node by node, then across every edge that could fuse."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from difftest.commands.check.extent import extent
from difftest.execution.differential import is_like_exposed
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.graph import OPAQUE, Array, Case, Node, Values
from difftest.models import scope
from difftest.models.samples import random_values
from difftest.ops import evaluate
from difftest.oracle.difference import are_within, near, nudged_cases
from difftest.oracle.pieces import edge_rounds, judge_piece, pieces, triple_rounds
from difftest.oracle.verdict import UsedShortcut, Verdict
from difftest.results.status import Status
from difftest.runs.coverage import Coverage
from difftest.triage.pipeline import Triage

_EXPOSED = "the model with inner tensors as further outputs"
_UNCONFIRMED = "an alarm showed only with inner tensors exposed, or its rerun was cut short"
_UNVOUCHED = (
    "its outputs for the model as it is differ clearly from those with inner tensors exposed, which were judged"
)
_UNLIKE_EXACT = "its outputs for the model as it is differ clearly from exact rounding, although its pieces are legal"
_PIECE = "a piece cut from the model"


class Reference:
    """A case's exactly rounded values, shared by its targets. Opaque nodes give what one of them recorded, or noise."""

    def __init__(self, case: Case) -> None:
        self._case, self.recorded = case, dict[str, Array]()

    @cached_property
    def values(self) -> Values:
        case, rng = self._case, np.random.default_rng(0)
        return evaluate(case, lambda y: self.recorded.get(y.name, random_values(rng, case.graph, y, case.samples)))

    def given(self, recorded: Values) -> Values:
        """With that target's own results for the opaque nodes."""
        opaque = {name for node in self._case.graph.nodes if node.op == OPAQUE for name in node.outputs}
        if not opaque or not opaque <= recorded.keys():
            return self.values
        self.recorded.update((name, recorded[name]) for name in opaque)
        return evaluate(self._case, lambda y: recorded[y.name])


class Inspection:
    """One model on one target. `waived` are the unknown operators that need no verdict."""

    def __init__(
        self,
        tester: Tester,
        prepared: PreparedCase,
        reference: Reference,
        triage: Triage,
        origin: str,
        waived: Collection[str],
    ) -> None:
        self._tester, self._prepared, self._reference = tester, prepared, reference
        self._triage, self._origin, self._waived = triage, origin, waived
        graph = self._graph = prepared.case.graph
        known = {node.name for node in graph.nodes if node.op != OPAQUE}
        self._exposed = prepared.exposed_for(tester.target)
        self._edges = [
            name
            for name in self._exposed.case.graph.outputs
            if name not in graph.outputs
            and graph.producers[name].name in known
            and known & {n.name for n in graph.consumers[name]}
        ]
        self._tight_nodes, self._tight_edges, self._wrong = set[str](), set[str](), dict[str, str]()
        self._declined: dict[str, str] = {}
        self._alarms: list[RunResult] = []
        self._unconfirmed = False
        self._failures: list[str] = []  # the variant that each was seen in, or "" for the model itself
        self._shortcuts: list[UsedShortcut] = []
        self._layers, self._difference = list[tuple[str, str, float]](), 0.0
        self._nodes = len(known)

    def run(self, result: RunResult) -> Coverage:
        """`result` is the run of the model as it is."""
        whole = self._whole = self._tester.judge(replace(result, prepared=self._prepared), layered=False)
        self._shortcuts += whole.verdict.excused if whole.verdict else ()
        layers = whole if self._exposed is self._prepared or not whole.verdict else self._tester.run(self._exposed)
        if layers.outcome.status == Status.RAN:
            self._in_place(whole, layers)
        else:
            self._by_cutting()
        trouble = ""
        for result in dict.fromkeys((whole, layers)):
            trouble = self._file_whole(result) or trouble
        if whole.verdict is None and not whole.kind:
            trouble = self._most_telling_refusal() or whole.outcome.message
        coverage = self._coverage(trouble, whole)
        if coverage.status == Status.PASSED and (doubt := self._doubt_about(whole, layers)):
            return replace(coverage, status=Status.UNDECIDED, reason=doubt)
        return coverage

    def _doubt_about(self, whole: RunResult, layers: RunResult) -> str:
        """Say why the verdict on the variants does not carry over to the model itself, if it does not.

        A deep model's own bounds are loose, so its outputs must be near those that were judged layer by layer.
        """
        case, outputs, has_opaque = self._prepared.case, whole.outcome.outputs, OPAQUE in self._graph.ops
        if whole.verdict is None or layers is whole or (whole.verdict.tight and not has_opaque):
            return ""
        if layers.outcome.status == Status.RAN:
            return "" if is_like_exposed(self._tester, layers, outputs, self._graph.outputs) else _UNVOUCHED
        if has_opaque:  # there are no exact values, and the whole model is compared with other targets instead
            return ""
        exact = {name: self._reference.values[name] for name in outputs if name in self._graph.producers}
        allowed = near(self._graph, exact, map(evaluate, nudged_cases(case, self._prepared.parameters)))
        return "" if are_within(allowed, outputs) else _UNLIKE_EXACT

    def _most_telling_refusal(self) -> str:
        """That of the first weight layer that was declined, or else of the first node."""
        nodes = [self._graph.producers[name] for name in self._declined]
        layers = [node for node in nodes if scope.is_weight_layer(self._graph, node)]
        return self._declined[(layers or nodes)[0].name] if nodes else ""

    def _status(self, whole: RunResult) -> Status:
        if self._failures:
            return Status.FAILED
        complete = len(self._tight_nodes) == self._nodes > 0 and len(self._tight_edges) == len(self._edges)
        if whole.outcome.status == Status.UNSUPPORTED and not (complete and self._declines_only_what_is_waived()):
            return Status.UNSUPPORTED
        if whole.outcome.status == Status.DOWN or self._unconfirmed or scope.unjudged(self._graph, self._waived):
            return Status.UNDECIDED
        return Status.PASSED if complete else Status.UNDECIDED

    def _declines_only_what_is_waived(self) -> bool:
        """Whether the target runs all the rest of the model in one piece."""
        rest = [node for node in self._graph.nodes if not scope.is_waived(node, self._waived)]
        if len(rest) == len(self._graph.nodes):
            return False
        return self._tester.run(self._window(rest, self._reference.values)).outcome.status == Status.RAN

    def _coverage(self, trouble: str, whole: RunResult) -> Coverage:
        graph, status = self._graph, self._status(whole)
        wrong = sorted(self._wrong, key=graph.positions.__getitem__)
        settled = {*self._tight_nodes, *wrong, *self._declined}
        loose = [node.name for node in graph.nodes if node.op != OPAQUE and node.name not in settled]
        if not loose and status == Status.UNDECIDED:
            loose = [name for name in self._edges if name not in self._tight_edges]
        grows_from = next((graph.producers[name].name for name, _, distance in self._layers if distance), None)
        return replace(
            extent(graph, {*self._tight_nodes, *wrong}, self._waived),
            status=status,
            tight_nodes=len(self._tight_nodes),
            edges=len(self._edges),
            tight_edges=len(self._tight_edges),
            wrong=[(name, graph.producers[name].op, self._wrong[name]) for name in wrong],
            loose=loose,
            reason=trouble or (_UNCONFIRMED if self._unconfirmed else ""),
            grows_from=grows_from,
            notes=list(whole.outcome.notes),
            difference=self._difference if grows_from else 0,
            layers=self._layers,
            variant=self._failures[0] if self._failures and all(self._failures) else "",
            shortcuts=list(dict.fromkeys(self._shortcuts)),
        )

    def _variant(self, alarm: RunResult) -> str:
        """Describe the model that failed, unless it is the user's own, or gave the very same outputs as that."""
        own, theirs = self._whole.outcome.outputs, alarm.outcome.outputs
        if alarm.prepared is self._prepared:
            return ""
        if len(alarm.case.graph.nodes) < len(self._graph.nodes):
            return _PIECE
        if own and all(name in theirs and np.array_equal(y, theirs[name]) for name, y in own.items()):
            return ""
        return _EXPOSED

    def _file(self, node: Node | None, alarm: RunResult, layers: RunResult | None = None) -> None:
        self._alarms.append(alarm)
        variant = self._variant(alarm)
        origin = f"a variant that difftest made ({variant}) of {self._origin}" if variant else self._origin
        if self._triage.handle(self._tester, alarm, origin, layers):
            self._failures.append(variant)
            if node:
                self._wrong[node.name] = f"{alarm.kind} by {alarm.excess:.4g}" if alarm.verdict else str(alarm.kind)
        else:
            self._unconfirmed = True

    def _file_whole(self, result: RunResult) -> str:
        """File a run of the whole model, if it fails in a way that no piece did. Otherwise say why it is not filed.

        An error on the model itself is always filed. That of a variant is not if it needs an opaque node, since such a
        node may not allow what we changed.
        """
        is_variant = result is not self._whole
        if not result.kind:
            return ""
        if any(map(result.fails_like, self._alarms)):
            if self._failures and not is_variant:
                self._failures.append("")
            return ""
        graph = result.case.graph
        known = [node for node in graph.nodes if node.op != OPAQUE]
        if is_variant and len(known) < len(graph.nodes) and result.verdict is None:
            rest = self._tester.run_and_judge(self._window(known, self._reference.values)) if known else None
            if rest is None or not rest.fails_like(result):
                return f"a variant that difftest made, {_EXPOSED}, fails: {result.outcome.message}"
            result = rest
        self._file(graph.producers[result.verdict.violations[0].tensor] if result.verdict else None, result)
        return ""

    def _window(self, nodes: Iterable[Node], values: Values) -> PreparedCase:
        return self._prepared.like(Case.fed(self._graph.window(nodes), values))

    def _in_place(self, whole: RunResult, layers: RunResult) -> None:
        """The model stays whole, and only its list of outputs changes."""
        recorded = {**self._prepared.case.inputs, **layers.outcome.outputs}
        for nodes in self._tight(layers, recorded, pieces(self._graph, recorded)):
            self._tight_nodes.update(node.name for node in nodes)
        fed = self._completed(recorded)
        self._cut_nodes(fed)
        edges = [name for name in self._edges if not self._touches_wrong(name)]
        for hidden in edge_rounds(self._graph, edges):
            self._tight_edges |= self._hide(hidden, whole, recorded)
        for hidden in triple_rounds(self._graph, edges):  # these add alarms, but are often too loose to demand
            self._hide({name for name in hidden if not self._touches_wrong(name)}, whole, recorded)
        self._cut_edges(fed)
        exact, graph = self._reference.given(recorded), self._graph
        self._layers = [
            (name, node.label, _distance(recorded[name], exact[name]))
            for name, node in graph.producers.items()
            if name in recorded and graph.tensors[name].quantization
        ]
        outputs = whole.outcome.outputs
        self._difference = max((_distance(y, exact[name]) for name, y in outputs.items() if name in exact), default=0)

    def _hide(self, hidden: set[str], whole: RunResult, recorded: Values) -> set[str]:
        """Run with these edges free to fuse, and give those that were judged tightly.

        A piece that reads and gives just what it did with its edges exposed is as legal as its nodes were.
        """
        exposed = self._exposed.case
        graph = replace(self._graph, outputs=tuple(name for name in exposed.graph.outputs if name not in hidden))
        untouched = set(graph.outputs) == set(self._graph.outputs)
        result = whole if untouched else self._tester.run(self._prepared.like(replace(exposed, graph=graph)))
        if result.outcome.status != Status.RAN:
            self._file_whole(result)
            return set()
        seen = {**self._prepared.case.inputs, **result.outcome.outputs}
        same = {name for name, values in seen.items() if name in recorded and np.array_equal(values, recorded[name])}
        spanning = [nodes for nodes in pieces(self._graph, seen) if any(hidden.intersection(n.inputs) for n in nodes)]
        changed = [nodes for nodes in spanning if not self._unchanged(nodes, same, seen)]
        loose = {nodes[-1].name for nodes in changed} - {nodes[-1].name for nodes in self._tight(result, seen, changed)}
        doubtful = {name for nodes in spanning if nodes[-1].name in loose for node in nodes for name in node.inputs}
        return hidden - doubtful

    def _unchanged(self, nodes: list[Node], same: set[str], seen: Values) -> bool:
        edges = {name for node in nodes for name in node.inputs + node.outputs if name in seen}
        return edges <= same and all(node.name in self._tight_nodes for node in nodes)

    def _tight(self, result: RunResult, values: Values, candidates: list[list[Node]]) -> Iterator[list[Node]]:
        """The pieces that are legal and tight. Wrong ones are filed."""
        for nodes in candidates:
            piece = judge_piece(self._graph, nodes, values, self._tester.arithmetic)
            if piece.violations and not any(node.name in self._wrong for node in nodes):
                alarm = replace(result, verdict=Verdict({}, piece.violations, tight=False), layered=True)
                self._file(nodes[-1], alarm, alarm)
            elif piece.tight and not piece.violations:
                self._shortcuts += piece.excused
                yield nodes

    def _touches_wrong(self, edge: str) -> bool:
        nodes = [self._graph.producers[edge], *self._graph.consumers[edge]]
        return any(node.name in self._wrong or node.name in self._declined or node.op == OPAQUE for node in nodes)

    def _by_cutting(self) -> None:
        """The target does not run the model, but may run its pieces."""
        values = self._completed(self._prepared.case.inputs)
        self._cut_nodes(values)
        self._cut_edges(values)

    def _completed(self, recorded: Values) -> Values:
        """With exact values for the tensors that the target could show, but has not."""
        absent = [name for name in self._exposed.case.graph.outputs if name not in recorded]
        return {**recorded, **{name: self._reference.values[name] for name in absent if name in self._graph.producers}}

    def _cut_nodes(self, values: Values) -> None:
        for nodes in pieces(self._graph, values):
            settled = nodes[-1].name in self._tight_nodes or nodes[-1].name in self._wrong
            if not settled and self._passes_cut(nodes, values):
                self._tight_nodes.update(node.name for node in nodes)

    def _cut_edges(self, values: Values) -> None:
        for edge in self._edges:
            writer, readers = self._graph.producers[edge], self._graph.consumers[edge]
            if edge in self._tight_edges or any(
                n.name in self._wrong or n.name in self._declined for n in (writer, *readers)
            ):
                continue
            if all(self._passes_cut(self._graph.cone([writer, r], values), values) for r in readers if r.op != OPAQUE):
                self._tight_edges.add(edge)

    def _passes_cut(self, nodes: list[Node], values: Values) -> bool:
        """Loose bounds are made up for by equal results with the inner tensors exposed, and tight layers there."""
        if not self._graph.window(nodes).inputs or any(node.op == OPAQUE for node in nodes):
            return False
        result = self._tester.run_and_judge(self._window(nodes, values))
        if result.kind:
            self._file(nodes[-1], result)
        elif result.verdict is None:
            self._declined[nodes[-1].name] = result.outcome.message
        else:
            self._shortcuts += result.verdict.excused
        if result.kind or result.verdict is None or result.verdict.tight or len(nodes) == 1:
            return not result.kind and result.verdict is not None and result.verdict.tight
        layers = self._tester.run_and_judge(result.prepared.exposed_for(self._tester.target), layered=True)
        legal = layers.verdict is not None and layers.verdict.tight and not layers.kind
        return legal and all(
            np.array_equal(y, layers.outcome.outputs[name]) for name, y in result.outcome.outputs.items()
        )


def _distance(actual: Array, exact: Array) -> float:
    with np.errstate(invalid="ignore"):
        return float(np.nan_to_num(np.abs(actual.astype(np.float64) - exact)).max(initial=0))
