"""Gives each finding its bug. One that has a bug keeps it, and the others join one by evidence or start their own."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from difftest.bugs.clues import stated_clues
from difftest.bugs.known import KnownBugs, new_bug_id
from difftest.bugs.sameness import reason_for_sameness
from difftest.results.errors import UsageError
from difftest.store import findings as stored
from difftest.store.finding import Finding
from difftest.store.findings import FindingStore


def grouped(settled: Sequence[Finding], others: Sequence[Finding], known: KnownBugs) -> list[Finding]:
    """Return the `others`, in their order, each with its bug. All must have clues.

    The `settled` findings are those of the same folder that have their bugs. One of the others that has a bug from
    elsewhere brings it along, unless that turns out to be one of these, or one of the corpus.
    """
    members = list(settled)
    kept = {finding.bug for finding in settled}
    in_corpus = {record.bug for record in known.records}
    done: dict[int, Finding] = {}
    for unit in _units(others):
        own = [others[position] for position in unit]
        tie = None
        if own[0].bug not in in_corpus:
            tie = _tie_to_corpus(own, known)
            if tie is None and own[0].bug not in kept:
                tie = _tie_to_findings(own, members, known)
        if tie is None and not own[0].bug:
            assert own[0].clues
            tie = new_bug_id(own[0].clues, {each.bug for each in members} | in_corpus), ""
        for position, finding in zip(unit, own):
            done[position] = _joined(finding, *tie) if tie else finding
            members.append(done[position])
    return [done[position] for position in range(len(others))]


def _units(findings: Sequence[Finding]) -> list[list[int]]:
    """The positions of the findings that stay together: each bug's, and then each loose finding alone.

    The plainest come first, since a bug takes in what needs more than its first finding does.
    """
    by_bug = defaultdict[str, list[int]](list)
    loose = []
    for position in sorted(range(len(findings)), key=lambda position: plainness(findings[position])):
        if findings[position].bug:
            by_bug[findings[position].bug].append(position)
        else:
            loose.append([position])
    return [*by_bug.values(), *loose]


def plainness(finding: Finding) -> tuple[bool, bool, int, int, str]:
    """A sort key that puts first the finding that shows its bug best."""
    is_explained = bool(finding.clues and finding.clues.edits)
    return not finding.reduced, not is_explained, len(finding.ops), len(finding.needs), finding.id


def _tie_to_corpus(findings: Sequence[Finding], known: KnownBugs) -> tuple[str, str] | None:
    """The bug of the corpus that these findings belong to, and the evidence. An entry that expects them comes first."""
    ties = [
        (not record.expects(each), record.bug, reason) for each in findings for record, reason in known.tied_to(each)
    ]
    return min(ties, key=lambda tie: tie[0])[1:] if ties else None


def _tie_to_findings(
    findings: Sequence[Finding], members: Sequence[Finding], known: KnownBugs
) -> tuple[str, str] | None:
    """The bug of the first member that accounts for one of the findings, and the evidence.

    A bug that the corpus does not know yet also takes in a finding that is plainer than its own.
    """
    in_corpus = {record.bug for record in known.records}
    for member in members:
        for finding in findings:
            assert member.clues and finding.clues
            reason = reason_for_sameness(member.clues, finding.clues)
            if not reason and member.bug not in in_corpus:
                reason = reason_for_sameness(finding.clues, member.clues)
            if reason:
                return member.bug, reason
    return None


def _joined(finding: Finding, bug: str, evidence: str) -> Finding:
    if finding.bug == bug:
        return finding
    former = sorted({*finding.former_bugs, finding.bug} - {"", bug})
    return replace(finding, bug=bug, former_bugs=former, evidence=finding.evidence or evidence)


def group_and_store(store: FindingStore, findings: Sequence[Finding], known: KnownBugs) -> tuple[list[Finding], str]:
    """Give findings their bugs, and record those in the store. Also return why that could not be written, or ""."""
    findings = [finding if finding.clues else _with_stated_clues(finding) for finding in findings]
    if not findings:
        return [], ""
    try:
        with store.locked():
            result = _grouped_in(store, findings, known)
            for finding in result:
                if Path(finding.path).resolve().parent == store.root.resolve():
                    stored.record_bug(finding)
    except OSError as error:
        return _grouped_in(store, findings, known), f"cannot write in {store.root}: {error.strerror}"
    except UsageError as error:
        return _grouped_in(store, findings, known), str(error)
    return result, ""


def _grouped_in(store: FindingStore, findings: Sequence[Finding], known: KnownBugs) -> list[Finding]:
    settled = store.with_bugs()
    by_path = {Path(finding.path).resolve(): finding for finding in settled}
    return grouped(settled, [_as_stored(each, by_path.get(Path(each.path).resolve())) for each in findings], known)


def _with_stated_clues(finding: Finding) -> Finding:
    """For a finding that an earlier release has written, as one in a resumed checkpoint may be."""
    return replace(finding, clues=stated_clues(finding))


def _as_stored(finding: Finding, on_disk: Finding | None) -> Finding:
    """Another run may have given the finding its bug meanwhile."""
    if on_disk is None:
        return finding
    return replace(finding, bug=on_disk.bug, former_bugs=on_disk.former_bugs, evidence=on_disk.evidence)
