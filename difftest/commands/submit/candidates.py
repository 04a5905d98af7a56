"""Chooses the findings and corpus entries that `difftest file` considers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from difftest.artifacts.sharing import Redactor
from difftest.commands.submit.actions import Action, Verb
from difftest.execution.prepared import PreparedCase
from difftest.results.errors import UsageError
from difftest.results.status import Kind
from difftest.store import entries, findings
from difftest.store.entries import Entry
from difftest.store.finding import Finding
from difftest.store.findings import FindingStore, StoredFinding
from difftest.store.observation import Result
from difftest.triage.former_ids import FormerIds


@dataclass(frozen=True)
class Candidate:
    """A stored case that may be filed, or whose issue may get a comment."""

    id: str
    target: str
    prepared: PreparedCase
    result: Result | None = None
    """The kind of failure that it should show. None stands for any."""

    error: str | None = None
    finding: Finding | None = None
    """None for an entry of the corpus, which can only be commented on."""

    former_ids: tuple[str, ...] = ()
    """Other ids under which the same bug is stored here, and so may have been filed."""

    @property
    def is_intermittent(self) -> bool:
        return self.finding is not None and self.finding.rate is not None


def candidates(
    workspace: Path, out: Path, named: Sequence[Path], redactor: Redactor
) -> tuple[list[Candidate], list[Action]]:
    """Return the cases to consider, and an action for each that is left out.

    Those are the `named` findings. If none is named, they are the corpus, and the findings in `out` that hold nothing
    private.
    """
    in_out, damaged_findings = FindingStore(out).everything()
    in_corpus, damaged_entries = entries.load_all(entries.folders(workspace / "corpus"))
    if not (named or in_corpus or damaged_entries or out.is_dir()):
        raise UsageError(f"{out} is not a folder. Give the --out folder of `fuzz` or `merge`")
    stored = [findings.load_unlinked(path) for path in named] or in_out
    chosen, left_out = [], []
    if not named:
        left_out += [Action("", Verb.FAILED, message) for message in damaged_findings + damaged_entries]
    for each in stored:
        finding = redactor.finding(each)
        if finding.kind == Kind.DISAGREEMENT:
            reason = "a disagreement blames no runtime, so it has no tracker to go to"
            left_out.append(Action(finding.id, Verb.SKIPPED, reason))
        elif finding.private and not named:
            reason = "it may hold a private model's weights, so it is filed only when named"
            left_out.append(Action(finding.id, Verb.SKIPPED, reason))
        else:
            prepared = PreparedCase(each.case, each.models)
            chosen.append(Candidate(finding.id, finding.target, prepared, finding.kind, finding.title, finding))
    if not named:
        chosen += [_of_entry(entry) for entry in in_corpus if entry.expected.finding and entry.expected.expect]
    return _under_todays_ids(chosen, [*stored, *in_out], in_corpus, FormerIds(workspace)), left_out


def _of_entry(entry: Entry) -> Candidate:
    row = entry.expected.expect[0]
    candidate = Candidate(entry.expected.finding, row.target, PreparedCase(entry.case, entry.models))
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
