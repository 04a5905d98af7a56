"""What a fuzzing run is asked to do."""

import os
from dataclasses import dataclass
from pathlib import Path

import psutil
from msgspec.structs import replace

from difftest.campaign.profiles import Profile
from difftest.campaign.selection import Selected
from difftest.corpus import findings
from difftest.graph import OPAQUE, Case
from difftest.results.errors import UsageError
from difftest.results.finding import Finding
from difftest.results.outcome import Kind

ALLOWANCE = 20.0
"""The most seconds that the details of one finding get. Only slow compilers use them up."""


@dataclass(frozen=True)
class Plan:
    """It has either `cases`, or `seconds` from `started` on the monotonic clock. `around` is a finding's case.

    With `first_only`, it ends at the first finding. It is `private` around a case from a user's model.
    """

    targets: list[Selected]
    required: tuple[str, ...]
    seed: int
    cases: int | None
    seconds: float | None
    started: float
    jobs: int
    profile: Profile
    reduce: bool
    out: Path
    around: Case | None = None
    first_only: bool = False
    baseline: str | None = None
    private: bool = False

    @property
    def deadline(self) -> float:
        """A little before the time is up, to leave room for writing and closing."""
        return float("inf") if self.seconds is None else self.started + self.seconds - min(0.5, self.seconds / 10)

    @property
    def allowance(self) -> float | None:
        return min(ALLOWANCE, (self.seconds or float("inf")) / 20) if self.reduce else None


def aim_at(folder: Path, profile: Profile) -> tuple[Finding, Case, Profile]:
    """A finding, its case, and the profile widened to hold that case."""
    stored = findings.load(folder)
    ops = stored.case.graph.ops
    if OPAQUE in ops:
        raise UsageError(f"{folder} holds an operator that difftest does not know, so it has no siblings")
    if missing := [op for op in ops if profile.ops and op not in profile.ops]:
        raise UsageError(f"{folder} holds {missing[0]}, which --ops or the profile leaves out")
    size = profile.size[0], max(profile.size[1], len(ops))
    strict = profile.report_accepted or stored.finding.kind == Kind.ACCEPTED_INVALID
    return stored.finding, stored.case, replace(profile, size=size, report_accepted=strict)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_jobs(targets: list[Selected]) -> int:
    """One per core that this process may use, unless their workers, about 150 MB each, would not fit in memory."""
    return max(1, min(cores(), psutil.virtual_memory().available // ((len(targets) + 1) * (150 << 20))))
