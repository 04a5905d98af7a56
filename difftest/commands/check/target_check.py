"""All that `check` does with one model on each target: the untouched file, bounds, comparisons and default settings."""

from collections.abc import Collection
from dataclasses import replace
from itertools import combinations

from difftest.commands.check.comparison import Comparison
from difftest.commands.check.exact_values import ExactValues
from difftest.commands.check.node_check import NodeCheck
from difftest.commands.check.versions import ModelVersions
from difftest.execution.differential import allowed_around
from difftest.execution.prepared import PreparedCase
from difftest.execution.references import ReferenceTargets
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.graph import OPAQUE, Values
from difftest.models import scope
from difftest.oracle.difference import Distance, are_within, distance, distance_from_exact
from difftest.results.status import Status
from difftest.runs.coverage import Coverage, Untouched
from difftest.triage import disagreement
from difftest.triage.pipeline import Triage


class TargetCheck:
    """Checks one model on each target in turn. It keeps their outputs, to say at the end how far apart they are."""

    def __init__(
        self,
        versions: ModelVersions,
        references: ReferenceTargets,
        triage: Triage,
        origin: str,
        waived: Collection[str],
    ) -> None:
        self._versions = versions
        self._references = references
        self._triage = triage
        self._origin = origin
        self._waived = waived
        shaped = versions.shaped
        self._first_sample = shaped.like(shaped.case.sample(0))
        self._comparisons = {each: Comparison(each, references, waived) for each in (shaped, self._first_sample)}
        self._exact_values: dict[PreparedCase, ExactValues] = {}
        self._outputs: dict[PreparedCase, dict[str, Values]] = {shaped: {}}  # by version, then by target

    def run(self, tester: Tester) -> Coverage:
        """Return the target's verdict, and file what is wrong."""
        versions = self._versions.for_target(tester.target)
        takes_the_file = versions.untouched.has_file_for(tester.target)
        wanted = (versions.untouched, versions.shaped, versions.judged) if takes_the_file else (versions.judged,)
        results = {prepared: tester.run(prepared) for prepared in dict.fromkeys(wanted)}
        self._keep_outputs(tester.target.name, versions, results)

        coverage = self._judge_versions(tester, versions, results)
        untouched = _untouched(tester, versions.untouched, results[versions.untouched] if takes_the_file else None)
        coverage = replace(coverage, untouched=untouched, copy=versions.copy)
        if versions.left_out:
            coverage = _undecided(coverage, f"only the first subgraph is judged, not {', '.join(versions.left_out)}")
        if coverage.status == Status.PASSED and (unjudged := _unjudged_outputs(results[versions.judged])):
            coverage = _undecided(coverage, f"the output {unjudged[0]!r} could not be judged")
        if takes_the_file:
            shaped = results[versions.shaped]
            coverage = self._compare_with_others(tester, shaped, coverage)
            if shaped.outcome.status == Status.RAN:
                coverage = self._check_default_settings(tester, shaped, coverage)
        return coverage

    def _keep_outputs(self, name: str, versions: ModelVersions, results: dict[PreparedCase, RunResult]) -> None:
        for prepared in dict.fromkeys((versions.shaped, versions.judged)):
            if prepared in results and (outputs := results[prepared].outcome.outputs):
                label = name if prepared is versions.shaped else f"{name} on the copy"
                self._outputs.setdefault(prepared, {})[label] = outputs

    def _file(self, tester: Tester, failure: RunResult) -> bool:
        """File a failure, and return whether triage confirmed it."""
        return self._triage.handle(tester, failure, self._origin) is not None

    def _judge_versions(
        self, tester: Tester, versions: ModelVersions, results: dict[PreparedCase, RunResult]
    ) -> Coverage:
        """Judge one version by bounds. If that is a copy, the versions that it was made from must have run too."""
        originals = [result for prepared, result in results.items() if prepared is not versions.judged]
        confirmed = [self._file(tester, result) for result in originals if result.kind]
        coverage = self._judge_by_bounds(tester, versions, results[versions.judged])
        if any(confirmed):
            return replace(coverage, status=Status.FAILED, variant="")
        not_run = {result.outcome.status for result in originals} - {Status.RAN}
        if not_run and coverage.status != Status.FAILED:
            # A verdict on a copy cannot stand in for a file that did not run.
            return replace(coverage, status=Status.UNSUPPORTED if not_run == {Status.UNSUPPORTED} else Status.UNDECIDED)
        if coverage.status == Status.UNSUPPORTED and originals and not versions.judged.has_form_for(tester.target):
            return replace(coverage, status=Status.UNDECIDED)  # it declined nothing: difftest cannot write the copy
        return coverage

    def _judge_by_bounds(self, tester: Tester, versions: ModelVersions, result: RunResult) -> Coverage:
        prepared = versions.judged
        origin = f"{versions.copy}, made from {self._origin}" if versions.copy else self._origin
        exact = self._exact_values.setdefault(prepared, ExactValues(prepared.case))
        if tester.target.definition.rounds_activations:
            prepared = prepared.read_as(scope.with_opaque_weight_only(prepared.case.graph))
        return NodeCheck(tester, replace(result, prepared=prepared), exact, self._triage, origin, self._waived).run()

    def _compare_with_others(self, tester: Tester, shaped: RunResult, coverage: Coverage) -> Coverage:
        """Compare what has no bounds with other targets: each such node alone, and then the whole model.

        A disagreement blames nobody, so it leaves the target undecided.
        """
        if shaped.outcome.status == Status.RAN and not shaped.outcome.outputs.keys() >= set(shaped.case.graph.outputs):
            # An output's shape depends on the values, and is known only for the first sample.
            shaped = tester.run(self._first_sample)
        comparison = self._comparisons[shaped.prepared]
        compared = list(comparison.of_nodes(tester))
        found = [
            disagreement.report(tester, difference, node, self._triage, self._origin)
            for node, difference in compared
            if difference
        ]
        is_explained = found or coverage.status == Status.FAILED
        if not is_explained and (difference := comparison.of_whole(tester, shaped, self._versions.is_float)):
            piece = tester.judge(difference.result, layered=False)  # bounds settle it if its operators are known
            if piece.kind and self._file(tester, piece):
                node = piece.case.graph.nodes[-1]
                wrong = [(node.name, node.op, f"{piece.kind} by {piece.excess:.4g}")]
                coverage = replace(coverage, status=Status.FAILED, wrong=wrong, copy="")
            elif not (self._versions.is_float or difference.is_local):
                coverage = _undecided(coverage, f"its outputs differ clearly from those of {difference.other}")
            elif not (piece.verdict and piece.verdict.tight) or piece.kind:
                found.append(disagreement.report(tester, difference, None, self._triage, self._origin))
        coverage = replace(coverage, compared=len(compared), disagreements=found)
        return _undecided(coverage, "") if found else coverage

    def _check_default_settings(self, tester: Tester, strict: RunResult, coverage: Coverage) -> Coverage:
        """Run the file as users do, without the setting that difftest needs for its bounds.

        `strict` is the run with that setting. The target does not pass if the two clearly differ.
        """
        forced = tester.target.definition.forced_setting()
        if forced is None:
            return coverage
        prepared, graph = strict.prepared, strict.case.graph
        result = tester.run(prepared.with_default_settings(True))
        lead = f"It is judged with {forced.key}={forced.value}, since by default {forced.otherwise}."
        if result.outcome.status != Status.RAN:
            setting = f"{lead} With its defaults: {result.outcome.status}: {result.outcome.message}"
            coverage = replace(coverage, settings=[setting])
            if result.kind and self._file(tester, result):
                return replace(coverage, status=Status.FAILED, variant="", reason="it fails with its default settings")
            return _undecided(coverage, "it does not run the file with its default settings")
        with_setting, with_defaults = strict.outcome.outputs, result.outcome.outputs
        apart = distance(graph, ("", with_setting), ("", with_defaults))
        if apart is None or apart.largest == 0:
            return coverage
        coverage = replace(coverage, settings=[f"{lead} The outputs with and without that are {apart}."])
        self._outputs[prepared][f"{tester.target.name} with its defaults"] = with_defaults
        if any(scope.is_weight_only(graph, node) for node in graph.nodes):
            return _undecided(coverage, "with its default settings it computes weight-only layers in a way not judged")
        if not are_within(allowed_around(prepared, with_setting, tester), with_defaults):
            return _undecided(coverage, "with its default settings it gives clearly other outputs")
        return coverage

    def distances(self, captured: Values) -> list[Distance]:
        """Return the distance between each pair of outputs for the same version of the model.

        The plainest target of the file's format comes first, and any `captured` outputs last. Outputs that have nothing
        else to be compared with are compared with exact rounding.
        """
        shaped = self._versions.shaped
        of_shaped = dict(self._outputs[shaped])
        if captured:
            of_shaped["outputs"] = captured
        for tester in self._references.for_file(shaped):
            name = tester.target.name
            has_others = of_shaped.keys() - {name}
            if has_others and (plainest := of_shaped.get(name) or self._references.outputs(tester, shaped)):
                of_shaped = {name: plainest, **of_shaped}
                break
        found = []
        for prepared, outputs in {**self._outputs, shaped: of_shaped}.items():
            sides = list(outputs.items())
            if len(sides) == 1:
                found += distance_from_exact(prepared.case, *sides[0])
            found += filter(None, (distance(prepared.case.graph, *pair) for pair in combinations(sides, 2)))
        return found


