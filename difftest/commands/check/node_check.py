"""Gives one target's verdict on a model, from the verdicts on its nodes and on the edges between them."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from difftest.commands.check.counts import node_counts
from difftest.commands.check.exact_values import ExactValues
from difftest.commands.check.node_results import FailureFiler, NodeResults, cut_out
from difftest.commands.check.piece_check import PieceCheck
from difftest.execution.differential import is_like_exposed
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.graph import OPAQUE, Array
from difftest.models import scope
from difftest.ops import evaluate
from difftest.oracle.difference import are_within, near, nudged_cases
from difftest.results.status import Status
from difftest.runs.coverage import Coverage
from difftest.triage.pipeline import Triage

_UNCONFIRMED = "an alarm showed only with inner tensors exposed, or its rerun was cut short"
_UNLIKE_EXPOSED = (
    "its outputs for the model as it is differ clearly from those with inner tensors exposed, which were judged"
)
_UNLIKE_EXACT = "its outputs for the model as it is differ clearly from exact rounding, although its pieces are legal"


class NodeCheck:
    """Judges one model on one target by bounds: as a whole, then node by node, then across every edge that could fuse.

    `result` is the target's run of the model as it is. `waived` are the unknown operators that need no verdict.
    """

    def __init__(
        self,
        tester: Tester,
        result: RunResult,
        exact: ExactValues,
        triage: Triage,
        origin: str,
        waived: Collection[str],
    ) -> None:
        self._tester = tester
        self._whole = tester.judge(result, layered=False)
        self._model = result.prepared
        self._graph = result.case.graph
        self._exact = exact
        self._waived = waived
        self._results = NodeResults()
        self._filer = FailureFiler(tester, self._whole, exact, triage, origin, self._results)
        self._pieces = PieceCheck(tester, self._whole, exact, self._filer, self._results)

    def run(self) -> Coverage:
        whole = exposed = self._whole
        if whole.verdict:
            self._results.shortcuts += whole.verdict.excused
            if self._pieces.exposed is not self._model:
                exposed = self._tester.run(self._pieces.exposed)
        layers: list[tuple[str, str, float]] = []
        difference = 0.0
        if exposed.outcome.status == Status.RAN:
            self._pieces.judge_in_place(exposed)
            layers, difference = self._drift(exposed)
        else:
            self._pieces.judge_by_cutting()
        reason = ""
        for result in dict.fromkeys((whole, exposed)):
            reason = self._filer.file_whole(result) or reason
        if whole.verdict is None and not whole.kind:
            reason = self._most_telling_refusal() or whole.outcome.message
        coverage = self._coverage(reason, layers, difference)
        if coverage.status == Status.PASSED and (doubt := self._doubt_about_whole(exposed)):
            return replace(coverage, status=Status.UNDECIDED, reason=doubt)
        return coverage

    def _drift(self, exposed: RunResult) -> tuple[list[tuple[str, str, float]], float]:
        """Measure how far the target is from exact rounding.

        Return (tensor, operator, distance) for each quantized tensor, and the largest distance at the outputs.
        """
        recorded = {**self._model.case.inputs, **exposed.outcome.outputs}
        exact = self._exact.following(recorded)
        layers = [
            (name, node.label, _largest_gap(recorded[name], exact[name]))
            for name, node in self._graph.producers.items()
            if name in recorded and self._graph.tensors[name].quantization
        ]
        gaps = [_largest_gap(y, exact[name]) for name, y in self._whole.outcome.outputs.items() if name in exact]
        return layers, max(gaps, default=0)

    def _doubt_about_whole(self, exposed: RunResult) -> str:
        """Say why the pass of the pieces does not carry over to the model itself, or return "" if it does.

        The bounds of a model with many layers are loose, so its outputs must be near those that were judged layer by
        layer. If the target did not run the exposed model, they must be near the exactly rounded ones.
        """
        whole, outputs = self._whole, self._whole.outcome.outputs
        has_opaque = OPAQUE in self._graph.ops
        if whole.verdict is None or exposed is whole or (whole.verdict.tight and not has_opaque):
            return ""
        if exposed.outcome.status == Status.RAN:
            return "" if is_like_exposed(self._tester, exposed, outputs, self._graph.outputs) else _UNLIKE_EXPOSED
        if has_opaque:  # there are no exact values, and the whole model is compared with other targets instead
            return ""
        exact = {name: self._exact.values[name] for name in outputs if name in self._graph.producers}
        allowed = near(self._graph, exact, map(evaluate, nudged_cases(self._model.case, self._model.parameters)))
        return "" if are_within(allowed, outputs) else _UNLIKE_EXACT

    def _most_telling_refusal(self) -> str:
        """Return the target's message for the first weight layer that it declined, or else for the first node."""
        nodes = [self._graph.producers[name] for name in self._results.declined]
        layers = [node for node in nodes if scope.is_weight_layer(self._graph, node)]
        return self._results.declined[(layers or nodes)[0].name] if nodes else ""

    def _status(self) -> Status:
        """The target passes only if every known node and every edge is tight, and no quantized node is unjudged."""
        results, outcome = self._results, self._whole.outcome.status
        if results.failed_in:
            return Status.FAILED
        known = {node.name for node in self._graph.nodes if node.op != OPAQUE}
        has_all_nodes = bool(known) and len(results.tight_nodes) == len(known)
        is_complete = has_all_nodes and len(results.tight_edges) == len(self._pieces.edges)
        if outcome == Status.UNSUPPORTED and not (is_complete and self._declines_only_what_is_waived()):
            return Status.UNSUPPORTED
        if outcome == Status.DOWN or results.has_unconfirmed_failure or scope.unjudged(self._graph, self._waived):
            return Status.UNDECIDED
        return Status.PASSED if is_complete else Status.UNDECIDED

    def _declines_only_what_is_waived(self) -> bool:
        """Whether the model has waived nodes, and the target runs all the rest of it in one piece."""
        rest = [node for node in self._graph.nodes if not scope.is_waived(node, self._waived)]
        if len(rest) == len(self._graph.nodes):
            return False
        return self._tester.run(cut_out(self._model, rest, self._exact.values)).outcome.status == Status.RAN

    def _coverage(self, reason: str, layers: list[tuple[str, str, float]], difference: float) -> Coverage:
        graph, results, edges = self._graph, self._results, self._pieces.edges
        status = self._status()
        wrong = sorted(results.wrong, key=graph.positions.__getitem__)
        settled = {*results.tight_nodes, *wrong, *results.declined}
        loose = [node.name for node in graph.nodes if node.op != OPAQUE and node.name not in settled]
        if not loose and status == Status.UNDECIDED:
            loose = [name for name in edges if name not in results.tight_edges]
        if not reason and results.has_unconfirmed_failure:
            reason = _UNCONFIRMED
        grows_from = next((graph.producers[name].name for name, _, distance in layers if distance), None)
        only_variants_failed = results.failed_in and all(results.failed_in)
        return replace(
            node_counts(graph, {*results.tight_nodes, *wrong}, self._waived),
            status=status,
            tight_nodes=len(results.tight_nodes),
            edges=len(edges),
            tight_edges=len(results.tight_edges),
            wrong=[(name, graph.producers[name].op, results.wrong[name]) for name in wrong],
            loose=loose,
            reason=reason,
            grows_from=grows_from,
            notes=list(self._whole.outcome.notes),
            difference=difference if grows_from else 0,
            layers=layers,
            variant=results.failed_in[0] if only_variants_failed else "",
            shortcuts=list(dict.fromkeys(results.shortcuts)),
        )


def _largest_gap(actual: Array, exact: Array) -> float:
    """Return the largest absolute difference, leaving out NaN. It is always finite, since JSON must hold it."""
    with np.errstate(invalid="ignore"):
        return float(np.nan_to_num(np.abs(actual.astype(np.float64) - exact)).max(initial=0))
