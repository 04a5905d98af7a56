"""Fuzzes against each planted fault, to show that difftest finds it and reduces it."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from difftest.adapters.emulators import NPU
from difftest.adapters.targets import Target
from difftest.campaign.crew import LocalCrew
from difftest.campaign.fuzz import fuzz
from difftest.campaign.plan import Plan, default_jobs
from difftest.campaign.profiles import load_profile
from difftest.campaign.selection import Selected
from difftest.corpus import checkpoints
from difftest.results.errors import Stopped
from difftest.results.progress import Options
from difftest.results.verification import Hunt

_CONTROL_CASES = 300


@dataclass(frozen=True)
class SelfTest:
    seconds: float
    seed: int
    jobs: int | None

    def run(self, faults: Sequence[str]) -> Iterator[Hunt]:
        """First with no fault, where anything found is a false alarm. An interrupt ends it early."""
        for fault in (None, *faults):
            try:
                yield self._hunt(fault)
            except Stopped:
                return

    def _hunt(self, fault: str | None) -> Hunt:
        definition = NPU(faults=(fault,) if fault else ())
        with tempfile.TemporaryDirectory() as scratch:
            selected = [Selected(Target("npu", definition, Path(scratch)), definition.hardware)]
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
                summary = fuzz(plan, LocalCrew(self.jobs or default_jobs(selected)), checkpoint, lambda *_: None)
        if summary.interrupted:
            raise Stopped
        smallest = min(summary.findings, key=lambda finding: (not finding.reduced, len(finding.ops)), default=None)
        ops, judged = smallest.ops if smallest else None, summary.exit_code != 3
        return Hunt(fault, round(summary.seconds, 1), summary.tally.cases, ops, judged)
