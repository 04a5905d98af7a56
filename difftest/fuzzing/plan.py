"""Turns the options of `fuzz` into a plan: the targets, the profile, and this shard's cases."""

import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from msgspec.structs import replace

from difftest.adapters.selection import SelectedTarget, require_trusted, select_against
from difftest.bugs.known import KnownBugs
from difftest.fuzzing.profiles import Profile, load_profile
from difftest.fuzzing.run_state import Options
from difftest.graph import OPAQUE, Case
from difftest.reduce.reducer import TIME_BUDGET
from difftest.results.errors import UsageError
from difftest.results.status import Kind
from difftest.store import findings
from difftest.store.finding import Finding

_BLOCK = 32
"""Shards take turns in blocks of this many case numbers, since neighbouring cases share their operators."""

_WORKER_BYTES = 150 << 20
"""About how much memory a job takes, and each of its workers too."""


@dataclass(frozen=True)
class Plan:
    """All that the manager and its jobs need to know about a run. It has either `cases` or `seconds`."""

    targets: list[SelectedTarget]

    required: tuple[str, ...]
    """The targets that the user named. The run ends if one of them cannot run."""

    seed: int

    cases: int | None
    """The number of cases in all shards together."""

    seconds: float | None

    started: float
    """When the run began, on the manager's monotonic clock. A resumed run is backdated by the time that it has had."""

    profile: Profile
    reduce: bool
    out: Path

    around: Case | None = None
    """A finding's case, if the run draws siblings of it."""

    first_only: bool = False
    """Whether the run ends at its first finding."""

    baseline: str | None = None

    private: bool = False
    """Whether `around` comes from a user's model, so that the findings may hold its weights."""

    shard: tuple[int, int] = (1, 1)

    max_findings: float = float("inf")
    """The most new folders for each target."""

    known: KnownBugs = field(default_factory=KnownBugs)
    """What the corpus knows of these targets' runtimes. A job on another machine has no corpus of its own."""

    remote: bool = False
    """Whether the jobs run on other machines, where each must look for the targets' programs itself."""

    @property
    def working_seconds(self) -> float:
        """The time for testing cases: a little less than `seconds`, to leave room for writing and closing."""
        return float("inf") if self.seconds is None else self.seconds - min(0.5, self.seconds / 10)

    @property
    def deadline(self) -> float:
        return self.started + self.working_seconds

    @property
    def _block(self) -> int:
        """How many case numbers a shard takes in each turn. In a small run it is one, to keep the shards even."""
        return 1 if self.cases and self.cases < 8 * _BLOCK * self.shard[1] else _BLOCK

    def number(self, index: int) -> int:
        """The number, among the cases of all shards, of the case that this shard does at `index`."""
        turn, within = divmod(index, self._block)
        return (turn * self.shard[1] + self.shard[0] - 1) * self._block + within

    @property
    def share(self) -> int | None:
        """How many of the `cases` this shard does."""
        if self.cases is None:
            return None
        turns, rest = divmod(self.cases, self._block * self.shard[1])
        return turns * self._block + min(max(0, rest - self.number(0)), self._block)

    @property
    def time_budget(self) -> float | None:
        """The seconds that reducing one failure may take: at most a twentieth of the run. None if it is off."""
        return min(TIME_BUDGET, (self.seconds or float("inf")) / 20) if self.reduce else None


def with_defaults(options: Options) -> Options:
    """Fill in the defaults: a random seed, the default profile, and one minute unless `cases` is given."""
    seed = secrets.randbelow(2**31) if options.seed is None else options.seed
    seconds = None if options.cases else options.seconds or 60.0
    profile = "default" if options.profile is None else options.profile
    return replace(options, seed=seed, seconds=seconds, profile=profile)


def plan_for(options: Options, workspace: Path, out: Path, started: float, max_findings: int, remote: bool) -> Plan:
    """Make the plan for options that have their defaults filled in. Raises UsageError if they cannot work."""
    assert options.seed is not None and options.profile is not None
    shard, baseline = options.shard or (1, 1), options.baseline
    if options.cases and options.cases < shard[1]:
        raise UsageError(f"--cases counts all shards together, so {shard[1]} shards need at least {shard[1]}")
    profile = load_profile(workspace, options.profile)
    narrower = {key: value for key in ("ops", "types", "size") if (value := getattr(options, key))}
    profile = replace(profile, feedback=profile.feedback and not options.no_feedback, **narrower)
    named = options.targets
    around, private = None, False
    if options.around:
        finding, around, profile = _aim_at(Path(options.around), profile)
        private = finding.private
        if not named:
            require_trusted(workspace, [finding.target], [baseline])
            if finding.target != baseline:
                named = (finding.target,)
    selected = select_against(workspace, named, baseline, here=not remote)
    return Plan(
        targets=selected,
        required=tuple(choice.target.name for choice in selected) if baseline else named,
        seed=options.seed,
        cases=options.cases,
        seconds=options.seconds,
        started=started,
        profile=profile,
        reduce=not options.no_reduce,
        out=out,
        around=around,
        baseline=baseline,
        private=private,
        shard=shard,
        max_findings=max_findings,
        known=KnownBugs.load(workspace, [choice.target.name for choice in selected]),
        remote=remote,
    )


def _aim_at(folder: Path, profile: Profile) -> tuple[Finding, Case, Profile]:
    """Load the finding for `--around`. Return it, its case, and the profile widened to allow that case."""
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
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_jobs(targets: list[SelectedTarget]) -> int:
    """The default for --jobs: one for each core, or fewer if the targets or the free memory allow no more."""
    limits = [getattr(choice.target.definition, "max_jobs", None) or cores() for choice in targets]
    fit_in_memory = psutil.virtual_memory().available // ((len(targets) + 1) * _WORKER_BYTES)
    return max(1, min(cores(), sum(limits), fit_in_memory))
