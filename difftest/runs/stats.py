"""The counts of a run so far. Each fuzzing job keeps its own, and sends the manager what it has added to them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import TypeVar

from msgspec.structs import replace

from difftest.oracle.verdict import UsedShortcut
from difftest.results.status import MOST_DOWN, STANDINGS, STATUSES, Standing, Status
from difftest.runs.coverage import Coverage
from difftest.store.finding import Finding, Signature

_Key = TypeVar("_Key")


class Count(StrEnum):
    """What a run counts on each target, besides its cases by Status."""

    UNCONFIRMED = "unconfirmed"
    """Cases whose failure did not come back when they were run again. They also count as undecided."""

    INVALID = "invalid"
    """Cases that are invalid on purpose, unless the target does not support them. They also count under a Status."""

    RECOVERIES = "recoveries"
    """The times that a board failed its canary and then came back."""


@dataclass(frozen=True)
class ShortcutUse:
    """In how many `cases` a shortcut was needed, and the largest `distance` that it excused."""

    cases: int
    distance: float


@dataclass
class TargetCounts:
    """The part of a target's statistics that adds up over jobs and over resumed runs. A checkpoint stores it."""

    version: str = ""

    counts: Counter[Status | Count] = field(default_factory=Counter)
    """The cases by Status, and each Count. A case for which the device was down also counts as undecided."""

    declined: Counter[str] = field(default_factory=Counter)
    """Cases without a verdict, by the reason that was given."""

    on_cpu: Counter[str] = field(default_factory=Counter)
    """By operator, the cases in which it fell back from the device to the CPU."""

    excused: dict[str, ShortcutUse] = field(default_factory=dict)
    """By the shortcut's name."""

    def add(self, other: "TargetCounts") -> None:
        self.version = self.version or other.version
        self.counts.update(other.counts)
        self.declined.update(other.declined)
        self.on_cpu.update(other.on_cpu)
        for shortcut, use in other.excused.items():
            self._excuse(shortcut, use)

    def excuse_case(self, needed: Sequence[UsedShortcut]) -> None:
        """Count the shortcuts that one case needed, each once."""
        for shortcut in {each.shortcut for each in needed}:
            distance = max(each.distance for each in needed if each.shortcut == shortcut)
            self._excuse(shortcut, ShortcutUse(1, distance))

    def _excuse(self, shortcut: str, use: ShortcutUse) -> None:
        before = self.excused.get(shortcut, ShortcutUse(0, 0))
        self.excused[shortcut] = ShortcutUse(before.cases + use.cases, max(before.distance, use.distance))

    @property
    def offered(self) -> int:
        """The number of cases that the target was given."""
        return sum(self.counts[status] for status in STATUSES)

    @property
    def was_often_down(self) -> bool:
        return self.counts[Status.DOWN] > MOST_DOWN * self.offered

    @property
    def judged(self) -> int:
        """The number of cases with a verdict.

        A target that refuses everything passes each invalid case. So those passes count only where at least half of
        the cases are invalid.
        """
        passed, invalid = self.counts[Status.PASSED], self.counts[Count.INVALID]
        if 2 * invalid < self.offered:
            passed = max(0, passed - invalid)
        return passed + self.counts[Status.FAILED]


@dataclass
class TargetStats(TargetCounts):
    """All that a run has found out about one target."""

    error: str | None = None
    """Why the target could not run. A resumed run tries it again."""

    coverage: Coverage | None = None
    """What `check` established."""

    features: int = 0
    """The number of distinct features in the cases that the target accepted."""

    kernels: Counter[str] = field(default_factory=Counter)
    """By kernel, the cases in which the runtime was seen to run it. Only some cases are watched."""

    operators: dict[str, int] = field(default_factory=dict)
    """By operator, the cases that the target gave values for."""

    def record(self, coverage: Coverage) -> None:
        """Keep the result of `check`, and count it as one case."""
        self.coverage = coverage
        self.counts[coverage.status] += 1

    def only_counts(self) -> TargetCounts:
        return TargetCounts(**{each.name: getattr(self, each.name) for each in fields(TargetCounts)})

    def drain(self) -> "TargetStats":
        """Return what was counted since the last call, and start again from zero."""
        news = TargetStats(
            version=self.version,
            counts=_drained(self.counts),
            declined=_drained(self.declined),
            on_cpu=_drained(self.on_cpu),
            excused=self.excused,
            error=self.error,
        )
        self.excused = {}
        return news


