"""What a run has done so far. Each job keeps one, and hands the parent what it has added."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from difftest.graph.validity import Problem
from difftest.results.coverage import Coverage, Distance
from difftest.results.finding import Finding, Signature
from difftest.results.outcome import Excused
from difftest.results.progress import Moment

STATUSES = ("passed", "failed", "unsupported", "undecided")
STANDINGS = ("new", "fixed", "known", "unchanged")

_Key = TypeVar("_Key")

MOST_DOWN = 0.1
"""The share of a run, in cases or in time, that a device may be down for. Beyond it the run is no pass."""


@dataclass(frozen=True)
class ShortcutUse:
    """In how many `cases` a shortcut was needed, and the largest `distance` that it excused."""

    cases: int
    distance: float


@dataclass
class TargetTally:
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

    def excuse_case(self, needed: Sequence[Excused]) -> None:
        for shortcut in {each.shortcut for each in needed}:
            self.excuse(shortcut, ShortcutUse(1, max(each.distance for each in needed if each.shortcut == shortcut)))

    def drain(self) -> "TargetTally":
        """Return what was counted since the last call."""
        news = TargetTally(self.version, _drained(self.counts), _drained(self.declined), self.error)
        news.on_cpu, news.excused, self.excused = _drained(self.on_cpu), self.excused, {}
        return news

    def record(self, coverage: Coverage) -> None:
        self.coverage = coverage
        self.counts[coverage.status] += 1

    @property
    def was_often_down(self) -> bool:
        return self.counts["down"] > MOST_DOWN * sum(self.counts[status] for status in STATUSES)

    @property
    def judged(self) -> int:
        """The cases with a verdict. Refusing a few invalid cases does not count: a target may refuse everything."""
        passed, failed, invalid = (self.counts[status] for status in ("passed", "failed", "invalid"))
        offered = sum(self.counts[status] for status in STATUSES)
        if 2 * invalid < offered:
            passed = max(0, passed - invalid)
        return passed + failed


@dataclass
class Tally:
    """`harness_errors` counts tracebacks of difftest's own code. `known` are ids that the corpus expects to fail.

    `cpus` are those on which a failure was seen.
    """

    targets: dict[str, TargetTally]
    cases: int = 0
    nodes: int = 0
    hits: Counter[Signature] = field(default_factory=Counter)
    filed: dict[Signature, Finding] = field(default_factory=dict)
    harness_errors: Counter[str] = field(default_factory=Counter)
    baseline: str | None = None
    known: set[str] = field(default_factory=set)
    cpus: dict[Signature, set[str]] = field(default_factory=dict)

    @staticmethod
    def empty(targets: Iterable[str]) -> "Tally":
        return Tally({name: TargetTally() for name in targets})

    def add(self, other: "Tally") -> None:
        self.cases += other.cases
        self.nodes += other.nodes
        self.hits.update(other.hits)
        self.filed.update(other.filed)
        self.harness_errors.update(other.harness_errors)
        for signature, cpus in other.cpus.items():
            self.cpus.setdefault(signature, set()).update(cpus)
        for name, theirs in other.targets.items():
            ours = self.targets.setdefault(name, TargetTally())
            ours.version, ours.error = ours.version or theirs.version, ours.error or theirs.error
            ours.counts.update(theirs.counts)
            ours.declined.update(theirs.declined)
            ours.on_cpu.update(theirs.on_cpu)
            for shortcut, use in theirs.excused.items():
                ours.excuse(shortcut, use)

    def hit(self, signature: Signature, cpu: str) -> None:
        self.hits[signature] += 1
        self.cpus.setdefault(signature, set()).add(cpu)

    def drain(self, filed_before: int) -> "Tally":
        """What was counted since the last call. The keys stay here, at zero, so that a repeat is still known as one."""
        news = Tally(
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
            return "unchanged"
        return "fixed" if finding.target == self.baseline else "known" if finding.id in self.known else "new"


def _drained(counter: Counter[_Key]) -> Counter[_Key]:
    counted = +counter
    counter.subtract(counted)
    return counted


@dataclass(frozen=True)
class Summary:
    """`required` are the targets that the user named. A `failure`, such as a full disk, ended the run."""

    tally: Tally
    seconds: float
    required: tuple[str, ...] = ()
    seed: int | None = None
    interrupted: bool = False
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    timeline: list[Moment] = field(default_factory=list)
    failure: str = ""
    resumable: bool = False
    distances: list[Distance] = field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        return self.tally.findings

    @property
    def targets(self) -> dict[str, TargetTally]:
        return self.tally.targets

    @property
    def invalid(self) -> bool:
        return any(problem.severity == "error" for problem in self.problems)

    @property
    def without_verdict(self) -> list[str]:
        """The targets that keep the run from being a pass.

        Those are the named ones that judged nothing, and any that was often down. In `check` they are also those that
        ran the file and are undecided, and all that read its format if none has a verdict: a translation does not vouch
        for the file.
        """
        targets = self.tally.targets
        covered = {name: target.coverage for name, target in targets.items() if target.coverage}
        readers = [name for name, c in covered.items() if c.untouched and c.untouched.result != "not given"]
        needed = {*self.required, *(name for name, c in covered.items() if c.ran_the_file or c.captured)}
        if not any(targets[name].judged for name in readers):
            needed.update(readers)
        lacking = {name for name in needed if not targets[name].judged}
        # A known bug at one node is no verdict on the unknown operators beside it.
        lacking.update(name for name, c in covered.items() if c.ran_the_file and c.unjudged)
        return [name for name, target in targets.items() if name in lacking or target.was_often_down]

    @property
    def exit_code(self) -> int:
        targets = self.tally.targets
        if self.invalid:
            return 2
        if self.failure or self.tally.harness_errors or any(targets[name].error for name in self.required):
            return 3
        found = {finding.target for finding in self.findings} | {self.tally.baseline}
        unexplained = any(target.counts["failed"] for name, target in targets.items() if name not in found)
        if unexplained or self.tally.unfiled or any(finding.standing == "new" for finding in self.findings):
            return 1
        judged = any(target.judged for name, target in targets.items() if name != self.tally.baseline)
        return 0 if judged and not self.without_verdict and not self.interrupted else 3
