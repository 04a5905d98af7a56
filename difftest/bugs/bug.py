"""A bug as commands show it: its findings, its title, and whether it is news."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from difftest.bugs.grouping import group_and_store, plainness
from difftest.bugs.known import KnownBugs, Record
from difftest.bugs.sameness import reason_for_sameness
from difftest.bugs.titles import title_of
from difftest.results.status import STANDINGS, Standing
from difftest.store.clues import Clues
from difftest.store.finding import Finding, Rank
from difftest.store.findings import FindingStore


@dataclass(frozen=True)
class Bug:
    """One bug with those of its findings that are at hand. The first of them shows it best."""

    id: str
    findings: list[Finding]

    cause: str = ""
    ticket: str = ""
    """This and the `cause` are what its corpus entries record."""

    reason: str = ""
    """Why it has its mark."""

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def clues(self) -> Clues:
        assert self.first.clues
        return self.first.clues

    @property
    def title(self) -> str:
        return self.cause or title_of(self.first)

    @property
    def targets(self) -> list[str]:
        return sorted({finding.target for finding in self.findings})

    @property
    def status(self) -> Standing:
        """That of the finding which needs the most attention, but fixed only if all are. Unchanged counts as known."""
        failing = (finding.standing for finding in self.findings if finding.standing != Standing.FIXED)
        standing = min(failing, key=STANDINGS.index, default=Standing.FIXED)
        return Standing.KNOWN if standing == Standing.UNCHANGED else standing

    @property
    def change(self) -> str:
        return next((finding.change for finding in self.findings if finding.change), "")

    @property
    def rank(self) -> Rank:
        """That of its gravest finding. Where some are news, only those count."""
        news = [finding for finding in self.findings if finding.standing.fails_the_run]
        return min(news or self.findings, key=lambda finding: finding.order).rank

    @property
    def hits(self) -> int:
        return sum(finding.hits for finding in self.findings)

    def fails(self, fail_on: Rank | None = None) -> bool:
        """Whether it gives exit code 1. With `fail_on`, it must be of that rank or a graver one."""
        return self.status.fails_the_run and self.rank.reaches(fail_on)


def bugs_of(findings: Sequence[Finding], known: KnownBugs) -> list[Bug]:
    """Gather findings that have their bugs. One that is new becomes known, or takes its bug's mark, if evidence allows.

    New bugs come first, and among those the gravest.
    """
    by_bug = defaultdict[str, list[Finding]](list)
    for finding in findings:
        by_bug[known.original_of(finding.bug)].append(finding)
    bugs = [_bug(id, own, known) for id, own in by_bug.items()]
    return sorted(bugs, key=lambda bug: (STANDINGS.index(bug.status), bug.rank.gravity, bug.clues.runtime, bug.id))


def _bug(id: str, findings: list[Finding], known: KnownBugs) -> Bug:
    records, mark = known.records_of(id), known.marks.get(id)
    standing = Standing(mark.mark) if mark and not mark.of else Standing.KNOWN
    accounted = _accounted_for(findings, records, known, is_marked=standing != Standing.KNOWN)
    findings = [
        replace(finding, bug=id, standing=standing)
        if position in accounted and finding.standing in (Standing.NEW, Standing.KNOWN)
        else replace(finding, bug=id)
        for position, finding in enumerate(findings)
    ]
    findings.sort(key=lambda finding: (not finding.standing.fails_the_run, finding.private, plainness(finding)))
    expected = [record.entry.expected for record in records if record.entry]
    cause, ticket = _first(each.cause for each in expected), _first(each.ticket for each in expected)
    return Bug(id, findings, cause, ticket, mark.reason if mark else "")


def _accounted_for(findings: list[Finding], records: list[Record], known: KnownBugs, is_marked: bool) -> set[int]:
    """The positions of the findings that evidence ties to what the corpus has of their bug, directly or in steps.

    To be under a bug is not enough: that may rest on what the target did once, and no longer does.
    """
    accounted, regressed = [], set()
    for position, finding in enumerate(findings):
        tied = [record for record, _ in known.tied_to(finding) if any(record is each for each in records)]
        is_duplicate = any(record.entry is None for record in tied)
        if (tied and is_marked) or any(record.expects(finding) for record in (records if is_duplicate else tied)):
            accounted.append(position)
        elif tied:
            regressed.add(position)
    for position in accounted:  # which grows meanwhile
        for other, finding in enumerate(findings):
            ours, theirs = findings[position].clues, finding.clues
            assert ours and theirs
            is_comparable = ours.version == theirs.version and ours.is_examined and other not in regressed
            if other not in accounted and is_comparable and reason_for_sameness(ours, theirs):
                accounted.append(other)
    return set(accounted)


def _first(texts: Iterable[str]) -> str:
    return next(filter(None, texts), "")


def bugs_regardless_of_corpus(store: FindingStore, findings: Sequence[Finding]) -> list[Bug]:
    """For `check`, whose user wants to hear of any bug in their model, whether or not it is known."""
    return bugs_of(group_and_store(store, findings, KnownBugs())[0], KnownBugs())
