"""`corpus add` and `corpus accept`, which write to the corpus."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from msgspec.structs import replace

from difftest import formats
from difftest.adapters.selection import select
from difftest.artifacts.sharing import Redactor
from difftest.bugs.clues import as_stated, clues_of
from difftest.bugs.grouping import grouped
from difftest.bugs.known import KnownBugs, Record
from difftest.bugs.sameness import reason_for_sameness
from difftest.bugs.titles import symptom
from difftest.commands.bugs.survey import folders_of
from difftest.commands.corpus.result import CorpusRun, Replayed
from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.graph import Case, Graph
from difftest.graph.stored import dumps
from difftest.results.errors import Unsupported, UsageError
from difftest.results.status import Kind
from difftest.store import entries, findings
from difftest.store.clues import Clues
from difftest.store.entries import Found
from difftest.store.finding import RANKS, Finding
from difftest.triage.examine import examine_again
from difftest.triage.replay import observe, with_recorded_values


def accept(workspace: Path, result: CorpusRun, per_version: bool) -> list[Replayed]:
    """Record the results that differ from what their entries expect, and return those rows.

    Entries that have changed get new clues, and older ones their first.
    """
    changed = [row for row in result.rows if row.is_news]
    for row in changed:
        entries.update(workspace / "corpus" / row.entry, {row.target: row.observed}, per_version)
    failing = {(row.entry, row.target.partition("@")[0]): row for row in result.rows if row.observed.failed}
    records = KnownBugs.load(workspace).records
    with closing(TesterPool(workspace=workspace, named=result.named)) as pool:
        for position, record in enumerate(records):
            own = failing.get((record.name, record.clues.target.partition("@")[0]))
            if record.entry and own and (own.has_changed or record.entry.expected.clues is None):
                records[position] = _with_todays_clues(record, own, records, pool)
    return changed


def _with_todays_clues(record: Record, row: Replayed, records: Sequence[Record], pool: TesterPool) -> Record:
    """Examine an entry and store its clues. One with neither a bug nor a cause joins another's bug if it fits."""
    entry = record.entry
    assert entry
    stated = replace(as_stated(record.clues), kind=Kind(row.observed.result))
    clues = examine_again(pool.get(row.target), PreparedCase(entry.case, entry.models), stated, pool) or stated
    bug = record.bug
    if not (entry.expected.bug or entry.expected.cause):
        examined = (other for other in records if other is not record and other.clues.is_examined)
        bug = next((other.bug for other in examined if reason_for_sameness(other.clues, clues)), bug)
    entries.update(entry.folder, {}, clues=clues, bug=bug)
    return Record(bug, clues, entry)


def add(
    workspace: Path,
    named: Sequence[Path],
    targets: Sequence[str],
    ticket: str,
    cause: str = "",
    out: Path = Path("reports"),
) -> Iterator[str]:
    """Make an entry of each finding, and of the public findings of each bug in `out`. Yield a line on each.

    The entry expects what the finding's target, and the `targets`, do with the case today.
    """
    loaded = [findings.load_unlinked(folder) for folder in folders_of(workspace, out, named)]
    redactor = Redactor(workspace)
    _refuse_intermittent([stored.finding for stored in loaded])
    if targets:
        select(workspace, targets)  # refuses a wrong name before anything runs
    known = KnownBugs.load(workspace)
    with closing(TesterPool(workspace=workspace, named=targets)) as testers:
        added: list[Finding] = []
        for stored in loaded:
            finding, prepared = redactor.finding(stored), PreparedCase(stored.case, stored.models)
            names = dict.fromkeys(targets if finding.target == "outputs" else [finding.target, *targets])
            if not names:
                raise UsageError(
                    f"{finding.path} was judged from captured outputs: say with --targets what is to run it"
                )
            seen = {}
            for name in names:
                tester = testers.get(name)
                seen[name] = with_recorded_values(tester, prepared, observe(tester, prepared)[0])
            finding = replace(finding, clues=_examined_clues(finding, prepared, testers))
            added += grouped(added, [finding], known) if not finding.bug else [finding]
            folder = _folder_for(workspace, added[-1], stored.case, known)
            own = {f: model for f, model in stored.models.items() if model != _exported(stored.case.graph, f)}
            if entries.create(folder, added[-1], stored.case, own, seen, _found(finding)):
                results = ", ".join(f"{observed.word} on {name}" for name, observed in seen.items())
                warning = " It may hold a private model's weights." if finding.private else ""
                yield f"Added {folder}: {results}.{warning}"
            else:
                yield f"{folder} is there already, and keeps its case and what it expects."
            if ticket or cause:
                entries.update(folder, {}, ticket=ticket, cause=cause)


def _examined_clues(finding: Finding, prepared: PreparedCase, pool: TesterPool) -> Clues:
    clues = clues_of(finding, prepared.case.graph)
    if clues.is_examined or finding.target == "outputs" or finding.kind == Kind.TIMEOUT:
        return clues
    return examine_again(pool.get(finding.target), prepared, clues, pool) or clues


def _folder_for(workspace: Path, finding: Finding, case: Case, known: KnownBugs) -> Path:
    """An entry has its finding's name, with a number if an entry of another bug has taken that."""
    folder, number = workspace / "corpus" / Path(finding.path).resolve().name, 1
    while entries.is_entry(folder):
        there = entries.load(folder)
        its, ours = there.expected.clues, finding.clues
        is_same_bug = all(record.bug == finding.bug for record in known.records if record.name == folder.name)
        if (reason_for_sameness(its, ours) if its and ours else is_same_bug) or dumps(there.case) == dumps(case):
            break
        number += 1
        folder = folder.with_name(f"{finding.id}.{number}")
    return folder


def _refuse_intermittent(chosen: Sequence[Finding]) -> None:
    if paths := [finding.path for finding in chosen if finding.rate]:
        raise UsageError(
            f"{', '.join(paths)}: an intermittent finding cannot be added. One lucky pass would count as a fix, and "
            "its id would hide the target's other intermittent failures. Keep it with `difftest export --as pytest`, "
            "or set its bug aside with `difftest bugs mark`. Nothing was added"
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
