"""The cases that are not judged node by node: invalid models, and findings that fail only now and then."""

from contextlib import closing

from difftest.adapters.outcome import Outcome
from difftest.adapters.selection import SelectedTarget
from difftest.execution.prepared import PreparedCase
from difftest.execution.tester import Tester
from difftest.formats.model import Model
from difftest.models.opening import OpenedModel
from difftest.models.samples import generated_inputs
from difftest.results.status import Kind, Status
from difftest.runs.coverage import Coverage
from difftest.runs.stats import RunStats
from difftest.store.finding import Finding
from difftest.triage.harness_errors import guarded
from difftest.triage.intermittent import replay
from difftest.triage.pipeline import Triage

_REACTIONS: dict[str, str] = {Kind.CRASH: "crashed", Kind.TIMEOUT: "hung", Status.DOWN: "is down"}
_ON_A_PLANTED_DEFECT: dict[str, Status] = {
    Status.REJECTED_INVALID: Status.PASSED,
    Status.UNSUPPORTED: Status.UNSUPPORTED,
}


def replay_intermittent(
    tester: Tester, prepared: PreparedCase, finding: Finding, triage: Triage, origin: str
) -> Coverage | None:
    """Replay an intermittent finding as often as its rate calls for. Return None if it does not fail again."""
    result = replay(tester, prepared, finding)
    if result.kind and triage.handle(tester, result, origin):
        reason = f"the intermittent {result.kind} came again"
        return Coverage(Status.FAILED, len(prepared.case.graph.nodes), reason=reason)
    return None


def replay_invalid(
    tester: Tester, prepared: PreparedCase, finding: Finding | None, triage: Triage, origin: str
) -> Coverage:
    """Run a stored case that has a planted defect. The target passes if it refuses the model.

    Running the model without complaint is no failure if the finding was about something else, such as a crash.
    """
    result = tester.run(prepared)
    is_tolerated = result.kind == Kind.ACCEPTED_INVALID and finding and finding.kind != result.kind
    if result.kind and not is_tolerated and triage.handle(tester, result, origin):
        status = Status.FAILED
    else:
        status = _ON_A_PLANTED_DEFECT.get(result.outcome.status, Status.UNDECIDED)
    reason = f"the model is invalid on purpose: {result.outcome.status}: {result.outcome.message}"
    return Coverage(status, len(prepared.case.graph.nodes), reason=reason, invalid=True)


def record_refusals(opened: OpenedModel, selected: list[SelectedTarget], stats: RunStats, seed: int) -> None:
    """Record what each target does with a user's invalid model. All are undecided, since the model is at fault."""
    for choice in selected:
        with closing(Tester(choice)) as tester, guarded(tester, stats, "an invalid model") as target:
            reason = _reaction(tester, opened.model, seed)
            target.record(Coverage(Status.UNDECIDED, len(opened.model.graph.nodes), reason=reason))


def _reaction(tester: Tester, model: Model, seed: int) -> str:
    """Give an invalid model's file to the target, and say in words what it did."""
    graph, source = model.graph, model.source
    if not (source and source.format in tester.target.reads and graph.inputs):
        return "not run: an invalid model has no translation"
    result = tester.supervisor.run_file(source.data, generated_inputs(graph, seed), graph.outputs)
    if not isinstance(result, Outcome):
        return "ran it without complaint"
    return f"{_REACTIONS.get(result.status, 'refused it, which is correct')}: {result.message}"
