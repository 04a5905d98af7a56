"""Gathers the results of `corpus run` by bug."""

from collections.abc import Iterable

from msgspec.structs import replace

from difftest.bugs.bug import Bug, bugs_of
from difftest.bugs.clues import stated_clues
from difftest.bugs.known import KnownBugs, new_bug_id
from difftest.commands.corpus.result import Replayed, State
from difftest.results.status import Standing
from difftest.store import entries

_STANDINGS = {State.KNOWN: Standing.KNOWN, State.CHANGED: Standing.CHANGED, State.FIXED: Standing.FIXED}


def bugs_in(rows: Iterable[Replayed], known: KnownBugs) -> list[Bug]:
    """The bugs of the entries that fail or are fixed. A regression to a failure is new, whatever marks its bug has."""
    records = {record.name: record for record in known.records}
    expected, regressed = [], []
    for row in rows:
        record = records.get(row.entry)
        if row.state == State.REGRESSED and row.finding:
            clues = stated_clues(row.finding)
            is_back = record and record.clues.kind == clues.kind
            regressed.append(
                replace(row.finding, clues=clues, bug=record.bug if record and is_back else new_bug_id(clues))
            )
        elif row.state in _STANDINGS and record and record.entry and (finding := entries.as_finding(record.entry)):
            # An older entry's own text may quote the target's secrets.
            finding = replace(finding, message=row.observed.detail or row.observed.word)
            today = {"target": row.target, "version": row.observed.version, "change": row.change, "entry": row.entry}
            expected.append(
                replace(finding, bug=record.bug, clues=record.clues, standing=_STANDINGS[row.state], **today)
            )
    new = bugs_of(regressed, KnownBugs())
    return [*new, *(bug for bug in bugs_of(expected, known) if all(bug.id != each.id for each in new))]
