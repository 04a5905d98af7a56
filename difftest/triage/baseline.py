"""For `--baseline`: tells the failures that a target shares with its baseline from those that it does not."""

from dataclasses import dataclass

from difftest.execution.pool import TesterPool
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.results.status import Status

_FAR_WORSE = 4
"""A result that is so many times farther outside its bounds than the baseline's is not the baseline's fault."""


@dataclass(frozen=True)
class Counterpart:
    """The target with which another one's failures are compared."""

    tester: Tester

    must_be_right: bool
    """Set for the baseline's own failures. One counts as fixed only if the other target runs the case and is right."""

    def differs(self, failure: RunResult) -> bool:
        """Run the failing case here, and return whether this target lacks the failure."""
        other = self.tester.run_and_judge(failure.prepared)
        if self.must_be_right:
            return other.outcome.status in (Status.RAN, Status.REJECTED_INVALID) and not other.kind
        return not other.fails_like(failure) or failure.excess > _FAR_WORSE * other.excess


def counterpart_of(tester: Tester, baseline: str | None, pool: TesterPool) -> Counterpart | None:
    """A target is compared with the baseline, and the baseline with the first target. None without a baseline."""
    if baseline is None:
        return None
    if tester.target.name != baseline:
        return Counterpart(pool.testers[baseline], must_be_right=False)
    return Counterpart(next(other for other in pool.testers.values() if other is not tester), must_be_right=True)
