"""Runs `difftest check`: opens the model, chooses the targets, and collects their verdicts."""

import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from difftest.adapters.selection import SelectedTarget, require_trusted, select_against
from difftest.bugs.bug import bugs_regardless_of_corpus
from difftest.commands.check import special_cases
from difftest.commands.check.captured import check_captured
from difftest.commands.check.compiled import (
    compiled_bytes,
    judge_compiled,
    require_same_interface,
    source_of,
    target_for,
)
from difftest.commands.check.request import CheckRequest
from difftest.commands.check.target_check import TargetCheck
from difftest.commands.check.versions import ModelVersions, versions_of
from difftest.execution.pool import TesterPool
from difftest.execution.references import ReferenceTargets
from difftest.execution.tester import Tester
from difftest.graph import Case, Values
from difftest.models.opening import OpenedModel, open_model
from difftest.oracle.difference import Distance, distance_from_exact
from difftest.results.errors import UsageError
from difftest.runs.coverage import Coverage
from difftest.runs.stats import RunStats
from difftest.runs.summary import Summary
from difftest.store.finding import Finding
from difftest.store.findings import FindingStore
from difftest.triage.filer import Filer
from difftest.triage.harness_errors import guarded
from difftest.triage.modes import MinimizeModel
from difftest.triage.pipeline import RecheckTriage, Triage
from difftest.triage.registry import FreshRegistry


def check(request: CheckRequest) -> Summary:
    """Say whether a model's results are a bug or only rounding, and file a finding for each bug."""
    started = time.monotonic()
    if request.outputs is None and (request.arithmetic or request.dump_layout or request.dump_names != "{name}"):
        raise UsageError("--arithmetic, --dump-names and --dump-layout describe --outputs, which is not given")
    compiled = compiled_bytes(request.path)
    if request.source and not compiled:
        raise UsageError(f"--source goes with a model that Vela has compiled, which {request.path} is not")
    path = (request.source or source_of(request.path)) if compiled else request.path
    opened = open_model(path, request.inputs, request.shapes, request.seed)
    opened.note_idle_waivers(request.waived)
    selected, required = _choose_targets(request, opened, compiled)

    stats = RunStats.empty(choice.target.name for choice in selected)
    stats.cases = 1
    stats.nodes = len(opened.model.graph.nodes)
    stats.baseline = request.baseline
    pool = TesterPool(selected)
    registry = FreshRegistry(FindingStore(request.out))
    private = opened.finding is None or opened.finding.private or request.inputs is not None
    triage = _triage(Filer(registry, stats, private), pool, opened.finding)
    origin = f"{request.path.resolve().name}, which has {stats.nodes} {'node' if stats.nodes == 1 else 'nodes'}"

    distances: list[Distance] = []
    if opened.errors:
        special_cases.record_refusals(opened, selected, stats, request.seed)
    else:
        captured = check_captured(request, opened, triage.filer, origin)
        if not opened.inputs:
            captured = {}  # the targets get generated inputs, so their outputs cannot be compared with these
        if selected:
            run = _Run(request, versions_of(opened, path, request.seed), opened.finding, compiled, triage, origin)
            distances = run.on_targets(pool, captured)
        elif captured:
            distances = distance_from_exact(Case(opened.model.graph, opened.inputs), "outputs", captured)
    return Summary(
        stats,
        seconds=time.monotonic() - started,
        required=tuple(required),
        notes=opened.model.notes,
        problems=opened.problems,
        failure=registry.failure,
        distances=distances,
        bugs=bugs_regardless_of_corpus(FindingStore(request.out), stats.findings),
    )


def _choose_targets(
    request: CheckRequest, opened: OpenedModel, compiled: bytes | None
) -> tuple[list[SelectedTarget], list[str]]:
    """Return the targets to run, and the names of those that must give a verdict for a pass.

    If the user names none, a finding runs on its own target, a compiled model on the emulator that it was compiled for,
    and any other model on all that are installed. With captured outputs, only named targets run.
    """
    baseline, has_outputs = request.baseline, request.outputs is not None
    if baseline and (has_outputs or compiled):
        raise UsageError(
            "--baseline runs a model on two targets, so it goes with neither --outputs nor a compiled model"
        )
    names = list(request.targets)
    if not (names or has_outputs or list(opened.targets) == [baseline]):
        names = list(opened.targets)
    require_trusted(request.workspace, names, [*request.targets, baseline])
    selected = []
    if names or not (compiled or has_outputs):
        selected = select_against(request.workspace, names, baseline)
    if baseline:
        names = [choice.target.name for choice in selected]
    if compiled and not opened.errors:
        require_same_interface(request.path, opened.model.graph)
        if not selected:
            emulator = target_for(compiled)  # also refuses a compiled model that cannot be read
            selected = [] if has_outputs else [emulator]
    return selected, names


def _triage(filer: Filer, pool: TesterPool, finding: Finding | None) -> Triage:
    if finding:
        return RecheckTriage(filer, pool, MinimizeModel(), finding)
    return Triage(filer, pool, MinimizeModel())


@dataclass(frozen=True)
class _Run:
    """The check of one valid model on its targets. `finding` is set if the model came from a finding's folder."""

    request: CheckRequest
    versions: ModelVersions
    finding: Finding | None
    compiled: bytes | None
    triage: Triage
    origin: str

    def on_targets(self, pool: TesterPool, captured: Values) -> list[Distance]:
        """Record each target's verdict in the run's stats, and return how far the targets' outputs are apart."""
        with closing(ReferenceTargets(pool.testers.values())) as references, closing(pool):
            checker = TargetCheck(self.versions, references, self.triage, self.origin, self.request.waived)
            for tester in pool.testers.values():
                with closing(pool), guarded(tester, self.triage.filer.stats, self.origin) as target:
                    target.record(self._verdict(tester, checker))
            return checker.distances(captured)

    def _verdict(self, tester: Tester, checker: TargetCheck) -> Coverage:
        prepared, finding, triage, origin = self.versions.judged, self.finding, self.triage, self.origin
        if finding and finding.rate and self.request.inputs is None:
            failed = special_cases.replay_intermittent(tester, prepared, finding, triage, origin)
            if failed:
                return failed
        if prepared.defect:
            return special_cases.replay_invalid(tester, prepared, finding, triage, origin)
        if self.compiled and tester.target.capabilities.runs_compiled_models:
            return judge_compiled(tester, self.compiled, prepared, triage, origin, partial(checker.run, tester))
        return checker.run(tester)
