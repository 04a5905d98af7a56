"""`difftest lint`: lists the problems of a model's quantization without running it."""

from dataclasses import dataclass

from difftest.graph.validity import Problem


@dataclass(frozen=True)
class LintResult:
    nodes: int
    problems: list[Problem]
    notes: list[str]

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    @property
    def exit_code(self) -> int:
        return 1 if self.errors else 0
