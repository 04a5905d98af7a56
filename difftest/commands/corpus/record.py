"""`corpus add` and `corpus accept`, which write to the corpus."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from difftest import formats
from difftest.adapters.selection import select
from difftest.artifacts.describe import symptom
from difftest.artifacts.sharing import Redactor
from difftest.commands.corpus.result import CorpusRun, Replayed
from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.graph import Graph
from difftest.results.errors import Unsupported, UsageError
from difftest.store import entries, findings
from difftest.store.entries import Found
from difftest.store.finding import RANKS, Finding
from difftest.triage.replay import observe


def accept(workspace: Path, result: CorpusRun, per_version: bool) -> list[Replayed]:
    """Record the results that differ from what their entries expect, and return those rows."""
    changed = [
        row for row in result.rows if row.has_changed or row.expected != row.observed.result or row.has_former_title
    ]
    for row in changed:
        entries.update(workspace / "corpus" / row.entry, {row.target: row.observed}, per_version)
    return changed


def add(
    workspace: Path, folders: Sequence[Path], targets: Sequence[str], ticket: str, cause: str = ""
) -> Iterator[str]:
    """Make an entry of each finding, and yield a line on each for the user.

    The entry expects what the finding's target, and the `targets`, do with the case today.
    """
    loaded = [findings.load_unlinked(folder) for folder in folders]
    redactor = Redactor(workspace)
    _refuse_intermittent([stored.finding for stored in loaded])
    if targets:
        select(workspace, targets)  # refuses a wrong name before anything runs
    with closing(TesterPool(workspace=workspace, named=targets)) as testers:
        for stored in loaded:
            finding, prepared = redactor.finding(stored), PreparedCase(stored.case, stored.models)
            folder = workspace / "corpus" / Path(finding.path).resolve().name
            names = dict.fromkeys(targets if finding.target == "outputs" else [finding.target, *targets])
            if not names:
                raise UsageError(
                    f"{finding.path} was judged from captured outputs: say with --targets what is to run it"
                )
            seen = {name: observe(testers.get(name), prepared)[0] for name in names}
            own = {f: model for f, model in stored.models.items() if model != _exported(stored.case.graph, f)}
            if entries.create(folder, finding.id, stored.case, own, seen, _found(finding)):
                results = ", ".join(f"{observed.word} on {name}" for name, observed in seen.items())
                warning = " It may hold a private model's weights." if finding.private else ""
                yield f"Added {folder}: {results}.{warning}"
            else:
                yield f"{folder} is there already, and keeps its case and what it expects."
            if ticket or cause:
                entries.update(folder, {}, ticket=ticket, cause=cause)


def _refuse_intermittent(chosen: Sequence[Finding]) -> None:
    if paths := [finding.path for finding in chosen if finding.rate]:
        raise UsageError(
            f"{', '.join(paths)}: an intermittent finding cannot be added. One lucky pass would count as a fix, and "
            "its id would hide the target's other intermittent failures. Keep it with `difftest export --as pytest`. "
            "Nothing was added"
        )


def _found(finding: Finding) -> Found:
    """Summarize what a finding showed, for the catalogue."""
    settings = finding.diagnosis.vanishes if finding.diagnosis else []
    shown = textwrap.shorten(symptom(finding), 1000, placeholder=entries.CUT_SHORT)
    return Found(finding.target, finding.version, RANKS[finding.rank], shown, ", or ".join(settings))


def _exported(graph: Graph, format: str) -> bytes | None:
    """Return the model that difftest would write for the graph. An entry stores a file only if it is another."""
    with suppress(Unsupported):
        return formats.encode(graph, format)
    return None
