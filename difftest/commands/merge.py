"""`difftest merge`: brings the output folders of shards, or of any runs, together in one."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from difftest.artifacts.sharing import Copy, Redactor
from difftest.bugs.bug import Bug, bugs_of
from difftest.bugs.clues import clues_of
from difftest.bugs.grouping import grouped
from difftest.bugs.known import KnownBugs
from difftest.bugs.sameness import reason_for_sameness
from difftest.fuzzing import checkpoints
from difftest.results.errors import UsageError
from difftest.results.status import Standing
from difftest.runs import records as run_records
from difftest.runs import shortfalls
from difftest.runs.records import Run
from difftest.runs.shortfalls import Shortfall
from difftest.runs.stats import TargetStats, by_urgency
from difftest.store import findings
from difftest.store.finding import Finding, Mention, Rank
from difftest.store.findings import FindingStore, StoredFinding
from difftest.store.folders import as_usage_error


@dataclass(frozen=True)
class Merged:
    """The result of `merge`."""

    runs: list[Run]
    targets: dict[str, TargetStats]
    bugs: list[Bug]

    read: int
    """The number of findings that were merged, before they were deduplicated."""

    shortfalls: list[Shortfall]
    """The ways in which this is less than a whole campaign."""

    damaged: list[str]
    """A message for each file or folder that could not be read."""

    left_out: list[Mention]
    """Findings that the runs met, but that the merged folder lacks."""

    fail_on: Rank | None = None
    """The least grave rank of a bug that gives exit code 1. Without one, any does."""

    @property
    def findings(self) -> list[Finding]:
        return by_urgency(finding for bug in self.bugs for finding in bug.findings)

    @property
    def cases(self) -> int:
        return sum(run.cases for run in self.runs)

    @property
    def gaps(self) -> list[str]:
        """The shortfalls that mean that not everything was judged, and so give exit code 3."""
        return [each.text for each in self.shortfalls if each.status == 3]

    @property
    def notes(self) -> list[str]:
        """The other shortfalls."""
        return [each.text for each in self.shortfalls if each.status != 3]

    @property
    def exit_code(self) -> int:
        if self.damaged:
            return 2
        has_new = any(bug.fails(self.fail_on) for bug in self.bugs)
        return max([int(has_new), *(each.status for each in self.shortfalls)])


@dataclass
class _Sources:
    """What the folders to be merged hold. `own` are the names of the records that are in the merged folder already."""

    findings: list[StoredFinding] = field(default_factory=list)
    records: dict[str, Run] = field(default_factory=dict)
    own: set[str] = field(default_factory=set)
    damaged: list[str] = field(default_factory=list)


@dataclass
class _Copied:
    """What became of the sources' findings."""

    merged: list[Finding] = field(default_factory=list)

    withheld: list[Finding] = field(default_factory=list)
    """Private findings, which were not copied."""

    notes: list[str] = field(default_factory=list)
    """What was left out of the copies."""

    refused: list[str] = field(default_factory=list)
    """A message for each file that could not be read."""


