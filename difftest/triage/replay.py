"""Runs a stored case again, and files nothing."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from difftest.adapters.base import DEFAULT_SETTINGS
from difftest.adapters.titles import stored_titles
from difftest.execution.differential import Difference, both_values, compare
from difftest.execution.prepared import PreparedCase
from difftest.execution.references import ReferenceTargets
from difftest.execution.result import CaseResult, RunResult
from difftest.execution.tester import Tester
from difftest.graph import OPAQUE
from difftest.results.status import Kind, Status
from difftest.store.finding import Finding
from difftest.store.observation import Observation
from difftest.store.wrong_values import WrongOutputs
from difftest.triage.intermittent import replay


def observe(
    tester: Tester, prepared: PreparedCase, finding: Finding | None = None
) -> tuple[Observation, RunResult | None]:
    """Run a stored case. Return its result, and the failing run if there is one.

    The case of an intermittent `finding` is first replayed as often as its rate calls for.
    """
    if finding and finding.rate and (replayed := replay(tester, prepared, finding)).kind:
        return _of_failure(tester, replayed), replayed
    result = _tested(tester, prepared)
    if result.failure:
        return _of_failure(tester, result.failure), result.failure
    unknown_ops = tuple(sorted({node.label for node in prepared.case.graph.nodes if node.op == OPAQUE}))
    if unknown_ops and not prepared.defect and _gave_values(result):
        if difference := difference_on(tester, prepared):
            detail = both_values(tester.target.name, difference)
            return Observation(Kind.DISAGREEMENT, tester.version, detail=detail), None
        return Observation(Status.UNDECIDED, tester.version, unknown_ops=unknown_ops), None
    status = Status.PASSED if result.status == Status.PASSED else result.status
    return Observation(status, tester.version, detail=result.refusal or result.reason), None


def _of_failure(tester: Tester, failure: RunResult) -> Observation:
    assert failure.kind
    detail = " ".join(failure.outcome.message.split())
    if failure.verdict:
        detail = f"{failure.excess:.4g} outside the legal values"
    titles, wrong = stored_titles(failure.outcome), _wrong_outputs(tester, failure)
    return Observation(failure.kind, tester.version, failure.title, detail, titles=titles, wrong=wrong)


def _wrong_outputs(tester: Tester, failure: RunResult) -> WrongOutputs | None:
    if failure.verdict is None:
        return None
    first, outputs = failure.verdict.violations[0], failure.outcome.outputs
    wrong = np.flatnonzero(~failure.verdict.bounds[first.tensor].admit(outputs[first.tensor]))
    return WrongOutputs(tester.machine.cpu, outputs, first.tensor, wrong.tolist(), first.excess)


def with_recorded_values(tester: Tester, prepared: PreparedCase, observed: Observation) -> Observation:
    """Add the wrong values that an entry is to record. A rerun in a fresh worker shows which of them are steady."""
    if observed.wrong is None:
        return observed
    tester.restart()
    return replace(observed, values=observed.wrong.record(observe(tester, prepared)[0].wrong))


def _tested(tester: Tester, prepared: PreparedCase) -> CaseResult:
    """Test a case. One that asks for the runtime's default settings must run with those, and be legal without them."""
    if DEFAULT_SETTINGS in prepared.case.graph.settings:
        if (result := tester.run(prepared)).kind:
            return CaseResult(Status.FAILED, failure=result)
        prepared = prepared.with_default_settings(False)
    return tester.test(prepared, by_layers=False)


def difference_on(tester: Tester, prepared: PreparedCase) -> Difference | None:
    """Compare the target with the plainest ones of its format, on a whole stored case."""
    with closing(ReferenceTargets()) as references:
        return compare(tester, tester.run(prepared), references)[1]


def _gave_values(case_result: CaseResult) -> bool:
    """Whether the target gave values. A device that was down is undecided too, but with a reason."""
    return case_result.status in (Status.PASSED, Status.UNDECIDED) and not case_result.reason
