"""The bugs that a workspace's corpus knows: those of its entries, and those that users have marked."""

import hashlib
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from difftest.bugs.clues import runtime_of, stated_clues
from difftest.bugs.former_ids import FormerIds
from difftest.bugs.sameness import has_size_of, reason_for_sameness
from difftest.results.errors import UsageError
from difftest.results.status import Kind, Standing
from difftest.store import entries, marks
from difftest.store.clues import Clues
from difftest.store.entries import Entry
from difftest.store.finding import Finding, Mention
from difftest.store.marks import Mark

SAME_ENTRY = "it was compared with the corpus entry"


def new_bug_id(clues: Clues, taken: Collection[str] = ()) -> str:
    """The id of a bug whose first finding has these clues. One finding's id may stand for several behaviours."""
    is_small = not has_size_of(clues, math.inf)
    digests = (
        hashlib.sha256(repr((clues.finding, clues.edits[:1], clues.stack[:1], is_small, attempt)).encode()).hexdigest()
        for attempt in count()
    )
    return next(id for digest in digests if (id := f"{clues.runtime}-{digest[:6]}") not in taken)


@dataclass(frozen=True)
class Record:
    """One failure that the corpus has on record: an `entry`, or else one finding of a marked bug."""

    bug: str
    clues: Clues
    entry: Entry | None = None

    @property
    def name(self) -> str:
        return self.entry.folder.name if self.entry else ""

    def expects(self, finding: Finding | Mention) -> bool:
        """Whether the entry expects a failure of the finding's target and version.

        Without a row for that target, the row of its own counts, unless an earlier release ran its case right there.
        """
        if self.entry is None:
            return False
        row = self.entry.expected.of(finding.target, finding.version)
        was_legal = finding.target.partition("@")[0] in self.clues.passes_on and finding.version != self.clues.version
        if row is None and not was_legal:
            row = self.entry.expected.of(self.clues.target, finding.version)
        return row is not None and row.result in tuple(Kind)


@dataclass(frozen=True)
class KnownBugs:
    """What the corpus holds. `damaged` has a message for each file that cannot be read, which makes nothing known."""

    records: list[Record] = field(default_factory=list)
    marks: dict[str, Mark] = field(default_factory=dict)
    damaged: list[str] = field(default_factory=list)
    former: FormerIds | None = None

    @staticmethod
    def load(workspace: Path, targets: Collection[str] | None = None) -> "KnownBugs":
        """Read the corpus. With `targets`, only the entries of their runtimes are kept."""
        loaded, damaged = entries.load_all(entries.folders(workspace / "corpus"))
        known = KnownBugs.of_entries(workspace, loaded)
        runtimes = set(map(runtime_of, targets or ()))
        records = [record for record in known.records if targets is None or record.clues.runtime in runtimes]
        return replace(known, records=records, damaged=damaged + known.damaged)

    @staticmethod
    def of_entries(workspace: Path, loaded: Sequence[Entry]) -> "KnownBugs":
        """Take entries that are loaded already, and read the marks."""
        damaged = []
        try:
            marked = marks.load(workspace)
        except UsageError as error:
            marked, damaged = {}, [str(error)]
        records = _grouped([record for entry in loaded if (record := _record_of(entry))])
        records += [Record(bug, clues) for bug, mark in marked.items() for clues in mark.clues]
        return KnownBugs(records, marked, damaged, FormerIds(workspace))

    def tied_to(self, finding: Finding) -> Iterator[tuple[Record, str]]:
        """The records that are of the same bug as a finding, each with the evidence.

        An older entry has no clues from experiments. If the finding's run has made those, its result stands.
        """
        assert finding.clues
        for record in self.records:
            if finding.entry and record.name == finding.entry:
                yield record, reason_for_sameness(record.clues, finding.clues) or SAME_ENTRY
            elif record.entry and not record.clues.is_examined and finding.entry is not None:
                continue
            elif reason := reason_for_sameness(record.clues, finding.clues):
                yield record, reason
            elif record.entry and self.former and record.entry.expected.holds(finding, self.former.is_stored_as):
                yield record, "the same error under a former id"

    def standing_of(self, absent: Mention) -> Standing:
        """The standing today of a finding that a run mentions, but whose folder is not at hand."""
        if absent.standing != Standing.NEW:
            return absent.standing
        bug = self.original_of(absent.bug)
        if bug in self.marks and not self.marks[bug].of:
            return Standing(self.marks[bug].mark)
        is_known = any(each.clues.finding == absent.id and each.expects(absent) for each in self.records)
        return Standing.KNOWN if is_known else Standing.NEW

    def chain_from(self, bug: str) -> list[str]:
        """Follow the marks from a duplicate to the bug that stands for it, and list all on the way."""
        chain = [bug]
        while (mark := self.marks.get(chain[-1])) and mark.of and mark.of not in chain:
            chain.append(mark.of)
        return chain

    def original_of(self, bug: str) -> str:
        return self.chain_from(bug)[-1]

    def records_of(self, bug: str) -> list[Record]:
        """Those of a bug and of its duplicates."""
        return [record for record in self.records if self.original_of(record.bug) == bug]


def _record_of(entry: Entry) -> Record | None:
    """An older entry's clues are what its files state. One that no longer fails is known only by its finding's id."""
    expected = entry.expected
    if expected.clues:
        return Record(expected.bug, expected.clues, entry)
    target = expected.found.target if expected.found else None
    if finding := entries.as_finding(entry, target) or entries.as_finding(entry):
        return Record(expected.bug, stated_clues(finding, entry.case.graph), entry)
    if not (expected.finding and expected.expect):
        return None
    target = target or expected.expect[0].target
    runtime = runtime_of(target)
    clues = Clues(
        finding=expected.finding, target=target, version="", kind=Kind.MISMATCH, runtime=runtime, is_reduced=False
    )
    return Record(expected.bug, clues, entry)


def _grouped(records: list[Record]) -> list[Record]:
    """Give a bug to each entry that names none. Entries of one runtime with the same `cause` get the same one."""
    by_cause: dict[tuple[str, str], str] = {}
    grouped = []
    for record in sorted(records, key=lambda record: not record.bug):
        assert record.entry
        bug = record.bug or new_bug_id(record.clues)
        if cause := record.entry.expected.cause:
            bug = by_cause.setdefault((record.clues.runtime, cause), bug)
        grouped.append(replace(record, bug=bug))
    return grouped
