"""All that `check` does with one model on each target: the untouched file, bounds, comparisons and default settings."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

from difftest.adapters.targets import Target
from difftest.analysis import scope
from difftest.analysis.calibration import with_integer_biases
from difftest.analysis.difference import are_within, distance, distance_from_exact
from difftest.campaign import disagreement
from difftest.campaign.bench import Bench
from difftest.campaign.deep import Inspection, Reference
from difftest.campaign.differential import Comparison, allowed_around
from difftest.campaign.plainest import Plainest
from difftest.campaign.subject import Subject
from difftest.campaign.triage import Triage
from difftest.campaign.trial import Examination, Trial
from difftest.graph import OPAQUE, Case, Values
from difftest.results.coverage import Coverage, Distance, Untouched

_RESULTS = {"unsupported": "declined"}


@dataclass(frozen=True)
class Forms:
    """The forms of the user's model. For a quantized file that runs on its own shapes, all three are one object.

    `untouched` is the file as it is, and `shaped` has the input shapes that were asked for. `judged` is that, or the
    calibrated copy of a float one. `copy` says how `judged` differs from the file, and `left_out` what it lacks.
    """

    untouched: Subject
    shaped: Subject
    judged: Subject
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
    def _integer(self) -> Subject | None:
        case = self.judged.case
        graph = with_integer_biases(case.graph)
        return None if graph is case.graph or not self.untouched.has_file else Subject(Case(graph, case.inputs))


class TargetCheck:
    """It keeps each target's outputs, to say at the end how far apart they are."""

    def __init__(self, forms: Forms, plainest: Plainest, triage: Triage, origin: str, waived: Collection[str]) -> None:
        self._forms, self._plainest, self._triage, self._origin, self._waived = forms, plainest, triage, origin, waived
        self._first_sample = forms.shaped.like(forms.shaped.case.sample(0))
        self._comparisons = {each: Comparison(each, plainest, waived) for each in (forms.shaped, self._first_sample)}
        self._references: dict[Subject, Reference] = {}
        self._outputs: dict[Subject, dict[str, Values]] = {forms.shaped: {}}

    def run(self, bench: Bench) -> Coverage:
        forms, name = self._forms.on(bench.target), bench.target.name
        takes_the_file = forms.untouched.has_file_for(bench.target)
        subjects = (forms.untouched, forms.shaped, forms.judged) if takes_the_file else (forms.judged,)
        trials = {subject: bench.run(subject) for subject in dict.fromkeys(subjects)}
        for subject in dict.fromkeys((forms.shaped, forms.judged)):
            if subject in trials and (outputs := trials[subject].outcome.outputs):
                label = name if subject is forms.shaped else f"{name} on the copy"
                self._outputs.setdefault(subject, {})[label] = outputs
        before = [trial for subject, trial in trials.items() if subject is not forms.judged]
        filed = [self._file(bench, trial) for trial in before if trial.kind]

        untouched = _described(trials[forms.untouched] if takes_the_file else None, forms.untouched, bench)
        coverage = replace(self._inspected(bench, forms, trials[forms.judged]), untouched=untouched, copy=forms.copy)
        if any(filed):
            coverage = replace(coverage, status="failed", variant="")
        elif coverage.status != "failed" and (others := {trial.outcome.status for trial in before} - {"ran"}):
            # A verdict on a copy cannot stand in for a file that did not run.
            coverage = replace(coverage, status="unsupported" if others == {"unsupported"} else "undecided")
        elif coverage.status == "unsupported" and before and not forms.judged.has_form_for(bench.target):
            coverage = replace(coverage, status="undecided")  # it declined nothing: difftest cannot write the copy
        if forms.left_out:
            coverage = _undecided(coverage, f"only the first subgraph is judged, not {', '.join(forms.left_out)}")
        if coverage.status == "passed" and (unseen := self._unseen_outputs(trials[forms.judged])):
            coverage = _undecided(coverage, f"the output {unseen[0]!r} could not be judged")
        if takes_the_file:
            coverage = self._compared(bench, trials[forms.shaped], coverage)
        if takes_the_file and trials[forms.shaped].outcome.status == "ran":
            coverage = self._with_defaults(bench, trials[forms.shaped], coverage)
        return coverage

    def _file(self, bench: Bench, trial: Trial) -> bool:
        return self._triage.handle(bench, Examination("failed", alarm=trial), self._origin) is not None

    def _unseen_outputs(self, whole: Trial) -> list[str]:
        """Those that no bounds cover: a constant that is not as difftest folded it, or one of a surprising shape."""
        graph, actual, unseen = whole.case.graph, whole.outcome.outputs, []
        for name in graph.outputs if whole.outcome.status == "ran" else ():
            constant, node = graph.tensors[name].data, graph.producers.get(name)
            if constant is not None and not (name in actual and (actual[name] == constant).all()):
                unseen.append(name)
            if node and name not in actual and node.op != OPAQUE and scope.is_quantized(graph, node):
                unseen.append(name)
        return unseen

    def _inspected(self, bench: Bench, forms: Forms, whole: Trial) -> Coverage:
        subject, origin = forms.judged, f"{forms.copy}, made from {self._origin}" if forms.copy else self._origin
        reference = self._references.setdefault(subject, Reference(subject.case))
        if bench.target.definition.rounds_activations:
            subject = subject.read_as(scope.with_opaque_weight_only(subject.case.graph))
        return Inspection(bench, subject, reference, self._triage, origin, self._waived).run(whole)

    def _compared(self, bench: Bench, shaped: Trial, coverage: Coverage) -> Coverage:
        """A disagreement blames nobody, so it leaves the target undecided."""
        if shaped.outcome.status == "ran" and not shaped.outcome.outputs.keys() >= set(shaped.case.graph.outputs):
            shaped = bench.run(self._first_sample)  # an output's shape depends on the values, and is known for this one
        comparison = self._comparisons[shaped.subject]
        results = list(comparison.of_nodes(bench))
        found = [
            disagreement.report(bench, difference, node, self._triage, self._origin)
            for node, difference in results
            if difference
        ]
        is_explained = found or coverage.status == "failed"
        if not is_explained and (difference := comparison.of_whole(bench, shaped, self._forms.is_float)):
            piece = bench.judged(difference.trial, layered=False)  # bounds settle it if its operators are known
            if piece.kind and self._file(bench, piece):
                node = piece.case.graph.nodes[-1]
                wrong = [(node.name, node.op, f"{piece.kind} by {piece.excess:.4g}")]
                coverage = replace(coverage, status="failed", wrong=wrong, copy="")
            elif not (self._forms.is_float or difference.is_local):
                coverage = _undecided(coverage, f"its outputs differ clearly from those of {difference.other}")
            elif not (piece.verdict and piece.verdict.tight) or piece.kind:
                found.append(disagreement.report(bench, difference, None, self._triage, self._origin))
        coverage = replace(coverage, compared=len(results), disagreements=found)
        return _undecided(coverage, "") if found else coverage

    def _with_defaults(self, bench: Bench, strict: Trial, coverage: Coverage) -> Coverage:
        """Run the file without the setting that difftest needs for its bounds, and that users do not make."""
        forced, subject, graph = bench.target.definition.forced_setting(), strict.subject, strict.case.graph
        if forced is None:
            return coverage
        trial = bench.run(subject.with_default_settings(True))
        lead = f"It is judged with {forced.key}={forced.value}, since by default {forced.otherwise}."
        if trial.outcome.status != "ran":
            setting = f"{lead} With its defaults: {trial.outcome.status}: {trial.outcome.message}"
            coverage = replace(coverage, settings=[setting])
            if trial.kind and self._file(bench, trial):
                return replace(coverage, status="failed", variant="", reason="it fails with its default settings")
            return _undecided(coverage, "it does not run the file with its default settings")
        ours, theirs = strict.outcome.outputs, trial.outcome.outputs
        apart = distance(graph, ("", ours), ("", theirs))
        if apart is None or apart.largest == 0:
            return coverage
        coverage = replace(coverage, settings=[f"{lead} The outputs with and without that are {apart}."])
        self._outputs[subject][f"{bench.target.name} with its defaults"] = theirs
        if any(scope.is_weight_only(graph, node) for node in graph.nodes):
            return _undecided(coverage, "with its default settings it computes weight-only layers in a way not judged")
        if not are_within(allowed_around(subject, ours, bench), theirs):
            return _undecided(coverage, "with its default settings it gives clearly other outputs")
        return coverage

    def distances(self, captured: Values) -> list[Distance]:
        """Between all that ran the model: the plainest target of its format first, the others, and any `captured`."""
        shaped = self._forms.shaped
        own = {**self._outputs[shaped], **({"outputs": captured} if captured else {})}
        for bench in self._plainest.for_file(shaped):
            name = bench.target.name
            if own.keys() - {name} and (given := own.get(name) or self._plainest.outputs(bench, shaped)):
                own = {name: given, **own}
                break
        found = []
        for subject, outputs in {**self._outputs, shaped: own}.items():
            sides = list(outputs.items())
            if len(sides) == 1:
                found += distance_from_exact(subject.case, *sides[0])
            found += filter(None, (distance(subject.case.graph, *pair) for pair in combinations(sides, 2)))
        return found


def _described(trial: Trial | None, subject: Subject, bench: Bench) -> Untouched:
    if trial is None:
        formats = " or ".join(bench.target.reads)
        detail = "it gets the graph" if formats == "graph" else f"it reads {formats}, so it gets a translation"
        return Untouched("not given", detail if subject.has_file else "there is no model file")
    status = str(trial.outcome.status) if subject.has_form_for(bench.target) else "not run"
    return Untouched(_RESULTS.get(status, status), " ".join(trial.outcome.message.split()))


def _undecided(coverage: Coverage, reason: str) -> Coverage:
    """The coverage with one more reason against a pass. A graver status stays."""
    status = "undecided" if coverage.status == "passed" else coverage.status
    return replace(coverage, status=status, reason="; ".join(filter(None, (coverage.reason, reason))))
