"""How bugs are printed, for people and as JSON."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from difftest.bugs.bug import Bug
from difftest.reports.terminal import Text, counted, first_few, shortened
from difftest.results.status import Standing
from difftest.store.finding import RANKS

_TITLE_WIDTH = 150


def bug_line(bug: Bug) -> Text:
    """One line, such as "new  openvino-3fa1c2  wrong result, as if ...". A change is what matters of a known bug."""
    style = "bold red" if bug.status.fails_the_run and not bug.first.defect else "yellow"
    line = Text(f"{bug.status}  {bug.id}", style).append(f"  {shortened(bug.change or bug.title, _TITLE_WIDTH)}")
    line.no_wrap, line.overflow = True, "ellipsis"
    return line


def news_lines(bugs: Iterable[Bug]) -> Iterator[Text]:
    """Yield a line for each bug that is new, changed or fixed. The others are only counted."""
    return (bug_line(bug) for bug in bugs if bug.status.fails_the_run or bug.status == Standing.FIXED)


def bug_details(bug: Bug) -> Iterator[Text]:
    """Yield a bug's title in full, where it was seen, and its findings with the evidence for each."""
    yield Text(f"{bug.status}  {bug.id}", "bold red" if bug.status.fails_the_run else "yellow").append(f"  {bug.title}")
    facts = [
        RANKS[bug.rank],
        f"on {first_few(bug.targets)}",
        counted(bug.hits, "hit"),
        bug.change,
        bug.ticket,
        bug.reason,
    ]
    yield Text("  " + "; ".join(filter(None, facts)))
    for finding in bug.findings:
        yield Text(f"  {finding.path}" + (finding.evidence and f"  ({finding.evidence})"), "dim")


def listing_parts(bugs: Sequence[Bug], damaged: Iterable[str], notes: Iterable[str]) -> Iterator[Text]:
    """Yield what `difftest bugs` prints."""
    for bug in bugs:
        yield from (*bug_details(bug), Text())
    yield from (Text(f"Could not be read: {message}", "yellow") for message in damaged)
    yield from (Text(note, "yellow") for note in notes)
    closing = f"{bug_count(bugs)} in {counted(sum(len(bug.findings) for bug in bugs), 'finding')}."
    if any(bug.status == Standing.NEW for bug in bugs):
        closing += " `difftest corpus add BUG` accepts one, and `difftest bugs mark BUG` sets it aside."
    if any(bug.status == Standing.CHANGED for bug in bugs):
        closing += " `difftest corpus accept` records a change."
    yield Text(closing, "bold")


def bug_count(bugs: Sequence[Bug], has_baseline: bool = False) -> str:
    """Count bugs, as in "3 bugs (1 new, 2 known)". Without a baseline, all being new needs no brackets."""
    counts = Counter(bug.status for bug in bugs)
    parts = [f"{counts[status]} {status}" for status in Standing if counts[status] or status == Standing.NEW]
    total = counted(len(bugs), "bug")
    return f"{total} ({', '.join(parts)})" if len(parts) > 1 or has_baseline else total


def bug_objects(bugs: Iterable[Bug]) -> list[dict[str, Any]]:
    return [
        {
            "id": bug.id,
            "runtime": bug.clues.runtime,
            "title": bug.title,
            "kind": bug.first.kind,
            "status": bug.status,
            "targets": bug.targets,
            "findings": list(dict.fromkeys(finding.id for finding in bug.findings)),
            "explanation": bug.clues.explanation or None,
            "rank": RANKS[bug.rank],
            "hits": bug.hits,
            "paths": [finding.path for finding in bug.findings],
            "change": bug.change or None,
            "ticket": bug.ticket or None,
            "reason": bug.reason or None,
        }
        for bug in bugs
    ]
