"""Reads an output folder's findings, and gathers them into bugs. `report`, `file` and `corpus add` start here too."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from difftest.artifacts.sharing import Redactor
from difftest.bugs.bug import Bug, bugs_of
from difftest.bugs.clues import clues_of
from difftest.bugs.grouping import group_and_store, grouped
from difftest.bugs.known import KnownBugs
from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.fuzzing import checkpoints
from difftest.reduce.reducer import TIME_BUDGET
from difftest.results.errors import TargetUnavailable, UsageError, unknown
from difftest.results.status import Kind, Standing
from difftest.runs import records
from difftest.runs.records import Run
from difftest.store.finding import Finding, Mention
from difftest.store.findings import FindingStore, StoredFinding
from difftest.triage.corpus_lookup import CorpusLookup
from difftest.triage.examine import examine_again, with_fitting_edits
from difftest.triage.stored_values import stored_evidence


@dataclass
class Survey:
    """An output folder as it is today. All texts of its findings and runs are redacted."""

    out: Path
    known: KnownBugs

    stored: dict[str, StoredFinding]
    """By the path of the finding's folder."""

    runs: list[Run]
    """The oldest first."""

    damaged: list[str]
    """A message for each finding or run record that cannot be read."""

    bugs: list[Bug] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def mentions(self) -> list[Mention]:
        """The findings that the latest `check` and `fuzz` runs met."""
        latest = (*records.latest(self.runs, "check"), *records.latest(self.runs, "fuzz"))
        return [mention for run in latest for mention in run.findings]

    @property
    def is_empty(self) -> bool:
        return not (self.stored or self.runs or self.damaged)

    @property
    def exit_code(self) -> int:
        if self.damaged or self.known.damaged:
            return 2
        return int(any(bug.fails() for bug in self.bugs))

    def bug(self, name: str) -> Bug:
        """The bug of this id, or that once had it. Raises UsageError if there is none."""
        for bug in self.bugs:
            ids = {
                bug.id,
                *(id for each in bug.findings for id in (*each.former_bugs, self.stored[each.path].finding.bug)),
            }
            if name and name in ids:
                return bug
        raise UsageError(f"{self.out}: {unknown('bug', name, [bug.id for bug in self.bugs])}")


def survey(workspace: Path, out: Path) -> Survey:
    """Gather the findings by the clues that they have. Nothing is run or written."""
    found, findings = _read(workspace, out)
    settled = [finding for finding in findings if finding.bug]
    found.bugs = _bugs(found, grouped(settled, findings, found.known))
    if older := sum(each.finding.clues is None for each in found.stored.values()):
        found.notes.append(f"findings not yet examined: {older}. `difftest bugs` does that, and may join their bugs")
    return found


def examined_survey(workspace: Path, out: Path, announce: Callable[[int], None] = lambda count: None) -> Survey:
    """Make the experiments that findings still lack, and store the bug of each. `announce` gets their number first."""
    found, findings = _read(workspace, out)
    lacking = [position for position, finding in enumerate(findings) if _lacks_experiments(found.stored[finding.path])]
    if lacking:
        announce(len(lacking))
    with closing(TesterPool(workspace=workspace)) as pool:
        unavailable: dict[str, str] = {}
        for position in lacking:
            findings[position] = _examined(findings[position], found.stored[findings[position].path], pool, unavailable)
        changed = {each.id for run in found.runs for each in run.findings if each.standing == Standing.CHANGED}
        findings = [_looked_up_again(each, found.known, pool) if each.id in changed else each for each in findings]
    found.notes += [f"{name} cannot run, so its findings were not examined: {why}" for name, why in unavailable.items()]
    findings, trouble = group_and_store(FindingStore(out), findings, found.known)
    if trouble:
        found.notes.append(f"the bugs are not stored: {trouble}")
    for finding in findings:
        found.stored[finding.path] = dataclasses.replace(found.stored[finding.path], finding=finding)
    found.bugs = _bugs(found, findings)
    return found