def merge(
    workspace: Path,
    folders: Sequence[Path],
    out: Path,
    redactor: Redactor,
    private: bool = False,
    fail_on: Rank | None = None,
) -> Merged:
    """Merge the findings and the records of runs in `folders` into `out`.

    The sources are left as they are, and merging them again changes nothing. Unless `private` is set, a user's models
    stay behind: their findings, their names and their layers. So do boards' logs, which can show them.
    """
    sources = _read(folders, out)
    records = {name: redactor.run(run if private else run.without_model()) for name, run in sources.records.items()}
    settled = FindingStore(out).with_bugs()
    copied = _copy_findings(sources.findings, out, redactor, private)
    damaged = sources.damaged + copied.refused
    with as_usage_error(out):
        _write_records(out, records, sources.own, [redactor.text(message) for message in damaged])

    mentions = [mention for run in records.values() for mention in run.findings]
    absent = _absent_findings(mentions, copied)
    known = KnownBugs.load(workspace)
    merged = _with_bugs(FindingStore(out), settled, run_records.as_in_runs(copied.merged, mentions), known)
    private_bugs = bugs_of(grouped([], run_records.as_in_runs(copied.withheld, mentions), known), known)
    withheld = run_records.standings(Mention.of(each, each.standing) for bug in private_bugs for each in bug.findings)
    standings = run_records.standings(absent)
    left_out = [replace(each, standing=standings[each.id]) for each in {each.id: each for each in absent}.values()]
    left_out = [replace(each, standing=withheld.get(each.id) or known.standing_of(each)) for each in left_out]
    runs = [run for run in records.values() if run.command not in ("verify", "merge")]
    undone = shortfalls.missing_shards(runs)
    for run in records.values():
        undone += shortfalls.of_run(run)
    if not any(target.judged for run in runs for target in run.targets.values()):
        undone.append(Shortfall("nothing was judged", 3))
    undone += shortfalls.of_absent_findings([each for each in left_out if each.id not in withheld])
    undone += _of_withheld(list(withheld.values()), any(bug.fails(fail_on) for bug in private_bugs))
    undone += [Shortfall(note, 0) for note in copied.notes]
    return Merged(
        runs=runs,
        targets=run_records.totals(runs),
        bugs=bugs_of(merged, known),
        read=len(sources.findings) - len(copied.withheld),
        shortfalls=undone,
        damaged=damaged + known.damaged,
        left_out=left_out,
        fail_on=fail_on,
    )


def _with_bugs(store: FindingStore, settled: list[Finding], merged: list[Finding], known: KnownBugs) -> list[Finding]:
    """Make one bug of those that the sources had under different ids. `settled` is what the store held before.

    A finding of an earlier release keeps no bug until `difftest bugs` has examined it.
    """
    result = grouped(settled, merged, known)
    with as_usage_error(store.root), store.locked():
        for before, finding in zip(merged, result):
            if before.bug or (before.clues and before.clues.is_examined):
                findings.record_bug(finding)
    return result


def _absent_findings(mentions: Sequence[Mention], copied: _Copied) -> list[Mention]:
    """The findings that the runs mention and the merged folder lacks, and the withheld ones that no run mentions."""
    merged = {finding.id for finding in copied.merged}
    mentioned = {mention.id for mention in mentions}
    absent = [mention for mention in mentions if mention.id not in merged]
    return absent + [Mention.of(finding, Standing.NEW) for finding in copied.withheld if finding.id not in mentioned]


def _of_withheld(standings: Sequence[Standing], fails: bool) -> list[Shortfall]:
    """A shortfall for the private findings that were not copied, given the standing of each."""
    if not standings:
        return []
    new = sum(standing.fails_the_run for standing in standings)
    text = f"private findings left out: {len(standings)}, of which {new} new. They may hold a model's weights"
    return [Shortfall(f"{text}. --include-private merges them too", int(fails))]


def _read(folders: Sequence[Path], out: Path) -> _Sources:
    """Read the findings and records of each distinct folder. Raises UsageError for one that has neither."""
    sources = _Sources()
    for folder in {folder.resolve(): folder for folder in folders}.values():
        stored, damaged_findings = FindingStore(folder).everything()
        records, damaged_records = checkpoints.with_killed_runs(folder)
        if not (stored or records or damaged_findings or damaged_records):
            cause = "holds no findings and no runs" if folder.is_dir() else "is not a folder"
            raise UsageError(f"{folder} {cause}. Give the --out folder of each shard")
        sources.findings += stored
        sources.damaged += damaged_findings + damaged_records
        for name, run in records.items():
            # A run that was resumed may be in several folders, at several stages. The furthest counts.
            if name in sources.records and _progress(sources.records[name]) > _progress(run):
                continue
            sources.records[name] = run
            if folder.resolve() == out.resolve():
                sources.own.add(name)
            else:
                sources.own.discard(name)
    return sources


def _progress(run: Run) -> tuple[int, bool]:
    """How far a run had come: its cases, and whether it had finished."""
    return run.cases, not (run.killed or run.interrupted)


