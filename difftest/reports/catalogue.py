"""The page of `corpus catalogue`, with one row for each bug in the corpus."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from difftest.adapters.registry import known_targets
from difftest.adapters.target import Target
from difftest.artifacts.rendering import templates
from difftest.bugs.known import KnownBugs
from difftest.results.errors import UsageError
from difftest.results.status import Kind
from difftest.store import entries
from difftest.store.entries import Found
from difftest.store.finding import INTERMITTENT, RANKS
from difftest.store.folders import read

_RANK_OF_KIND: dict[str, int] = {Kind.MISMATCH: 0, Kind.CRASH: 1, Kind.TIMEOUT: 1}
"""For an entry that records no rank: an index into RANKS. Any other kind ranks as an error."""


@dataclass(frozen=True)
class Cause:
    """A row of the catalogue: the entries of one `bug`.

    `kind` and `found` are those of the most severe entry. `links` has each entry's relative URL, by its name.
    """

    bug: str
    runtime: str
    text: str
    kind: str
    found: Found
    links: dict[str, str]


@dataclass(frozen=True)
class Catalogue:
    """The page in Markdown, the number of bugs by rank, and a message for each entry that cannot be read."""

    text: str
    counts: Counter[str]
    damaged: list[str]


class _Failure(NamedTuple):
    """The first failure that an entry expects."""

    folder: Path
    kind: str
    found: Found
    cause: str
    explanation: str


def catalogue(workspace: Path, out: Path) -> Catalogue:
    """Build the page, with links that work from the file `out`. An entry that expects no failure is left out."""
    loaded, damaged = entries.load_all(entries.folders(workspace / "corpus"))
    if not (loaded or damaged):
        raise UsageError("corpus/ has no entries. Add one with `difftest corpus add FINDING`")
    known = KnownBugs.of_entries(workspace, loaded)
    causes = _causes(known, known_targets(workspace), (workspace / out).parent)
    counts = Counter(cause.found.rank for cause in causes)
    # `corpus add` refuses intermittent findings, so that column would nearly always be empty.
    ranks = [rank for rank in RANKS if rank != INTERMITTENT or rank in counts]
    readme = workspace / "corpus" / "README.md"
    preface = read(readme).decode("utf-8-sig", "replace").strip() if readme.exists() else ""
    runtimes = sorted({cause.runtime for cause in causes})
    template = templates("difftest.reports").get_template("catalogue.md.j2")
    return Catalogue(
        template.render(causes=causes, ranks=ranks, runtimes=runtimes, preface=preface), counts, damaged + known.damaged
    )


def _causes(known: KnownBugs, targets: Mapping[str, Target], page_folder: Path) -> list[Cause]:
    """Make a row of each bug that an entry expects to fail, unless it is marked invalid."""
    groups: dict[str, list[_Failure]] = {}
    for record in known.records:
        if record.entry and record.entry.expected.failures:
            expected = record.entry.expected
            row = expected.failures[0]
            found = expected.found or Found(row.target, "", RANKS[_RANK_OF_KIND.get(row.result, 3)], row.error or "")
            failure = _Failure(record.entry.folder, row.result, found, expected.cause, record.clues.explanation)
            groups.setdefault(known.original_of(record.bug), []).append(failure)
    causes = []
    for bug, group in groups.items():
        mark = known.marks.get(bug)
        if mark and mark.mark == "invalid":
            continue
        group.sort(key=lambda failure: (RANKS.index(failure.found.rank), failure.folder.name))
        texts = [*(each.cause for each in group), *(each.explanation and f"As if {each.explanation}" for each in group)]
        text = next(filter(None, texts), group[0].folder.name) + (" (wontfix)" if mark else "")
        links = {failure.folder.name: quote(os.path.relpath(failure.folder, page_folder)) for failure in group}
        causes.append(
            Cause(bug, _runtime_of(group[0].found.target, targets), text, group[0].kind, group[0].found, links)
        )
    return sorted(causes, key=lambda cause: (cause.runtime, cause.text))


def _runtime_of(name: str, targets: Mapping[str, Target]) -> str:
    """Return the runtime behind a vendor's target. Any other target is a runtime of its own."""
    target = targets.get(name.partition("@")[0])
    if target and target.capabilities.is_vendor_runtime:
        return target.package or target.definition.adapter
    return name
