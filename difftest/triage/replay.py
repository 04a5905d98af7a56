"""Runs a stored case again, and files nothing."""

from contextlib import closing

from difftest.adapters.base import DEFAULT_SETTINGS
from difftest.adapters.titles import stored_titles
from difftest.execution.differential import Difference, compare
from difftest.execution.prepared import PreparedCase
from difftest.execution.references import ReferenceTargets
from difftest.execution.result import CaseResult, RunResult
from difftest.execution.tester import Tester
from difftest.graph import OPAQUE
from difftest.results.status import Kind, Status
from difftest.store.finding import Finding
from difftest.store.observation import PASS, Observation
from difftest.triage.disagreement import both_values
from difftest.triage.intermittent import replay


def observe(
    tester: Tester, prepared: PreparedCase, finding: Finding | None = None
) -> tuple[Observation, RunResult | None]:
    """Run a stored case. Return its result, and the failing run if there is one.

    The case of an intermittent `finding` is first replayed as often as its rate calls for.
    """
    replayed = replay(tester, prepared, finding) if finding and finding.rate else None
    case_result = (
        CaseResult(Status.FAILED, failure=replayed) if replayed and replayed.kind else _examined(tester, prepared)
    )
    alarm, version = case_result.failure, tester.supervisor.version
    unknown_ops = tuple(sorted({node.label for node in prepared.case.graph.nodes if node.op == OPAQUE}))
    if alarm is None and unknown_ops and not prepared.defect and _ran(case_result):
        if difference := difference_on(tester, prepared):
            return Observation(
                str(Kind.DISAGREEMENT), version, detail=both_values(tester.target.name, difference)
            ), None
        return Observation(Status.UNDECIDED, version, unknown_ops=unknown_ops), None
    if alarm is None:
        result = PASS if case_result.status == Status.PASSED else case_result.status
        return Observation(result, version, detail=case_result.refusal or case_result.reason), None
    detail = (
        f"{alarm.excess:.4g} outside the legal values" if alarm.verdict else " ".join(alarm.outcome.message.split())
    )
    return Observation(str(alarm.kind), version, alarm.title, detail, titles=stored_titles(alarm.outcome)), alarm


def _examined(tester: Tester, prepared: PreparedCase) -> CaseResult:
    """A case that failed only with the runtime's default settings must run with those, and be legal without them."""
    if DEFAULT_SETTINGS in prepared.case.graph.settings:
        if (result := tester.run(prepared)).kind:
            return CaseResult(Status.FAILED, failure=result)
        prepared = prepared.with_default_settings(False)
    return tester.test(prepared, False)


def difference_on(tester: Tester, prepared: PreparedCase) -> Difference | None:
    """Compare the target with the plainest ones of its format, on a whole stored case."""
    with closing(ReferenceTargets()) as references:
        return compare(tester, tester.run(prepared), references)[1]


def _ran(case_result: CaseResult) -> bool:
    """Whether the target gave values. A device that was down is undecided too, but with a reason."""
    return case_result.status in (Status.PASSED, Status.UNDECIDED) and not case_result.reason