def _write_records(out: Path, records: dict[str, Run], own: set[str], damaged: list[str]) -> None:
    """Write the runs' records to `out`, as one group. Only the fields that a report needs are copied.

    What could not be read is listed in a record of the merge itself, so that `report` names it too.
    """
    group = max(records, default="0")
    for name, run in records.items():
        if name in own and not run.killed:
            run_records.set_group(out, name, group)
        else:
            run_records.write(out, name, replace(run, group=group))
    name = f"{group.removesuffix('-merge')}-merge"
    if damaged:
        ended = max((run.ended for run in records.values()), default="")
        notes = [f"could not read {each}" for each in damaged]
        run_records.write(out, name, Run("merge", ended, notes=notes, group=group))
    elif name not in records:
        (out / "runs" / f"{name}.json").unlink(missing_ok=True)


def _copy_findings(stored: Sequence[StoredFinding], out: Path, redactor: Redactor, private: bool) -> _Copied:
    """Write one folder to `out` for each finding and runtime version. Private ones are copied only with `private`."""
    store, copied = FindingStore(out), _Copied()
    by_id = defaultdict[str, list[list[StoredFinding]]](list)
    for each in stored:
        finding = redactor.finding(each)
        if finding.private and not private and not Path(finding.path).resolve().is_relative_to(store.root.resolve()):
            copied.withheld.append(replace(finding, clues=clues_of(finding, each.case.graph)))
            continue
        groups = by_id[finding.id]
        if same := next((group for group in groups if _is_repeat(redactor.finding(group[0]), finding)), None):
            same.append(each)
        else:
            groups.append([each])
    store.prepare()
    logs_left_out = 0
    with as_usage_error(out):
        for group in chain.from_iterable(by_id.values()):
            finding, copy = _merge_group(store, group, redactor, with_board_log=private)
            copied.merged.append(finding)
            copied.notes += copy.notes
            copied.refused += copy.refused
            if copy.withholds_log and not Path(finding.path, findings.BOARD_LOG).exists():
                logs_left_out += 1
    if logs_left_out:
        copied.notes.append(
            f"board logs left out: {logs_left_out}. They may show any model that the board ran. "
            "--include-private merges them too"
        )
    return copied


def _merge_group(
    store: FindingStore, group: list[StoredFinding], redactor: Redactor, with_board_log: bool
) -> tuple[Finding, Copy]:
    """Merge findings of one id and version into one folder, with the best of their cases and the hits of all.

    If the store has a folder that is as good already, only its counts change.
    """
    chosen = min(group, key=_preference)
    best, copy = redactor.finding(chosen), redactor.copy(chosen, with_board_log)
    with store.locked():
        present = [redactor.finding(findings.load(folder)) for folder in store.folders(best.id)]
        as_good = [other for other in present if _can_stand_for(other, best)]
        finding = as_good[-1] if as_good else store.put(best, copy.files)
    hits = Counter[str]()
    for each in group:
        hits |= Counter(each.hits_by_run)  # a run that is in several folders counts once
    finding = replace(
        finding,
        hits=max(1, hits.total()),
        also_in=sorted({op for each in group for op in each.finding.also_in}),
        cpus=sorted({cpu for each in group for cpu in each.finding.cpus}),
        former_bugs=sorted({*finding.former_bugs, *(each.finding.bug for each in group)} - {"", finding.bug}),
        clues=clues_of(finding, chosen.case.graph),
    )
    store.count_hits(finding, hits)
    return finding, copy


def _preference(stored: StoredFinding) -> tuple[bool, bool, int, int]:
    """A sort key that puts the best case first: public, reduced, the latest of its id in its folder, and smallest."""
    finding = stored.finding
    suffix = re.search(r"\.(\d+)$", finding.path)
    number = int(suffix[1]) if suffix else 1
    return finding.private, not finding.reduced, -number, len(stored.case.graph.nodes)


def _is_repeat(one: Finding, other: Finding) -> bool:
    """Whether two findings with one id are of the same version, and no experiment tells them apart."""
    ours, theirs = one.clues, other.clues
    if ours and theirs and not (reason_for_sameness(ours, theirs) and reason_for_sameness(theirs, ours)):
        return False
    return one.version == other.version


def _can_stand_for(present: Finding, new: Finding) -> bool:
    """Whether a finding in the merged folder is a repeat of a new one, and no less reduced or public."""
    return _is_repeat(present, new) and present.reduced >= new.reduced and (new.private or not present.private)
