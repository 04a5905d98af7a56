"""The result of a finished `fuzz` or `check` run, and its exit code."""

from dataclasses import dataclass, field

from difftest.bugs.bug import Bug
from difftest.graph.validity import Problem
from difftest.oracle.difference import Distance
from difftest.results.status import Status
from difftest.runs.stats import RunStats, TargetStats, by_urgency
from difftest.store.finding import Finding, Rank

Moment = tuple[float, int, int, int]
"""A point on a run's timeline: the seconds so far, and the numbers of cases, features and findings by then."""


@dataclass(frozen=True)
class Summary:
    """The result of a finished `fuzz` or `check` run.

    `required` are the targets that the user named. `failure` is what ended the run early, such as a full disk.
    `problems` are what is wrong with a checked model, and `distances` say how far the targets' outputs are apart.
    """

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
    bugs: list[Bug] = field(default_factory=list)

    fail_on: Rank | None = None
    """The least grave rank of a bug that gives exit code 1. Without one, any does."""

    @property
    def findings(self) -> list[Finding]:
        """The findings of all bugs, new ones first."""
        return by_urgency(finding for bug in self.bugs for finding in bug.findings)

    @property
    def targets(self) -> dict[str, TargetStats]:
        return self.stats.targets

    @property
    def invalid(self) -> bool:
        """Whether the checked model is invalid."""
        return any(problem.severity == "error" for problem in self.problems)

    @property
    def without_verdict(self) -> list[str]:
        """The targets that keep the run from being a pass.

        Those are the named ones that judged nothing, and any that was often down. `check` adds those that ran the
        user's file and are undecided. If no target of the file's own format has a verdict, it adds all of those too,
        since a verdict on a translation says nothing about the file.
        """
        targets = self.stats.targets
        coverages = {name: target.coverage for name, target in targets.items() if target.coverage}
        must_judge = set(self.required)
        must_judge.update(name for name, coverage in coverages.items() if coverage.ran_the_file or coverage.captured)
        of_own_format = [name for name, coverage in coverages.items() if coverage.was_given_the_file]
        if not any(targets[name].judged for name in of_own_format):
            must_judge.update(of_own_format)
        lacking = {name for name in must_judge if not targets[name].judged}
        # A known bug at one node is no verdict on the unknown operators beside it.
        lacking.update(name for name, coverage in coverages.items() if coverage.ran_the_file and coverage.unjudged)
        return [name for name, target in targets.items() if name in lacking or target.was_often_down]

    @property
    def exit_code(self) -> int:
        """The command's exit code: 0 if all was judged and nothing is new, 1 for a new bug, 2 for an invalid
        model, and 3 if the run was incomplete.
        """
        targets = self.stats.targets
        if self.invalid:
            return 2
        if self.failure or self.stats.harness_errors or any(targets[name].error for name in self.required):
            return 3
        explained = {finding.target for finding in self.findings} | {self.stats.baseline}
        unexplained = any(target.counts[Status.FAILED] for name, target in targets.items() if name not in explained)
        if unexplained or self.stats.unfiled or any(bug.fails(self.fail_on) for bug in self.bugs):
            return 1
        judged = any(target.judged for name, target in targets.items() if name != self.stats.baseline)
        return 0 if judged and not self.without_verdict and not self.interrupted else 3
