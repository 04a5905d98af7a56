"""Is it a bug or only rounding, and where does it start?"""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import get_args

from msgspec import structs

from difftest.adapters.base import FileFormat
from difftest.adapters.emulators import EthosU
from difftest.analysis.difference import distance_from_exact
from difftest.analysis.samples import generated
from difftest.analysis.scope import is_float_model
from difftest.campaign import given
from difftest.campaign.bench import Bench
from difftest.campaign.capture import judge_captured
from difftest.campaign.compiled import compiled_bytes, judge_compiled, require_same_edges, source_of, target_for
from difftest.campaign.desk import Desk
from difftest.campaign.intermittent import replay
from difftest.campaign.peers import Peers
from difftest.campaign.pipeline import guarded
from difftest.campaign.plainest import Plainest
from difftest.campaign.plan import ALLOWANCE
from difftest.campaign.selection import Selected, capturing, require_trusted, select_against
from difftest.campaign.sources import Opened, calibrated, open_model
from difftest.campaign.subject import Subject
from difftest.campaign.target_check import Forms, TargetCheck
from difftest.campaign.triage import Triage
from difftest.campaign.trial import Examination
from difftest.corpus.findings import FindingStore
from difftest.graph import Array, Case, Shape
from difftest.results.coverage import Coverage, Distance
from difftest.results.errors import UsageError
from difftest.results.finding import Finding
from difftest.results.outcome import Kind, Outcome
from difftest.results.tally import Summary, Tally, TargetTally


@dataclass(frozen=True)
class Request:
    path: Path
    workspace: Path
    out: Path
    targets: Sequence[str] = ()
    inputs: given.Given | None = None
    shapes: Mapping[str | None, Shape] = field(default_factory=dict)
    outputs: Path | Mapping[str, Array] | None = None
    arithmetic: str | None = None
    dump_names: str = "{name}"
    dump_layout: str | None = None
    seed: int = 0
    source: Path | None = None
    baseline: str | None = None
    waived: frozenset[str] = frozenset()


def check(request: Request) -> Summary:
    started = time.monotonic()
    if request.outputs is None and (request.arithmetic or request.dump_layout or request.dump_names != "{name}"):
        raise UsageError("--arithmetic, --dump-names and --dump-layout describe --outputs, which is not given")
    compiled = compiled_bytes(request.path)
    if request.source and not compiled:
        raise UsageError(f"--source goes with a model that Vela has compiled, which {request.path} is not")
    path = (request.source or source_of(request.path)) if compiled else request.path
    opened = open_model(path, request.inputs, request.shapes, request.seed)
    opened.note_idle_waivers(request.waived)
    names = request.targets or (list(opened.targets) if request.outputs is None else [])
    baseline = request.baseline
    if baseline and (request.outputs is not None or compiled):
        raise UsageError(
            "--baseline runs a model on two targets, so it goes with neither --outputs nor a compiled model"
        )
    names = [] if names == [baseline] and not request.targets else names
    require_trusted(request.workspace, names, [*request.targets, baseline])
    runs = names or not (compiled or request.outputs is not None)
    selected = select_against(request.workspace, names, baseline) if runs else []
    names = [choice.target.name for choice in selected] if baseline else names
    if compiled and not opened.errors:
        require_same_edges(request.path, opened.model.graph)
        selected = selected or [target_for(compiled)] * (request.outputs is None)
    tally = Tally.empty(choice.target.name for choice in selected)
    tally.cases, tally.nodes = 1, len(opened.model.graph.nodes)
    tally.baseline, peers = baseline, Peers(selected, baseline)
    private = opened.finding is None or opened.finding.private or request.inputs is not None
    desk = _ForgivingDesk(FindingStore(request.out))
    triage = Triage(desk, tally, peers, lambda: False, ALLOWANCE, private, opened.finding, one_model=True)
    origin = f"{request.path.resolve().name}, which has {tally.nodes} node{'s' * (tally.nodes != 1)}"
    notes, distances, captured = opened.model.notes, list[Distance](), dict[str, Array]()
    if opened.errors:
        _show_refusals(opened, selected, tally, request.seed)
    else:
        if request.outputs is not None:
            captured = _judge_outputs(request, request.outputs, opened, triage, origin)
        if selected:
            forms = _forms(request, path, opened)
            with closing(Plainest(peers.benches.values())) as plainest, closing(peers):
                checker = TargetCheck(forms, plainest, triage, origin, request.waived)
                for bench in peers.benches.values():
                    with closing(peers), guarded(bench, tally, origin) as target:
                        inspect: Callable[[], Coverage] = partial(checker.run, bench)
                        if opened.finding and opened.finding.rate and request.inputs is None:
                            inspect = partial(_replay_intermittent, bench, forms.judged, triage, origin, inspect)
                        elif forms.judged.defect:
                            inspect = partial(_replay_invalid, bench, forms.judged, triage, origin)
                        elif compiled and isinstance(bench.target.definition, EthosU):
                            inspect = partial(judge_compiled, bench, compiled, forms.judged, triage, origin, inspect)
                        target.record(inspect())
                distances = checker.distances(captured if opened.inputs else {})
        elif captured and opened.inputs:
            distances = distance_from_exact(Case(opened.model.graph, opened.inputs), "outputs", captured)
    seconds, problems = time.monotonic() - started, opened.problems
    return Summary(
        tally, seconds, tuple(names), notes=notes, problems=problems, failure=desk.failure, distances=distances
    )


