"""The result of a finished `fuzz` or `check` run, and its exit code."""

from dataclasses import dataclass, field

from difftest.graph.validity import Problem
from difftest.oracle.difference import Distance
from difftest.results.status import Standing, Status
from difftest.runs.stats import RunStats, TargetStats
from difftest.store.finding import Finding

Moment = tuple[float, int, int, int]
"""Seconds, cases, features and findings."""


@dataclass(frozen=True)
class Summary:
    """`required` are the targets that the user named. A `failure`, such as a full disk, ended the run."""

    stats: RunStats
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
        return self.stats.findings

    @property
    def targets(self) -> dict[str, TargetStats]:
        return self.stats.targets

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
        targets = self.stats.targets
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
        targets = self.stats.targets
        if self.invalid:
            return 2
        if self.failure or self.stats.harness_errors or any(targets[name].error for name in self.required):
            return 3
        found = {finding.target for finding in self.findings} | {self.stats.baseline}
        unexplained = any(target.counts[Status.FAILED] for name, target in targets.items() if name not in found)
        if unexplained or self.stats.unfiled or any(finding.standing == Standing.NEW for finding in self.findings):
            return 1
        judged = any(target.judged for name, target in targets.items() if name != self.stats.baseline)
        return 0 if judged and not self.without_verdict and not self.interrupted else 3
