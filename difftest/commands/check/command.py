"""Is it a bug or only rounding, and where does it start?"""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import get_args

from difftest.adapters.outcome import Outcome
from difftest.adapters.selection import SelectedTarget, capturing, require_trusted, select_against
from difftest.commands.check.captured import judge_captured
from difftest.commands.check.compiled import compiled_bytes, judge_compiled, require_same_edges, source_of, target_for
from difftest.commands.check.target_check import Forms, TargetCheck
from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.execution.references import ReferenceTargets
from difftest.execution.tester import Tester
from difftest.formats import FileFormat
from difftest.graph import Array, Case, Shape
from difftest.models import user_tensors
from difftest.models.opening import OpenedModel, calibrated, open_model
from difftest.models.samples import generated_inputs
from difftest.models.scope import is_float_model
from difftest.oracle.difference import Distance, distance_from_exact
from difftest.results.errors import UsageError
from difftest.results.status import Kind, Status
from difftest.runs.coverage import Coverage
from difftest.runs.stats import RunStats, TargetStats
from difftest.runs.summary import Summary
from difftest.store.finding import Finding
from difftest.store.findings import FindingStore
from difftest.triage.filer import Filer
from difftest.triage.harness_errors import guarded
from difftest.triage.intermittent import replay
from difftest.triage.modes import MinimizeModel
from difftest.triage.pipeline import RecheckTriage, Triage
from difftest.triage.registry import FreshRegistry


@dataclass(frozen=True)
class Request:
    path: Path
    workspace: Path
    out: Path
    targets: Sequence[str] = ()
    inputs: user_tensors.UserTensors | None = None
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
    stats = RunStats.empty(choice.target.name for choice in selected)
    stats.cases, stats.nodes = 1, len(opened.model.graph.nodes)
    stats.baseline, pool = baseline, TesterPool(selected)
    private = opened.finding is None or opened.finding.private or request.inputs is not None
    registry = FreshRegistry(FindingStore(request.out))
    filer = Filer(registry, stats, private)
    triage = Triage(filer, pool, MinimizeModel())
    if opened.finding:
        triage = RecheckTriage(filer, pool, MinimizeModel(), opened.finding)
    origin = f"{request.path.resolve().name}, which has {stats.nodes} node{'s' * (stats.nodes != 1)}"
    notes, distances, captured = opened.model.notes, list[Distance](), dict[str, Array]()
    if opened.errors:
        _show_refusals(opened, selected, stats, request.seed)
    else:
        if request.outputs is not None:
            captured = _judge_outputs(request, request.outputs, opened, triage, origin)
        if selected:
            forms = _forms(request, path, opened)
            with closing(ReferenceTargets(pool.testers.values())) as references, closing(pool):
                checker = TargetCheck(forms, references, triage, origin, request.waived)
                for tester in pool.testers.values():
                    with closing(pool), guarded(tester, stats, origin) as target:
                        inspect: Callable[[], Coverage] = partial(checker.run, tester)
                        if opened.finding and opened.finding.rate and request.inputs is None:
                            inspect = partial(
                                _replay_intermittent, tester, forms.judged, opened.finding, triage, origin, inspect
                            )
                        elif forms.judged.defect:
                            inspect = partial(_replay_invalid, tester, forms.judged, opened.finding, triage, origin)
                        elif compiled and tester.target.capabilities.runs_compiled_models:
                            inspect = partial(judge_compiled, tester, compiled, forms.judged, triage, origin, inspect)
                        target.record(inspect())
                distances = checker.distances(captured if opened.inputs else {})
        elif captured and opened.inputs:
            distances = distance_from_exact(Case(opened.model.graph, opened.inputs), "outputs", captured)
    seconds, problems = time.monotonic() - started, opened.problems
    return Summary(
        stats, seconds, tuple(names), notes=notes, problems=problems, failure=registry.failure, distances=distances
    )


