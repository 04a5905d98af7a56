"""The corpus as a page: one row for each cause."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from difftest.adapters.registry import known_targets
from difftest.artifacts.rendering import templates
from difftest.results.errors import UsageError
from difftest.store import entries
from difftest.store.entries import Entry, Found
from difftest.store.finding import INTERMITTENT, RANKS
from difftest.store.folders import read


@dataclass(frozen=True)
class Cause:
    """`found` and `kind` are those of the gravest of its entries. `links` lead to all, by name."""

    runtime: str
    text: str
    kind: str
    found: Found
    links: dict[str, str]


@dataclass(frozen=True)
class Catalogue:
    """`counts` are by rank."""

    text: str
    counts: Counter[str]
    damaged: list[str]


def catalogue(workspace: Path, out: Path) -> Catalogue:
    """An entry whose failures have all been accepted as fixed is left out."""
    loaded, damaged = entries.load_all(entries.folders(workspace / "corpus"))
    if not (loaded or damaged):
        raise UsageError("corpus/ has no entries. Add one with `difftest corpus add FINDING`")
    targets, groups = known_targets(workspace), dict[tuple[str, str], list[tuple[Entry, Found, str]]]()
    for entry in loaded:
        for row in entry.expected.failures[:1]:
            plain = RANKS[{"mismatch": 0, "crash": 1, "timeout": 1}.get(row.result, 3)]
            found = entry.expected.found or Found(row.target, "", plain, row.error or "")
            target = targets.get(found.target.partition("@")[0])
            runtime = target.package or target.definition.adapter if target and target.is_vendors else found.target
            text = entry.expected.cause or entry.folder.name
            groups.setdefault((runtime, text), []).append((entry, found, row.result))
    causes = []
    for (runtime, text), group in sorted(groups.items()):
        group.sort(key=lambda each: RANKS.index(each[1].rank))
        links = {e.folder.name: quote(os.path.relpath(e.folder, (workspace / out).parent)) for e, *_ in group}
        causes.append(Cause(runtime, text, group[0][2], group[0][1], links))
    runtimes = sorted({cause.runtime for cause in causes})
    used = {cause.found.rank for cause in causes}
    ranks = [rank for rank in RANKS if rank != INTERMITTENT or rank in used]  # `corpus add` takes none of those
    about = workspace / "corpus" / "README.md"
    preface = read(about).decode("utf-8-sig", "replace").strip() if about.exists() else ""
    text = (
        templates("difftest.reports")
        .get_template("catalogue.md.j2")
        .render(causes=causes, ranks=ranks, runtimes=runtimes, preface=preface)
    )
    return Catalogue(text, Counter(cause.found.rank for cause in causes), damaged)
