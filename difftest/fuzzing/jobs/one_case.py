"""Takes one drawn case through one target: test it, triage its failure, and count the result."""

from difftest.execution.prepared import PreparedCase
from difftest.execution.result import CaseResult
from difftest.execution.tester import Tester
from difftest.results.status import Status
from difftest.runs.stats import Count, TargetStats
from difftest.triage.harness_errors import guarded
from difftest.triage.pipeline import Hit, Triage

_REASONS_KEPT = 50
"""The most distinct reasons for declining a case that a job counts for each target."""


def process_case(
    tester: Tester, prepared: PreparedCase, triage: Triage, origin: str, by_layers: bool, watch: bool = False
) -> tuple[CaseResult, Hit | None] | None:
    """Test a case on a target, hand a failure to triage, and count the result in the run's statistics.

    Return the result and what triage made of its failure, or None if the target could not run or difftest itself
    failed. Raises Stopped, with nothing counted, if the run ends before there is a verdict.
    """
    with guarded(tester, triage.stats, origin) as target:
        result = tester.test(prepared, by_layers, watch)
        hit = triage.handle(tester, result.failure, origin, result.layers) if result.failure else None
        _count(target, result, is_confirmed=hit is not None, is_invalid=bool(prepared.defect))
        return result, hit
    return None


def _count(target: TargetStats, result: CaseResult, is_confirmed: bool, is_invalid: bool) -> None:
    """Add one case to a target's counts. A failure that triage could not confirm counts as undecided."""
    status = result.status
    if result.failure and not is_confirmed:
        status = Status.UNDECIDED
        target.counts[Count.UNCONFIRMED] += 1
    target.counts[status] += 1
    if is_invalid and status != Status.UNSUPPORTED:
        target.counts[Count.INVALID] += 1
    if result.down:
        target.counts[Status.DOWN] += 1
    target.on_cpu.update(result.on_cpu)
    target.excuse_case(result.excused)
    if result.reason and (result.reason in target.declined or len(target.declined) < _REASONS_KEPT):
        target.declined[result.reason] += 1
