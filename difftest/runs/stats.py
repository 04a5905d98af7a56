"""What a run has done so far. Each job keeps one, and hands the parent what it has added."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from difftest.oracle.verdict import UsedShortcut
from difftest.results.status import MOST_DOWN, STANDINGS, STATUSES, Standing, Status
from difftest.runs.coverage import Coverage
from difftest.store.finding import Finding, Signature

_Key = TypeVar("_Key")


@dataclass(frozen=True)
class ShortcutUse:
    """In how many `cases` a shortcut was needed, and the largest `distance` that it excused."""

    cases: int
    distance: float


@dataclass
class TargetStats:
    """`counts` is by status. Two parts of "undecided" are also counted by themselves: "unconfirmed", whose alarm did
    not come back when rerun, and "down", for which the device gave no answer.

    "invalid" counts the cases with a planted defect, whatever their status. `features` is the number of distinct ones
    in the cases that the target accepted, and `kernels` counts the watched cases by what it ran. `operators`
    counts the cases that it gave values for, and `on_cpu` those in which one fell back from the device. "recoveries"
    are the times that a board failed its canary, and came back. `excused` is by the shortcut's name.
    """

    version: str = ""
    counts: Counter[str] = field(default_factory=Counter)
    declined: Counter[str] = field(default_factory=Counter)
    error: str | None = None
    coverage: Coverage | None = None
    features: int = 0
    kernels: Counter[str] = field(default_factory=Counter)
    operators: dict[str, int] = field(default_factory=dict)
    on_cpu: Counter[str] = field(default_factory=Counter)
    excused: dict[str, ShortcutUse] = field(default_factory=dict)

    def excuse(self, shortcut: str, use: ShortcutUse) -> None:
        before = self.excused.get(shortcut, ShortcutUse(0, 0))
        self.excused[shortcut] = ShortcutUse(before.cases + use.cases, max(before.distance, use.distance))

    def excuse_case(self, needed: Sequence[UsedShortcut]) -> None:
        for shortcut in {each.shortcut for each in needed}:
            self.excuse(shortcut, ShortcutUse(1, max(each.distance for each in needed if each.shortcut == shortcut)))

    def drain(self) -> "TargetStats":
        """Return what was counted since the last call."""
        news = TargetStats(self.version, _drained(self.counts), _drained(self.declined), self.error)
        news.on_cpu, news.excused, self.excused = _drained(self.on_cpu), self.excused, {}
        return news

    def record(self, coverage: Coverage) -> None:
        self.coverage = coverage
        self.counts[coverage.status] += 1

    @property
    def was_often_down(self) -> bool:
        return self.counts[Status.DOWN] > MOST_DOWN * sum(self.counts[status] for status in STATUSES)

    @property
    def judged(self) -> int:
        """The cases with a verdict. Refusing a few invalid cases does not count: a target may refuse everything."""
        passed, failed, invalid = (self.counts[status] for status in (Status.PASSED, Status.FAILED, "invalid"))
        offered = sum(self.counts[status] for status in STATUSES)
        if 2 * invalid < offered:
            passed = max(0, passed - invalid)
        return passed + failed


@dataclass
class RunStats:
    """`harness_errors` counts tracebacks of difftest's own code. `known` are ids that the corpus expects to fail.

    `cpus` are those on which a failure was seen.
    """

    targets: dict[str, TargetStats]
    cases: int = 0
    nodes: int = 0
    hits: Counter[Signature] = field(default_factory=Counter)
    filed: dict[Signature, Finding] = field(default_factory=dict)
    harness_errors: Counter[str] = field(default_factory=Counter)
    baseline: str | None = None
    known: set[str] = field(default_factory=set)
    cpus: dict[Signature, set[str]] = field(default_factory=dict)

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
            ours.version, ours.error = ours.version or theirs.version, ours.error or theirs.error
            ours.counts.update(theirs.counts)
            ours.declined.update(theirs.declined)
            ours.on_cpu.update(theirs.on_cpu)
            for shortcut, use in theirs.excused.items():
                ours.excuse(shortcut, use)

    def hit(self, signature: Signature, cpu: str) -> None:
        self.hits[signature] += 1
        self.cpus.setdefault(signature, set()).add(cpu)

    def drain(self, filed_before: int) -> "RunStats":
        """What was counted since the last call. The keys stay here, at zero, so that a repeat is still known as one."""
        news = RunStats(
            {name: target.drain() for name, target in self.targets.items()},
            self.cases,
            self.nodes,
            _drained(self.hits),
            dict(list(self.filed.items())[filed_before:]),
            _drained(self.harness_errors),
            cpus=self.cpus,
        )
        self.cases, self.nodes, self.cpus = 0, 0, {}
        return news

    @property
    def unfiled(self) -> int:
        """The failures that have no folder."""
        return sum(hits for signature, hits in self.hits.items() if signature not in self.filed)

    @property
    def findings(self) -> list[Finding]:
        """Signatures that reduced to the same folder are one finding. New ones come first, and the gravest of those."""
        merged: dict[str, Finding] = {}
        for signature, finding in self.filed.items():
            first = replace(finding, hits=0, also_in=[], standing=self._standing(signature, finding))
            earlier = merged.get(finding.path, first)
            merged[finding.path] = replace(
                earlier,
                hits=earlier.hits + self.hits[signature],
                also_in=sorted(
                    {*earlier.also_in, *(op.removeprefix("qlinear_").removeprefix("integer_") for op in signature.ops)}
                    - {*finding.ops}
                    if finding.reduced
                    else ()
                ),
                cpus=sorted({*earlier.cpus, *self.cpus.get(signature, ())}),
                standing=min(earlier.standing, first.standing, key=STANDINGS.index),
            )
        return sorted(merged.values(), key=lambda finding: (STANDINGS.index(finding.standing), finding.order))

    def _standing(self, signature: Signature, finding: Finding) -> str:
        if self.baseline and not signature.differs:
            return Standing.UNCHANGED
        return (
            Standing.FIXED
            if finding.target == self.baseline
            else Standing.KNOWN
            if finding.id in self.known
            else Standing.NEW
        )


def _drained(counter: Counter[_Key]) -> Counter[_Key]:
    counted = +counter
    counter.subtract(counted)
    return counted
