"""What a fuzzing run is asked to do."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path

import psutil
from msgspec.structs import replace

from difftest.adapters.selection import SelectedTarget, require_trusted, select_against
from difftest.fuzzing.profiles import Profile, load_profile
from difftest.fuzzing.progress import Options
from difftest.graph import OPAQUE, Case
from difftest.reduce.reducer import TIME_BUDGET
from difftest.results.errors import UsageError
from difftest.results.status import Kind
from difftest.store import findings
from difftest.store.finding import Finding

_BLOCK = 32
"""Shards take turns at so many case numbers, since neighbours share their operators."""


@dataclass(frozen=True)
class Plan:
    """It has either `cases`, or `seconds` from `started` on the parent's monotonic clock. `around` is a finding's case.

    With `first_only`, it ends at the first finding. It is `private` around a case from a user's model. A `remote` job
    looks for the targets on its own machine.
    """

    targets: list[SelectedTarget]
    required: tuple[str, ...]
    seed: int
    cases: int | None
    seconds: float | None
    started: float
    profile: Profile
    reduce: bool
    out: Path
    around: Case | None = None
    first_only: bool = False
    baseline: str | None = None
    private: bool = False
    shard: tuple[int, int] = (1, 1)
    most_findings: float = float("inf")
    remote: bool = False

    @property
    def working_seconds(self) -> float:
        """A little less than all, to leave room for writing and closing."""
        return float("inf") if self.seconds is None else self.seconds - min(0.5, self.seconds / 10)

    @property
    def deadline(self) -> float:
        return self.started + self.working_seconds

    @property
    def _block(self) -> int:
        return 1 if self.cases and self.cases < 8 * _BLOCK * self.shard[1] else _BLOCK

    def number(self, index: int) -> int:
        """Of this shard's case `index`, in the whole campaign."""
        turn, within = divmod(index, self._block)
        return (turn * self.shard[1] + self.shard[0] - 1) * self._block + within

    @property
    def share(self) -> int | None:
        """How many of the `cases` are this shard's."""
        if self.cases is None:
            return None
        turns, rest = divmod(self.cases, self._block * self.shard[1])
        return turns * self._block + min(max(0, rest - self.number(0)), self._block)

    @property
    def time_budget(self) -> float | None:
        return min(TIME_BUDGET, (self.seconds or float("inf")) / 20) if self.reduce else None


def settled(options: Options) -> Options:
    """With a seed, a profile, and a time unless there are cases."""
    seed = secrets.randbelow(2**31) if options.seed is None else options.seed
    seconds = None if options.cases else options.seconds or 60.0
    return replace(
        options, seed=seed, seconds=seconds, profile="default" if options.profile is None else options.profile
    )


def plan_for(options: Options, workspace: Path, out: Path, started: float, most_findings: int, remote: bool) -> Plan:
    """From `settled` options."""
    assert options.seed is not None and options.profile is not None
    shard, baseline = options.shard or (1, 1), options.baseline
    if options.cases and options.cases < shard[1]:
        raise UsageError(f"--cases counts all shards together, so {shard[1]} shards need at least {shard[1]}")
    profile = load_profile(workspace, options.profile)
    narrower = {key: value for key in ("ops", "types", "size") if (value := getattr(options, key))}
    profile = replace(profile, feedback=profile.feedback and not options.no_feedback, **narrower)
    named, around, private = options.targets, None, False
    if options.around:
        finding, around, profile = _aim_at(Path(options.around), profile)
        if not named:
            require_trusted(workspace, [finding.target], [baseline])
        named, private = named or (finding.target,) * (finding.target != baseline), finding.private
    selected = select_against(workspace, named, baseline, here=not remote)
    return Plan(
        selected,
        tuple(choice.target.name for choice in selected) if baseline else named,
        options.seed,
        options.cases,
        options.seconds,
        started,
        profile,
        not options.no_reduce,
        out,
        around,
        baseline=baseline,
        private=private,
        shard=shard,
        most_findings=most_findings,
        remote=remote,
    )


def _aim_at(folder: Path, profile: Profile) -> tuple[Finding, Case, Profile]:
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


def default_jobs(targets: list[SelectedTarget]) -> int:
    """One per core that this process may use, unless their workers, about 150 MB each, would not fit in memory."""
    limits = [getattr(choice.target.definition, "max_jobs", None) or cores() for choice in targets]
    return max(1, min(cores(), sum(limits), psutil.virtual_memory().available // ((len(targets) + 1) * (150 << 20))))
