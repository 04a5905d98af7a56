"""Finds the corpus entry that a new finding belongs to, and checks that the entry's bug is still what it was."""

from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from difftest.adapters.titles import MEMORY_CORRUPTION
from difftest.bugs.clues import siblings_of
from difftest.bugs.known import KnownBugs, Record
from difftest.bugs.sameness import reason_for_sameness
from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.results.errors import Stopped, TargetUnavailable
from difftest.results.status import Kind, Status
from difftest.store.clues import Clues
from difftest.store.finding import Finding
from difftest.triage.accounting import accounts_for
from difftest.triage.examine import examine_again
from difftest.triage.replay import observe


class CorpusLookup:
    """Looks up the findings of one job. It runs each entry at most once on each target, and only if it matters.

    An older entry has no clues from experiments, so those are made here. Each gets `seconds`.
    """

    def __init__(self, known: KnownBugs, pool: TesterPool, seconds: float) -> None:
        self._known, self._pool, self._seconds = known, pool, seconds
        self._examined: dict[str, Record] = {}
        self._changes: dict[tuple[str, str], str] = {}

    def applied(self, tester: Tester, finding: Finding) -> Finding:
        """Return the finding with its `entry`, and that entry's `change`. If the run ends first, it stays as it is."""
        with suppress(Stopped):
            entry, change = self._look_up(tester, finding)
            return structs.replace(finding, entry=entry, change=change)
        return finding

    def hides(self, clues: Clues, failure: RunResult) -> bool:
        """Whether the finding with these clues is of a known bug that does not account for this repeat of it."""
        examined = [
            each.clues for each in self._known.records if each.clues.is_examined and each.clues.runtime == clues.runtime
        ]
        tied = [known for known in examined if reason_for_sameness(known, clues)]
        return bool(tied) and not any(accounts_for(known, examined, failure) for known in tied)

    def _look_up(self, tester: Tester, finding: Finding) -> tuple[str, str]:
        """An entry that is tied to the finding and unchanged makes it known. One that has changed makes it changed.

        So does a changed one that only has its id, since the change may be what keeps the evidence from agreeing.
        """
        changed = "", ""
        for record in self._candidates(finding):
            is_tied = self._is_tied(tester, record, finding)
            if is_tied or record.clues.finding == finding.id:
                if change := self._change_in(tester, record):
                    changed = record.name, f"corpus/{record.name} has changed: {change}"
                elif is_tied:
                    return record.name, ""
        return changed

    def _candidates(self, finding: Finding) -> list[Record]:
        """The entries that expect a failure of this target, the likeliest and the cheapest first."""
        assert finding.clues
        clues = finding.clues
        records = [
            each for each in self._known.records if each.clues.runtime == clues.runtime and each.expects(finding)
        ]

        def order(record: Record) -> tuple[bool, bool, bool]:
            its = record.clues
            return its.finding != finding.id, not its.is_examined, set(its.operators).isdisjoint(clues.operators)

        return sorted(records, key=order)

    def _is_tied(self, tester: Tester, record: Record, finding: Finding) -> bool:
        assert finding.clues and record.entry
        if self._known.former and record.entry.expected.holds(finding, self._known.former.is_stored_as):
            return True
        if not record.clues.is_examined and record.clues.kind == finding.kind != Kind.TIMEOUT:
            record = self._with_experiments(tester, record)
        return bool(reason_for_sameness(record.clues, finding.clues))

    def _with_experiments(self, tester: Tester, record: Record) -> Record:
        assert record.entry
        if record.name not in self._examined and (own := self._tester_of(record, tester)):
            prepared = PreparedCase(record.entry.case, record.entry.models)
            clues = examine_again(own, prepared, record.clues, self._pool, self._seconds)
            self._examined[record.name] = replace(record, clues=clues or record.clues)
        return self._examined.get(record.name, record)

    def _tester_of(self, record: Record, tester: Tester) -> Tester | None:
        """The tester on which the entry's own case fails: this one, or that of a sibling target."""
        name = tester.target.name
        if record.clues.target in (name, name.partition("@")[0]):
            return tester
        if record.clues.target in siblings_of(name):
            return self._pool.built_in(record.clues.target)
        return None

    def _change_in(self, tester: Tester, record: Record) -> str:
        """Say how the entry's own case differs from its record. A hang takes too long, and damage shows by chance."""
        own = self._tester_of(record, tester)
        if own is None or record.clues.kind == Kind.TIMEOUT or record.clues.error == MEMORY_CORRUPTION:
            return ""
        key = record.name, own.target.name
        if key not in self._changes:
            self._changes[key] = ""
            with suppress(TargetUnavailable):
                if _change(own, record):  # an earlier case may have damaged the worker
                    own.restart()
                    self._changes[key] = _change(own, record)
        return self._changes[key]


def _change(tester: Tester, record: Record) -> str:
    entry = record.entry
    assert entry
    observed, _ = observe(tester, PreparedCase(entry.case, entry.models))
    row = entry.expected.of(tester.target.name, tester.version)
    if row is None or row.result not in tuple(Kind) or (observed.result == Status.UNDECIDED and observed.detail):
        return ""
    return entry.expected.change_in(row, observed) if observed.result == row.result else f"it now gives {observed}"
