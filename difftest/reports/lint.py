"""What `lint` prints."""

from collections.abc import Iterator

from rich.console import RenderableType

from difftest.commands.lint import LintResult
from difftest.reports.problems import problem_line, problems_and_notes
from difftest.reports.terminal import Text, counted


def lint_parts(result: LintResult) -> Iterator[RenderableType]:
    yield from map(problem_line, result.problems)
    yield from problems_and_notes(result.notes, [])
    errors = counted(len(result.errors), "error")
    warnings = counted(len(result.problems) - len(result.errors), "warning")
    yield Text(f"{errors} and {warnings} in {counted(result.nodes, 'node')}.", "bold")
