"""One drawn case on one target, from encoding to the tally."""

from difftest.execution.prepared import PreparedCase
from difftest.execution.result import CaseResult
from difftest.execution.tester import Tester
from difftest.results.status import Status
from difftest.triage.harness_errors import guarded
from difftest.triage.pipeline import Hit, Triage

_REASONS_KEPT = 50


def process(
    tester: Tester, prepared: PreparedCase, triage: Triage, origin: str, by_layers: bool, watch: bool = False
) -> tuple[CaseResult, Hit | None] | None:
    """None after an error of the harness. Raises Stopped, with nothing counted, when the run ends before a verdict."""
    with guarded(tester, triage.stats, origin) as target:
        case_result = tester.test(prepared, by_layers, watch)
        status, hit = case_result.status, triage.handle(tester, case_result, origin) if case_result.failure else None
        if case_result.failure and not hit:
            status = Status.UNDECIDED
            target.counts["unconfirmed"] += 1
        target.counts["invalid"] += prepared.defect and status != Status.UNSUPPORTED
        target.counts[status] += 1
        target.counts[Status.DOWN] += case_result.down
        target.on_cpu.update(case_result.on_cpu)
        target.excuse_case(case_result.excused)
        if case_result.reason and (case_result.reason in target.declined or len(target.declined) < _REASONS_KEPT):
            target.declined[case_result.reason] += 1
        return case_result, hit
    return None
