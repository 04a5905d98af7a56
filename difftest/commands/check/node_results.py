"""What has been established so far about a model's nodes and edges on one target, and the filing of its failures."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from difftest.commands.check.exact_values import ExactValues
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.graph import OPAQUE, Case, Node, Values
from difftest.oracle.verdict import UsedShortcut
from difftest.triage.pipeline import Triage

_EXPOSED = "the model with inner tensors as further outputs"
_PIECE = "a piece cut from the model"


@dataclass
class NodeResults:
    """The results so far, by the name of a node or of an edge's tensor."""

    tight_nodes: set[str] = field(default_factory=set)
    """The nodes that are legal by tight bounds."""

    tight_edges: set[str] = field(default_factory=set)
    """The edges that are legal by tight bounds, also when the target is free to fuse them."""

    wrong: dict[str, str] = field(default_factory=dict)
    """The symptom of each node that fails."""

    declined: dict[str, str] = field(default_factory=dict)
    """The target's message for each node that it would not run."""

    shortcuts: list[UsedShortcut] = field(default_factory=list)

    failed_in: list[str] = field(default_factory=list)
    """For each confirmed failure, the variant of the model that showed it, or "" for the model itself."""

    has_unconfirmed_failure: bool = False

    def is_wrong_or_declined(self, node: Node) -> bool:
        return node.name in self.wrong or node.name in self.declined


class FailureFiler:
    """Hands the failures of a model and of its variants to triage, and notes them in `results`.

    `whole` is the judged run of the model as it is. A variant is a piece of it, or has inner tensors as outputs.
    """

    def __init__(
        self, tester: Tester, whole: RunResult, exact: ExactValues, triage: Triage, origin: str, results: NodeResults
    ) -> None:
        self._tester = tester
        self._whole = whole
        self._exact = exact
        self._triage = triage
        self._origin = origin
        self._results = results
        self._seen: list[RunResult] = []

    def file(self, node: Node | None, failure: RunResult, layers: RunResult | None = None) -> None:
        """File a failure, and mark `node` as wrong if triage confirms it."""
        self._seen.append(failure)
        variant = self._variant_of(failure)
        origin = f"a variant that difftest made ({variant}) of {self._origin}" if variant else self._origin
        if not self._triage.handle(self._tester, failure, origin, layers):
            self._results.has_unconfirmed_failure = True
            return
        self._results.failed_in.append(variant)
        if node:
            symptom = f"{failure.kind} by {failure.excess:.4g}" if failure.verdict else str(failure.kind)
            self._results.wrong[node.name] = symptom

    def file_whole(self, result: RunResult) -> str:
        """File a run of the whole model, if it fails in a way that no earlier run did.

        An error on the model itself is always filed. A variant's error is not filed if it needs an opaque node, since
        such a node may not allow what difftest changed. Then that is returned in words, and otherwise "".
        """
        if not result.kind:
            return ""
        is_variant = result is not self._whole
        if any(map(result.fails_like, self._seen)):
            if self._results.failed_in and not is_variant:
                self._results.failed_in.append("")
            return ""
        graph = result.case.graph
        known = [node for node in graph.nodes if node.op != OPAQUE]
        if is_variant and len(known) < len(graph.nodes) and result.verdict is None:
            rest = None
            if known:
                rest = self._tester.run_and_judge(cut_out(self._whole.prepared, known, self._exact.values))
            if rest is None or not rest.fails_like(result):
                return f"a variant that difftest made, {_EXPOSED}, fails: {result.outcome.message}"
            result = rest
        node = graph.producers[result.verdict.violations[0].tensor] if result.verdict else None
        self.file(node, result)
        return ""

    def _variant_of(self, failure: RunResult) -> str:
        """Describe the model that failed. Return "" if it is the user's own, or gave the very same outputs as that."""
        if failure.prepared is self._whole.prepared:
            return ""
        if len(failure.case.graph.nodes) < len(self._whole.case.graph.nodes):
            return _PIECE
        own, theirs = self._whole.outcome.outputs, failure.outcome.outputs
        if own and all(name in theirs and np.array_equal(y, theirs[name]) for name, y in own.items()):
            return ""
        return _EXPOSED


def cut_out(model: PreparedCase, nodes: Iterable[Node], values: Values) -> PreparedCase:
    """Return these nodes as a model of their own, with its inputs taken from `values`."""
    return model.like(Case.fed(model.case.graph.window(nodes), values))
