"""`difftest selftest`: fuzzes against each planted fault, to show that difftest finds it and reduces it."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from difftest.adapters.npu.definition import NPU
from difftest.adapters.selection import SelectedTarget
from difftest.adapters.target import Target
from difftest.fuzzing import checkpoints
from difftest.fuzzing.local_jobs import LocalJobPool
from difftest.fuzzing.manager import fuzz
from difftest.fuzzing.plan import Plan, default_jobs
from difftest.fuzzing.profiles import load_profile
from difftest.fuzzing.run_state import Options
from difftest.results.errors import Stopped

_CONTROL_CASES = 300
"""The length of the run without a fault."""


@dataclass(frozen=True)
class FaultResult:
    """The result of fuzzing against one planted `fault`, or against none."""

    fault: str | None
    seconds: float
    cases: int
    ops: list[str] | None
    """The operators of the smallest finding, or None if nothing was found."""

    judged: bool
    """False if the run gave no verdict, as when difftest itself failed."""

    @property
    def passed(self) -> bool:
        """A fault must be found and reduced to at most two nodes. Without a fault, nothing may be found."""
        if not self.judged:
            return False
        if self.fault is None:
            return self.ops is None
        return self.ops is not None and len(self.ops) <= 2


@dataclass(frozen=True)
class SelfTest:
    """Fuzzes the emulator with one planted fault after another, each for at most `seconds`."""

    seconds: float
    seed: int
    jobs: int | None

    def run(self, faults: Sequence[str]) -> Iterator[FaultResult]:
        """Yield the result without a fault, where any finding is a false alarm, and then that for each fault.

        An interrupt ends it early.
        """
        for fault in (None, *faults):
            try:
                yield self._fuzz(fault)
            except Stopped:
                return

    def _fuzz(self, fault: str | None) -> FaultResult:
        definition = NPU(faults=(fault,) if fault else ())
        with tempfile.TemporaryDirectory() as scratch:
            selected = [SelectedTarget(Target("npu", definition, Path(scratch)), definition.hardware)]
            plan = Plan(
                selected,
                required=("npu",),
                seed=self.seed,
                cases=None if fault else _CONTROL_CASES,
                seconds=self.seconds if fault else None,
                started=time.monotonic(),
                profile=load_profile(Path(scratch), "default"),
                reduce=True,
                out=Path(scratch),
                first_only=True,
            )
            with closing(checkpoints.begin(plan.out, Options())) as checkpoint:
                summary = fuzz(plan, LocalJobPool(self.jobs or default_jobs(selected)), checkpoint, lambda *_: None)
        if summary.interrupted:
            raise Stopped
        smallest = min(summary.findings, key=lambda finding: (not finding.reduced, len(finding.ops)), default=None)
        ops = smallest.ops if smallest else None
        return FaultResult(fault, round(summary.seconds, 1), summary.stats.cases, ops, judged=summary.exit_code != 3)