@dataclass
class RunStats:
    """The statistics of a whole run: those of each target, and the failures that it met."""

    targets: dict[str, TargetStats]
    cases: int = 0

    nodes: int = 0
    """In all cases together."""

    hits: Counter[Signature] = field(default_factory=Counter)
    """How often each failure was seen."""

    filed: dict[Signature, Finding] = field(default_factory=dict)
    """The failures that have a finding's folder, in the order in which they got it."""

    harness_errors: Counter[str] = field(default_factory=Counter)
    """Exceptions in difftest's own code, by traceback."""

    baseline: str | None = None

    cpus: dict[Signature, set[str]] = field(default_factory=dict)
    """The CPUs on which each failure was seen."""

    @staticmethod
    def empty(targets: Iterable[str]) -> "RunStats":
        return RunStats({name: TargetStats() for name in targets})

    def add(self, other: "RunStats") -> None:
        self.cases += other.cases
        self.nodes += other.nodes
        self.hits.update(other.hits)
        self.filed.update(other.filed)
        self.harness_errors.update(other.harness_errors)
        for signature, cpus in other.cpus.items():
            self.cpus.setdefault(signature, set()).update(cpus)
        for name, theirs in other.targets.items():
            ours = self.targets.setdefault(name, TargetStats())
            ours.add(theirs)
            ours.error = ours.error or theirs.error

    def hit(self, signature: Signature, cpu: str) -> None:
        """Count one occurrence of a failure."""
        self.hits[signature] += 1
        self.cpus.setdefault(signature, set()).add(cpu)

    def drain(self, filed_before: int) -> "RunStats":
        """Return what was counted since the last call, at which `filed` had `filed_before` entries.

        The keys of the counters stay here, at zero, so that a repeat of a failure is still known as one.
        """
        news = RunStats(
            targets={name: target.drain() for name, target in self.targets.items()},
            cases=self.cases,
            nodes=self.nodes,
            hits=_drained(self.hits),
            filed=dict(list(self.filed.items())[filed_before:]),
            harness_errors=_drained(self.harness_errors),
            cpus=self.cpus,
        )
        self.cases = self.nodes = 0
        self.cpus = {}
        return news

    @property
    def unfiled(self) -> int:
        """The number of failures that got no finding's folder."""
        return sum(hits for signature, hits in self.hits.items() if signature not in self.filed)

    @property
    def findings(self) -> list[Finding]:
        """One finding for each folder, with the hits of all the signatures that were reduced to it.

        New findings come first, and among those the gravest.
        """
        by_path: dict[str, Finding] = {}
        for signature, finding in self.filed.items():
            standing = self._standing(signature, finding)
            earlier = by_path.get(finding.path) or replace(finding, hits=0, also_in=[], standing=standing)
            also_in = set[str]()
            if finding.reduced:
                ops = (op.removeprefix("qlinear_").removeprefix("integer_") for op in signature.ops)
                also_in = {*earlier.also_in, *ops} - {*finding.ops}
            by_path[finding.path] = replace(
                earlier,
                hits=earlier.hits + self.hits[signature],
                also_in=sorted(also_in),
                cpus=sorted({*earlier.cpus, *self.cpus.get(signature, ())}),
                standing=min(earlier.standing, standing, key=STANDINGS.index),
            )
        return by_urgency(by_path.values())

    def _standing(self, signature: Signature, finding: Finding) -> Standing:
        if finding.change:
            return Standing.CHANGED
        if self.baseline and not signature.differs:
            return Standing.UNCHANGED
        if finding.target == self.baseline:
            return Standing.FIXED
        if finding.entry:
            return Standing.KNOWN
        return Standing.NEW


def by_urgency(findings: Iterable[Finding]) -> list[Finding]:
    """Sort findings for a listing: by standing, new ones first, and then the gravest first."""
    return sorted(findings, key=lambda finding: (STANDINGS.index(finding.standing), finding.order))


def _drained(counter: Counter[_Key]) -> Counter[_Key]:
    """Return the counts above zero, and set them to zero in `counter`, which keeps its keys."""
    counted = +counter
    counter.subtract(counted)
    return counted