class _ForgivingDesk(Desk):
    """A folder that cannot be written must not cost the user the verdict. `failure` says what went wrong."""

    failure = ""

    def write(
        self, finding: Finding, case: Case, files: Mapping[str, bytes], examined: Collection[str] | None
    ) -> Finding | None:
        try:
            return super().write(finding, case, files, examined)
        except UsageError as error:
            self.failure = str(error)
            return structs.replace(finding, path=f"{finding.id} (not written)")


def _forms(request: Request, path: Path, opened: Opened) -> Forms:
    model = opened.model
    shaped = Subject(opened.case(request.seed), opened.files, model.source).with_default_settings(False)
    untouched = judged = shaped
    copy = ""
    if model.is_rewritten:
        own = open_model(path, None, {}, request.seed, any_shape=True)
        untouched = Subject(own.case(request.seed), source=own.model.source)
        copy = "a copy with the given input shapes"
    if model.format != "case" and is_float_model(model):
        judged = Subject(calibrated(model, shaped.case, request.seed)[1])
        copy = "a quantized copy"
    return Forms(untouched, shaped, judged, copy, model.left_out)


def _replay_intermittent(
    bench: Bench, subject: Subject, triage: Triage, origin: str, inspect: Callable[[], Coverage]
) -> Coverage:
    """Replay the finding as often as its rate calls for. If it does not fail, judge its case like any other."""
    assert triage.replayed
    trial = replay(bench, subject, triage.replayed)
    if trial.kind and triage.handle(bench, Examination("failed", alarm=trial), origin):
        return Coverage("failed", len(subject.case.graph.nodes), reason=f"the intermittent {trial.kind} came again")
    return _replay_invalid(bench, subject, triage, origin) if subject.defect else inspect()


def _replay_invalid(bench: Bench, subject: Subject, triage: Triage, origin: str) -> Coverage:
    """A finding with a planted defect. Running it without complaint fails only if that was the finding."""
    trial, nodes = bench.run(subject), len(subject.case.graph.nodes)
    reason = f"the model is invalid on purpose: {trial.outcome.status}: {trial.outcome.message}"
    tolerated = trial.kind == Kind.ACCEPTED_INVALID and triage.replayed and triage.replayed.kind != trial.kind
    if trial.kind and not tolerated and triage.handle(bench, Examination("failed", alarm=trial), origin):
        return Coverage("failed", nodes, reason=reason, invalid=True)
    status = {"refused": "passed", "unsupported": "unsupported"}.get(trial.outcome.status, "undecided")
    return Coverage(status, nodes, reason=reason, invalid=True)


def _judge_outputs(
    request: Request, outputs: Path | Mapping[str, Array], opened: Opened, triage: Triage, origin: str
) -> dict[str, Array]:
    """Judge the captured tensors, and return them."""
    model = opened.model
    recorded = {**given.captured(outputs, model, request.dump_names, request.dump_layout, model.notes), **opened.inputs}
    if len({len(values) for values in recorded.values()}) > 1:
        raise UsageError("the inputs and the outputs hold different numbers of samples")
    if recorded.keys() <= {*model.graph.outputs}:
        raise UsageError("--outputs needs the inputs that gave them: add --inputs")
    choice = capturing(
        request.workspace, request.arithmetic, next((f for f in get_args(FileFormat) if f == model.format), "onnx")
    )
    triage.tally.targets[choice.target.name] = TargetTally()
    with closing(Bench(choice)) as bench, guarded(bench, triage.tally, origin) as target:
        subject = Subject(Case(model.graph, {}), source=model.source)
        target.record(judge_captured(bench, subject, recorded, triage, origin, request.waived))
    return recorded


def _show_refusals(opened: Opened, selected: list[Selected], tally: Tally, seed: int) -> None:
    """What each target does with an invalid model. None is blamed for it."""
    graph, source = opened.model.graph, opened.model.source
    for choice in selected:
        with closing(Bench(choice)) as bench, guarded(bench, tally, "an invalid model") as target:
            reason = "not run: an invalid model has no translation"
            if source and source.format in choice.target.reads and graph.inputs:
                result = bench.supervisor.call(source.data, generated(graph, seed), graph.outputs)
                reason = "ran it without complaint"
                if isinstance(result, Outcome):
                    verb = {"crash": "crashed", "timeout": "hung", "down": "is down"}.get(
                        result.status, "refused it, which is correct"
                    )
                    reason = f"{verb}: {result.message}"
            target.record(Coverage("undecided", len(graph.nodes), reason=reason))
