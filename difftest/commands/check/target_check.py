"""All that `check` does with one model on each target: the untouched file, bounds, comparisons and default settings."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

from difftest.adapters.target import Target
from difftest.commands.check.comparison import Comparison
from difftest.commands.check.node_check import Inspection, Reference
from difftest.execution.differential import allowed_around
from difftest.execution.prepared import PreparedCase
from difftest.execution.references import ReferenceTargets
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.graph import OPAQUE, Case, Values
from difftest.models import scope
from difftest.models.calibration import with_integer_biases
from difftest.oracle.difference import Distance, are_within, distance, distance_from_exact
from difftest.results.status import Status
from difftest.runs.coverage import Coverage, Untouched
from difftest.triage import disagreement
from difftest.triage.pipeline import Triage

_RESULTS: dict[str, str] = {Status.UNSUPPORTED: "declined"}


@dataclass(frozen=True)
class Forms:
    """The forms of the user's model. For a quantized file that runs on its own shapes, all three are one object.

    `untouched` is the file as it is, and `shaped` has the input shapes that were asked for. `judged` is that, or the
    calibrated copy of a float one. `copy` says how `judged` differs from the file, and `left_out` what it lacks.
    """

    untouched: PreparedCase
    shaped: PreparedCase
    judged: PreparedCase
    copy: str = ""
    left_out: tuple[str, ...] = ()

    @property
    def is_float(self) -> bool:
        return self.judged is not self.shaped

    def on(self, target: Target) -> "Forms":
        """With integer biases for a target that gets a translation, unless it reads ONNX, which has float ones."""
        if target.format == "onnx" or self.untouched.has_file_for(target) or self._integer is None:
            return self
        return replace(self, judged=self._integer, copy="a copy with its float biases rounded to integers")

    @cached_property
    def _integer(self) -> PreparedCase | None:
        case = self.judged.case
        graph = with_integer_biases(case.graph)
        return None if graph is case.graph or not self.untouched.has_file else PreparedCase(Case(graph, case.inputs))


class TargetCheck:
    """It keeps each target's outputs, to say at the end how far apart they are."""

    def __init__(
        self, forms: Forms, references: ReferenceTargets, triage: Triage, origin: str, waived: Collection[str]
    ) -> None:
        self._forms, self._references, self._triage, self._origin, self._waived = (
            forms,
            references,
            triage,
            origin,
            waived,
        )
        self._first_sample = forms.shaped.like(forms.shaped.case.sample(0))
        self._comparisons = {each: Comparison(each, references, waived) for each in (forms.shaped, self._first_sample)}
        self._exact_values: dict[PreparedCase, Reference] = {}
        self._outputs: dict[PreparedCase, dict[str, Values]] = {forms.shaped: {}}

    def run(self, tester: Tester) -> Coverage:
        forms, name = self._forms.on(tester.target), tester.target.name
        takes_the_file = forms.untouched.has_file_for(tester.target)
        prepared_cases = (forms.untouched, forms.shaped, forms.judged) if takes_the_file else (forms.judged,)
        results = {prepared: tester.run(prepared) for prepared in dict.fromkeys(prepared_cases)}
        for prepared in dict.fromkeys((forms.shaped, forms.judged)):
            if prepared in results and (outputs := results[prepared].outcome.outputs):
                label = name if prepared is forms.shaped else f"{name} on the copy"
                self._outputs.setdefault(prepared, {})[label] = outputs
        before = [result for prepared, result in results.items() if prepared is not forms.judged]
        filed = [self._file(tester, result) for result in before if result.kind]

        untouched = _described(results[forms.untouched] if takes_the_file else None, forms.untouched, tester)
        coverage = replace(self._inspected(tester, forms, results[forms.judged]), untouched=untouched, copy=forms.copy)
        if any(filed):
            coverage = replace(coverage, status=Status.FAILED, variant="")
        elif coverage.status != Status.FAILED and (
            others := {result.outcome.status for result in before} - {Status.RAN}
        ):
            # A verdict on a copy cannot stand in for a file that did not run.
            coverage = replace(
                coverage, status=Status.UNSUPPORTED if others == {Status.UNSUPPORTED} else Status.UNDECIDED
            )
        elif coverage.status == Status.UNSUPPORTED and before and not forms.judged.has_form_for(tester.target):
            coverage = replace(coverage, status=Status.UNDECIDED)  # it declined nothing: difftest cannot write the copy
        if forms.left_out:
            coverage = _undecided(coverage, f"only the first subgraph is judged, not {', '.join(forms.left_out)}")
        if coverage.status == Status.PASSED and (unseen := self._unseen_outputs(results[forms.judged])):
            coverage = _undecided(coverage, f"the output {unseen[0]!r} could not be judged")
        if takes_the_file:
            coverage = self._compared(tester, results[forms.shaped], coverage)
        if takes_the_file and results[forms.shaped].outcome.status == Status.RAN:
            coverage = self._with_defaults(tester, results[forms.shaped], coverage)
        return coverage

    def _file(self, tester: Tester, result: RunResult) -> bool:
        return self._triage.handle(tester, result, self._origin) is not None

    def _unseen_outputs(self, whole: RunResult) -> list[str]:
        """Those that no bounds cover: a constant that is not as difftest folded it, or one of a surprising shape."""
        graph, actual, unseen = whole.case.graph, whole.outcome.outputs, []
        for name in graph.outputs if whole.outcome.status == Status.RAN else ():
            constant, node = graph.tensors[name].data, graph.producers.get(name)
            if constant is not None and not (name in actual and (actual[name] == constant).all()):
                unseen.append(name)
            if node and name not in actual and node.op != OPAQUE and scope.is_quantized(graph, node):
                unseen.append(name)
        return unseen

    def _inspected(self, tester: Tester, forms: Forms, whole: RunResult) -> Coverage:
        prepared, origin = forms.judged, f"{forms.copy}, made from {self._origin}" if forms.copy else self._origin
        reference = self._exact_values.setdefault(prepared, Reference(prepared.case))
        if tester.target.definition.rounds_activations:
            prepared = prepared.read_as(scope.with_opaque_weight_only(prepared.case.graph))
        return Inspection(tester, prepared, reference, self._triage, origin, self._waived).run(whole)

    def _compared(self, tester: Tester, shaped: RunResult, coverage: Coverage) -> Coverage:
        """A disagreement blames nobody, so it leaves the target undecided."""
        if shaped.outcome.status == Status.RAN and not shaped.outcome.outputs.keys() >= set(shaped.case.graph.outputs):
            shaped = tester.run(
                self._first_sample
            )  # an output's shape depends on the values, and is known for this one
        comparison = self._comparisons[shaped.prepared]
        results = list(comparison.of_nodes(tester))
        found = [
            disagreement.report(tester, difference, node, self._triage, self._origin)
            for node, difference in results
            if difference
        ]
        is_explained = found or coverage.status == Status.FAILED
        if not is_explained and (difference := comparison.of_whole(tester, shaped, self._forms.is_float)):
            piece = tester.judge(difference.result, layered=False)  # bounds settle it if its operators are known
            if piece.kind and self._file(tester, piece):
                node = piece.case.graph.nodes[-1]
                wrong = [(node.name, node.op, f"{piece.kind} by {piece.excess:.4g}")]
                coverage = replace(coverage, status=Status.FAILED, wrong=wrong, copy="")
            elif not (self._forms.is_float or difference.is_local):
                coverage = _undecided(coverage, f"its outputs differ clearly from those of {difference.other}")
            elif not (piece.verdict and piece.verdict.tight) or piece.kind:
                found.append(disagreement.report(tester, difference, None, self._triage, self._origin))
        coverage = replace(coverage, compared=len(results), disagreements=found)
        return _undecided(coverage, "") if found else coverage

    def _with_defaults(self, tester: Tester, strict: RunResult, coverage: Coverage) -> Coverage:
        """Run the file without the setting that difftest needs for its bounds, and that users do not make."""
        forced, prepared, graph = tester.target.definition.forced_setting(), strict.prepared, strict.case.graph
        if forced is None:
            return coverage
        result = tester.run(prepared.with_default_settings(True))
        lead = f"It is judged with {forced.key}={forced.value}, since by default {forced.otherwise}."
        if result.outcome.status != Status.RAN:
            setting = f"{lead} With its defaults: {result.outcome.status}: {result.outcome.message}"
            coverage = replace(coverage, settings=[setting])
            if result.kind and self._file(tester, result):
                return replace(coverage, status=Status.FAILED, variant="", reason="it fails with its default settings")
            return _undecided(coverage, "it does not run the file with its default settings")
        ours, theirs = strict.outcome.outputs, result.outcome.outputs
        apart = distance(graph, ("", ours), ("", theirs))
        if apart is None or apart.largest == 0:
            return coverage
        coverage = replace(coverage, settings=[f"{lead} The outputs with and without that are {apart}."])
        self._outputs[prepared][f"{tester.target.name} with its defaults"] = theirs
        if any(scope.is_weight_only(graph, node) for node in graph.nodes):
            return _undecided(coverage, "with its default settings it computes weight-only layers in a way not judged")
        if not are_within(allowed_around(prepared, ours, tester), theirs):
            return _undecided(coverage, "with its default settings it gives clearly other outputs")
        return coverage

    def distances(self, captured: Values) -> list[Distance]:
        """Between all that ran the model: the plainest target of its format first, the others, and any `captured`."""
        shaped = self._forms.shaped
        own = {**self._outputs[shaped], **({"outputs": captured} if captured else {})}
        for tester in self._references.for_file(shaped):
            name = tester.target.name
            if own.keys() - {name} and (given := own.get(name) or self._references.outputs(tester, shaped)):
                own = {name: given, **own}
                break
        found = []
        for prepared, outputs in {**self._outputs, shaped: own}.items():
            sides = list(outputs.items())
            if len(sides) == 1:
                found += distance_from_exact(prepared.case, *sides[0])
            found += filter(None, (distance(prepared.case.graph, *pair) for pair in combinations(sides, 2)))
        return found


def _described(result: RunResult | None, prepared: PreparedCase, tester: Tester) -> Untouched:
    if result is None:
        formats = " or ".join(tester.target.reads)
        detail = "it gets the graph" if formats == "graph" else f"it reads {formats}, so it gets a translation"
        return Untouched("not given", detail if prepared.has_file else "there is no model file")
    status = str(result.outcome.status) if prepared.has_form_for(tester.target) else "not run"
    return Untouched(_RESULTS.get(status, status), " ".join(result.outcome.message.split()))


def _undecided(coverage: Coverage, reason: str) -> Coverage:
    """The coverage with one more reason against a pass. A graver status stays."""
    status = Status.UNDECIDED if coverage.status == Status.PASSED else coverage.status
    return replace(coverage, status=status, reason="; ".join(filter(None, (coverage.reason, reason))))
