"""What `merge` prints."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import RenderableType

from difftest.commands.merge import Merged
from difftest.reports.bugs import bug_count
from difftest.reports.runs import bugs_and_counts
from difftest.reports.terminal import Text, counted


def merged_parts(merged: Merged, out: Path) -> Iterator[RenderableType]:
    yield from bugs_and_counts(merged.targets, merged.bugs)
    for warning in (*(f"Could not be read: {message}" for message in merged.damaged), *merged.gaps, *merged.notes):
        yield Text(warning, "yellow")
    source = f"{counted(merged.cases, 'case')} of {counted(len(merged.runs), 'run')}"
    closing = f"Merged into {out}: {bug_count(merged.bugs)} in {counted(len(merged.findings), 'finding')} from {source}"
    if repeats := merged.read - len(merged.findings):
        closing += f", without {counted(repeats, 'repeat')}"
    yield Text(f"{closing}.", "bold")
