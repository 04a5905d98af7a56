"""What `lint` and `verify` print for people."""

import re
from collections.abc import Iterator
from dataclasses import replace

from rich.console import RenderableType

from difftest.commands.lint import LintResult
from difftest.commands.verify import Verification
from difftest.graph.validity import Problem
from difftest.reports.terminal import Text, counted, table

LISTED = 4
STYLES = {"passed": "green", "failed": "bold red", "error": "bold red", "warning": "yellow"}


def short_name(name: str) -> str:
    """Converters join the names of all that they fused. --json has them in full."""
    return repr(name if len(name) <= 70 else f"{name[:67]}...")


def some(names: list[str]) -> str:
    return ", ".join(names[:LISTED]) + (f" and {len(names) - LISTED} more" if len(names) > LISTED else "")


def _with_short_names(problem: Problem) -> Problem:
    node, tensor = (name and short_name(name)[1:-1] for name in (problem.node, problem.tensor))
    return replace(problem, node=node, tensor=tensor)


def _problem_line(problem: Problem) -> Text:
    return Text().append(f"{problem.severity}: ", STYLES[problem.severity]).append(str(problem))


def preamble(notes: list[str], problems: list[Problem]) -> Iterator[Text]:
    """Every error, the warnings with those that differ only in place and numbers folded into one, and the notes."""
    yield from (_problem_line(problem) for problem in problems if problem.severity == "error")
    alike: dict[str, list[Problem]] = {}
    for problem in problems:
        if problem.severity == "warning":
            alike.setdefault(re.sub(r"\d[\d.,e+-]*", "", problem.message), []).append(problem)
    for first, *others in alike.values():
        more = f" ({len(others)} more like this: `difftest lint` lists all)" if others else ""
        yield _problem_line(_with_short_names(first)).append(more)
    yield from (Text(f"note: {note}") for note in notes)


def lint_parts(result: LintResult) -> Iterator[RenderableType]:
    yield from map(_problem_line, result.problems)
    yield from preamble(result.notes, [])
    errors, others = len(result.errors), len(result.problems) - len(result.errors)
    yield Text(
        f"{counted(errors, 'error')} and {counted(others, 'warning')} in {counted(result.nodes, 'node')}.", "bold"
    )


def verify_parts(result: Verification) -> Iterator[RenderableType]:
    yield from preamble(result.notes, [])
    rows = table("max", "mean", "SQNR dB", "clipped", "", "operator", "tensor")
    for column in rows.columns[:4]:
        column.justify = "right"
    rows.columns[-1].overflow = "ellipsis"
    widest = max([result.tolerance, 1e-9, *(layer.max_error for layer in result.layers)])
    for layer in result.layers:
        style, ratio = (
            "red" * (layer.max_error > result.tolerance),
            "" if layer.sqnr_db is None else f"{layer.sqnr_db:.1f}",
        )
        bar = Text("#" * round(8 * layer.max_error / widest), style)
        rows.add_row(
            Text(f"{layer.max_error:.2f}", style),
            f"{layer.mean_error:.2f}",
            ratio,
            f"{layer.saturated:.1%}" * (layer.saturated > 0),
            bar,
            layer.op,
            Text(short_name(layer.tensor)[1:-1], no_wrap=True),
        )
    yield rows
    if result.not_verified:
        yield Text(f"Not verified: {some(result.not_verified)}", "yellow")
    scope = "with drift from the input on" if result.whole_model else "each on its own inputs"
    over = f"{len(result.over_tolerance)} of {counted(len(result.layers), 'layer')} over {result.tolerance:g} steps"
    yield Text(f"{over}, {scope}." if result.layers else "No layer could be verified.", "bold")
    if result.undecided:
        hint = "--waive NAME lets it pass without an operator that difftest does not know."
        yield Text(f"This is not a pass: {some(result.undecided)} could not be verified. {hint}", "bold")
