"""What `report` prints. Its pages come from overview.py."""

from collections.abc import Iterator
from pathlib import Path

from difftest.reports.overview import Overview
from difftest.reports.terminal import Text, counted

_SHORTFALLS_SHOWN = 10


def report_parts(overview: Overview, html: Path, markdown: Path) -> Iterator[Text]:
    for message in overview.damaged:
        yield Text(f"Could not be read: {message}", "yellow")
    for shortfall in overview.shortfalls[:_SHORTFALLS_SHOWN]:
        yield Text(shortfall, "yellow")
    if more := overview.shortfalls[_SHORTFALLS_SHOWN:]:
        yield Text(f"and {len(more)} more, which the pages have", "yellow")
    yield from (Text(note, "yellow") for note in overview.notes)
    found = f"{counted(len(overview.sections), 'bug')} in {counted(len(overview.rows), 'finding')}"
    yield Text(f"Wrote {html} and {markdown}, with {found}.")
    if private := sum(row.finding.private for row in overview.rows):
        yield Text(f"They show names and values of {counted(private, 'private finding')}.")
