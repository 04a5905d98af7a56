"""Chooses the findings and corpus entries that `difftest file` considers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from difftest.artifacts.sharing import Redactor
from difftest.bugs.bug import bugs_of
from difftest.bugs.clues import clues_of
from difftest.bugs.former_ids import FormerIds
from difftest.bugs.grouping import grouped
from difftest.bugs.known import KnownBugs
from difftest.commands.bugs.survey import examined_survey, folders_of
from difftest.commands.submit.actions import Action, Verb
from difftest.execution.prepared import PreparedCase
from difftest.results.errors import UsageError
from difftest.results.status import Kind
from difftest.store import findings
from difftest.store.entries import Entry
from difftest.store.finding import Finding
from difftest.store.findings import FindingStore, StoredFinding
from difftest.store.observation import Result


@dataclass(frozen=True)
class Candidate:
    """A stored case that may be filed, or whose issue may get a comment."""

    id: str
    bug: str
    target: str
    prepared: PreparedCase
    result: Result | None = None
    """The kind of failure that it should show. None stands for any."""

    error: str | None = None
    finding: Finding | None = None
    """None for an entry of the corpus, which can only be commented on."""

    former_ids: tuple[str, ...] = ()
    """Other ids under which the same finding is stored here, and so may have been filed."""

    ticket: str = ""
    """The one that the corpus records of its bug."""

    shares_its_id: bool = False
    """Whether an earlier finding of another bug has the same id. A ticket under that id is then not this one's."""

    @property
    def key(self) -> str:
        """The id under which a new ticket lists it."""
        return self.bug if self.shares_its_id else self.id

    @property
    def is_intermittent(self) -> bool:
        return self.finding is not None and self.finding.rate is not None


def candidates(
    workspace: Path, out: Path, named: Sequence[Path], redactor: Redactor
) -> tuple[list[Candidate], list[Action]]:
    """Return the cases to consider, the best of each bug first, and an action for each that is left out.

    Those are the `named` findings and bugs. If none is named, they are the corpus, and the findings in `out` that hold
    nothing private.
    """
    found = examined_survey(workspace, out)
    known = found.known
    if not (named or known.records or known.damaged or out.is_dir()):
        raise UsageError(f"{out} is not a folder. Give the --out folder of `fuzz` or `merge`")
    stored, bugs = found.stored, found.bugs
    chosen, left_out = [], []
    if named:
        stored = {each.finding.path: each for each in map(findings.load_unlinked, folders_of(workspace, out, named))}
        own = [_with_clues(redactor.finding(each), each) for each in stored.values()]
        bugs = bugs_of(grouped([each for bug in found.bugs for each in bug.findings], own, known), known)
    else:
        left_out += [Action("", Verb.FAILED, message) for message in FindingStore(out).everything()[1] + known.damaged]
    for bug in bugs:
        for finding in bug.findings:
            if reason := _reason_to_skip(finding, known, is_named=bool(named)):
                left_out.append(Action(finding.id, Verb.SKIPPED, reason, bug.id))
                continue
            prepared = PreparedCase(stored[finding.path].case, stored[finding.path].models)
            candidate = Candidate(finding.id, bug.id, finding.target, prepared, finding.kind, finding.title, finding)
            chosen.append(replace(candidate, ticket=bug.ticket))
    in_corpus = [(record.entry, known.original_of(record.bug)) for record in known.records if record.entry]
    if not named:
        chosen += [
            _of_entry(entry, bug) for entry, bug in in_corpus if entry.expected.finding and entry.expected.expect
        ]
    # The first folder of an id has that very name, and later ones have a number too.
    owners = {Path(finding.path).name: bug.id for bug in found.bugs for finding in bug.findings}
    owners |= {entry.folder.name: bug for entry, bug in in_corpus}
    chosen = [replace(each, shares_its_id=owners.get(each.id, each.bug) != each.bug) for each in chosen]
    everything = [*stored.values(), *found.stored.values()]
    return _under_todays_ids(chosen, everything, [entry for entry, _ in in_corpus], FormerIds(workspace)), left_out


def _with_clues(finding: Finding, stored: StoredFinding) -> Finding:
    return structs.replace(finding, clues=clues_of(finding, stored.case.graph))


def _reason_to_skip(finding: Finding, known: KnownBugs, is_named: bool) -> str:
    if finding.kind == Kind.DISAGREEMENT:
        return "a disagreement blames no runtime, so it has no tracker to go to"
    if finding.bug in known.marks and not known.marks[finding.bug].of:
        return f"it is marked {known.marks[finding.bug].mark}"
    if finding.private and not is_named:
        return "it may hold a private model's weights, so it is filed only when named"
    return ""


def _of_entry(entry: Entry, bug: str) -> Candidate:
    row = entry.expected.expect[0]
    candidate = Candidate(entry.expected.finding, bug, row.target, PreparedCase(entry.case, entry.models))
    return replace(candidate, result=row.result, error=row.error) if row.result in tuple(Kind) else candidate


def _under_todays_ids(
    chosen: Sequence[Candidate], stored: Sequence[StoredFinding], corpus: Sequence[Entry], former: FormerIds
) -> list[Candidate]:
    """Give each candidate its bug's current id, and list the ids that older findings and entries used for it."""
    former_ids: dict[str, set[str]] = {}
    todays_ids: dict[str, str] = {}
    folders = [each.finding for each in stored]
    older = [each for each in folders if not each.former]
    for finding in (each for each in folders if each.former):
        same = {old.id for old in older if former.is_stored_as(finding, old.id, old.message, [old.title])}
        same |= {entry.expected.finding for entry in corpus if entry.expected.holds(finding, former.is_stored_as)}
        former_ids.setdefault(finding.id, set()).update(same - {finding.id})
        todays_ids |= dict.fromkeys(same, finding.id)
    renamed = []
    for candidate in chosen:
        id = candidate.id if candidate.id in former_ids else todays_ids.get(candidate.id, candidate.id)
        renamed.append(replace(candidate, id=id, former_ids=tuple(sorted(former_ids.get(id, ())))))
    return renamed