def _unjudged_outputs(whole: RunResult) -> list[str]:
    """Return the outputs that no bounds cover.

    Those are a constant that is not as difftest folded it, and a quantized node's output of an unexpected shape.
    """
    if whole.outcome.status != Status.RAN:
        return []
    graph, actual = whole.case.graph, whole.outcome.outputs
    unjudged = []
    for name in graph.outputs:
        constant, node = graph.tensors[name].data, graph.producers.get(name)
        if constant is not None and not (name in actual and (actual[name] == constant).all()):
            unjudged.append(name)
        if node and name not in actual and node.op != OPAQUE and scope.is_quantized(graph, node):
            unjudged.append(name)
    return unjudged


def _untouched(tester: Tester, file: PreparedCase, result: RunResult | None) -> Untouched:
    """Say what the target did with the user's own file. `result` is None if it was not given the file."""
    if result is None:
        if not file.has_file:
            return Untouched(Untouched.NOT_GIVEN, "there is no model file")
        formats = " or ".join(tester.target.reads)
        detail = "it gets the graph" if formats == "graph" else f"it reads {formats}, so it gets a translation"
        return Untouched(Untouched.NOT_GIVEN, detail)
    message = " ".join(result.outcome.message.split())
    if not file.has_form_for(tester.target):
        return Untouched(Untouched.NOT_RUN, message)
    if result.outcome.status == Status.UNSUPPORTED:
        return Untouched(Untouched.DECLINED, message)
    return Untouched(str(result.outcome.status), message)


def _undecided(coverage: Coverage, reason: str) -> Coverage:
    """Add a reason against a pass. A pass becomes undecided, and any other status stays."""
    status = Status.UNDECIDED if coverage.status == Status.PASSED else coverage.status
    return replace(coverage, status=status, reason="; ".join(filter(None, (coverage.reason, reason))))
