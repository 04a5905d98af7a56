"""Prints a model's problems and notes, for `check`, `lint` and `verify`."""

import re
from collections.abc import Iterator
from dataclasses import replace

from difftest.graph.validity import Problem
from difftest.reports.terminal import STYLES, Text, short_name


def _with_short_names(problem: Problem) -> Problem:
    node = problem.node and short_name(problem.node)[1:-1]  # without the quotes
    tensor = problem.tensor and short_name(problem.tensor)[1:-1]
    return replace(problem, node=node, tensor=tensor)


def problem_line(problem: Problem) -> Text:
    return Text().append(f"{problem.severity}: ", STYLES[problem.severity]).append(str(problem))


def problems_and_notes(notes: list[str], problems: list[Problem]) -> Iterator[Text]:
    """Yield a line for every error, then the warnings, then the notes.

    Warnings that differ only in their place and their numbers share one line.
    """
    yield from (problem_line(problem) for problem in problems if problem.severity == "error")
    alike: dict[str, list[Problem]] = {}
    for problem in problems:
        if problem.severity == "warning":
            alike.setdefault(re.sub(r"\d[\d.,e+-]*", "", problem.message), []).append(problem)
    for first, *others in alike.values():
        more = f" ({len(others)} more like this: `difftest lint` lists all)" if others else ""
        yield problem_line(_with_short_names(first)).append(more)
    yield from (Text(f"note: {note}") for note in notes)