def folders_of(workspace: Path, out: Path, named: Sequence[Path]) -> list[Path]:
    """Turn the names of findings and bugs into findings' folders. A bug gives only its public ones.

    A name that is no path here is looked up in `out`.
    """
    found: Survey | None = None
    folders = []
    for name in named:
        if name.exists() or len(name.parts) != 1 or not FindingStore(out).root.is_dir():
            folders.append(name)
        elif (FindingStore(out).root / name).is_dir():
            folders.append(FindingStore(out).root / name)
        else:
            found = found or examined_survey(workspace, out)
            own = found.bug(str(name)).findings
            if all(each.private for each in own):
                raise UsageError(
                    f"{name} has only findings that may hold a private model's weights. Name one: {own[0].path}"
                )
            folders += [Path(each.path) for each in own if not each.private]
    return list(dict.fromkeys(folders))


def _read(workspace: Path, out: Path) -> tuple[Survey, list[Finding]]:
    """Also return the findings, each with clues, and with the standing that the latest runs gave it."""
    stored, damaged = FindingStore(out).everything()
    runs, damaged_runs = checkpoints.with_killed_runs(out)
    redactor = Redactor(workspace)
    by_path = {each.finding.path: each for each in stored}
    ordered = sorted(map(redactor.run, runs.values()), key=lambda run: run.ended)
    found = Survey(out, KnownBugs.load(workspace), by_path, ordered, damaged + damaged_runs)
    findings = []
    for each in stored:
        finding = redactor.finding(each)
        findings.append(replace(finding, clues=clues_of(finding, each.case.graph)))
    findings = records.as_in_runs(findings, found.mentions)
    marks = (Standing.WONTFIX, Standing.INVALID)  # those may have been taken back since
    return found, [replace(each, standing=Standing.NEW) if each.standing in marks else each for each in findings]


def _bugs(found: Survey, findings: list[Finding]) -> list[Bug]:
    """A finding counts as fixed if the latest runs did not meet it, and its entries in the corpus expect no failure."""
    met = {mention.id for mention in found.mentions}

    def today(finding: Finding) -> Finding:
        tied = [record for record, _ in found.known.tied_to(finding)] if finding.id not in met else []
        if tied and all(record.entry and not record.expects(finding) for record in tied):
            return replace(finding, standing=Standing.FIXED)
        return finding

    return bugs_of([today(finding) for finding in findings], found.known)


def _lacks_experiments(stored: StoredFinding) -> bool:
    finding = stored.finding
    if finding.rate or finding.kind == Kind.DISAGREEMENT or finding.target == "outputs":
        return False
    return finding.clues is None


def _examined(finding: Finding, stored: StoredFinding, pool: TesterPool, unavailable: dict[str, str]) -> Finding:
    """If the case does not fail here, as on another processor it may not, its stored values are all there is."""
    assert finding.clues
    clues = None
    try:
        tester = pool.get(finding.target)
        if finding.reduced and finding.kind != Kind.TIMEOUT:
            clues = examine_again(tester, PreparedCase(stored.case, stored.models), finding.clues, pool)
    except TargetUnavailable as error:
        unavailable[finding.target] = str(error)
    return replace(finding, clues=clues or with_fitting_edits(finding.clues, stored_evidence(stored)))


def _looked_up_again(finding: Finding, known: KnownBugs, pool: TesterPool) -> Finding:
    """A run's record says that a bug has changed, but not how, nor whether the corpus has accepted that since."""
    with suppress(TargetUnavailable):
        finding = CorpusLookup(known, pool, TIME_BUDGET).applied(pool.get(finding.target), finding)
        name = Path(finding.path).name  # an entry that was made from it has been accepted with its new values
        if not finding.entry and any(record.name == name and record.bug == finding.bug for record in known.records):
            finding = replace(finding, entry=name)
        return replace(finding, standing=Standing.CHANGED if finding.change else Standing.NEW)
    return finding