def _forms(request: Request, path: Path, opened: OpenedModel) -> Forms:
    model = opened.model
    shaped = PreparedCase(opened.case(request.seed), opened.files, model.source).with_default_settings(False)
    untouched = judged = shaped
    copy = ""
    if model.is_rewritten:
        own = open_model(path, None, {}, request.seed, any_shape=True)
        untouched = PreparedCase(own.case(request.seed), source=own.model.source)
        copy = "a copy with the given input shapes"
    if model.format != "case" and is_float_model(model):
        judged = PreparedCase(calibrated(model, shaped.case, request.seed)[1])
        copy = "a quantized copy"
    return Forms(untouched, shaped, judged, copy, model.left_out)


def _replay_intermittent(
    tester: Tester,
    prepared: PreparedCase,
    finding: Finding,
    triage: Triage,
    origin: str,
    inspect: Callable[[], Coverage],
) -> Coverage:
    """Replay the finding as often as its rate calls for. If it does not fail, judge its case like any other."""
    result = replay(tester, prepared, finding)
    if result.kind and triage.handle(tester, result, origin):
        return Coverage(
            Status.FAILED, len(prepared.case.graph.nodes), reason=f"the intermittent {result.kind} came again"
        )
    return _replay_invalid(tester, prepared, finding, triage, origin) if prepared.defect else inspect()


def _replay_invalid(
    tester: Tester, prepared: PreparedCase, finding: Finding | None, triage: Triage, origin: str
) -> Coverage:
    """A finding with a planted defect. Running it without complaint fails only if that was the finding."""
    result, nodes = tester.run(prepared), len(prepared.case.graph.nodes)
    reason = f"the model is invalid on purpose: {result.outcome.status}: {result.outcome.message}"
    tolerated = result.kind == Kind.ACCEPTED_INVALID and finding and finding.kind != result.kind
    if result.kind and not tolerated and triage.handle(tester, result, origin):
        return Coverage(Status.FAILED, nodes, reason=reason, invalid=True)
    statuses: dict[str, Status] = {Status.REFUSED: Status.PASSED, Status.UNSUPPORTED: Status.UNSUPPORTED}
    status = statuses.get(result.outcome.status, Status.UNDECIDED)
    return Coverage(status, nodes, reason=reason, invalid=True)


def _judge_outputs(
    request: Request, outputs: Path | Mapping[str, Array], opened: OpenedModel, triage: Triage, origin: str
) -> dict[str, Array]:
    """Judge the captured tensors, and return them."""
    model = opened.model
    recorded = {
        **user_tensors.captured(outputs, model, request.dump_names, request.dump_layout, model.notes),
        **opened.inputs,
    }
    if len({len(values) for values in recorded.values()}) > 1:
        raise UsageError("the inputs and the outputs hold different numbers of samples")
    if recorded.keys() <= {*model.graph.outputs}:
        raise UsageError("--outputs needs the inputs that gave them: add --inputs")
    choice = capturing(
        request.workspace, request.arithmetic, next((f for f in get_args(FileFormat) if f == model.format), "onnx")
    )
    triage.stats.targets[choice.target.name] = TargetStats()
    with closing(Tester(choice)) as tester, guarded(tester, triage.stats, origin) as target:
        prepared = PreparedCase(Case(model.graph, {}), source=model.source)
        target.record(judge_captured(tester, prepared, recorded, triage, origin, request.waived))
    return recorded


def _show_refusals(opened: OpenedModel, selected: list[SelectedTarget], stats: RunStats, seed: int) -> None:
    """What each target does with an invalid model. None is blamed for it."""
    graph, source = opened.model.graph, opened.model.source
    for choice in selected:
        with closing(Tester(choice)) as tester, guarded(tester, stats, "an invalid model") as target:
            reason = "not run: an invalid model has no translation"
            if source and source.format in choice.target.reads and graph.inputs:
                result = tester.supervisor.run_file(source.data, generated_inputs(graph, seed), graph.outputs)
                reason = "ran it without complaint"
                if isinstance(result, Outcome):
                    verb = {"crash": "crashed", "timeout": "hung", Status.DOWN: "is down"}.get(
                        result.status, "refused it, which is correct"
                    )
                    reason = f"{verb}: {result.message}"
            target.record(Coverage(Status.UNDECIDED, len(graph.nodes), reason=reason))
