"""Brings the output folders of shards, or of any runs, together."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from difftest.artifacts.sharing import Copy, Redactor
from difftest.fuzzing import checkpoints
from difftest.results.errors import UsageError
from difftest.results.status import STANDINGS, Standing
from difftest.runs import records as run_records
from difftest.runs import shortfalls
from difftest.runs.records import Run
from difftest.runs.shortfalls import Shortfall
from difftest.runs.stats import TargetStats
from difftest.store import entries, findings
from difftest.store.finding import Finding, Mention
from difftest.store.findings import FindingStore, StoredFinding
from difftest.store.folders import naming


@dataclass(frozen=True)
class Merged:
    """`read` counts the merged findings before they were deduplicated.

    `shortfalls` say why this is less than a whole campaign. `left_out` are findings that the merged folder lacks.
    """

    runs: list[Run]
    targets: dict[str, TargetStats]
    findings: list[Finding]
    read: int
    shortfalls: list[Shortfall]
    damaged: list[str]
    left_out: list[Mention]

    @property
    def cases(self) -> int:
        return sum(run.cases for run in self.runs)

    @property
    def gaps(self) -> list[str]:
        return [each.text for each in self.shortfalls if each.status == 3]

    @property
    def notes(self) -> list[str]:
        return [each.text for each in self.shortfalls if each.status != 3]

    @property
    def exit_code(self) -> int:
        if self.damaged:
            return 2
        has_new = any(finding.standing == Standing.NEW for finding in self.findings)
        return max([int(has_new), *(each.status for each in self.shortfalls)])


@dataclass
class _Sources:
    """What the folders hold. `own` are the names of the records that are in the merged folder already."""

    findings: list[StoredFinding] = field(default_factory=list)
    records: dict[str, Run] = field(default_factory=dict)
    own: set[str] = field(default_factory=set)
    damaged: list[str] = field(default_factory=list)


def merge(
    workspace: Path,
    folders: Sequence[Path],
    out: Path,
    redactor: Redactor,
    private: bool = False,
    is_stored_as: entries.IsStoredAs | None = None,
) -> Merged:
    """The sources are left as they are, and merging them again changes nothing.

    Unless `private` is set, a user's models stay behind: their findings, their names and their layers. So do boards'
    logs, which can show them.
    """
    sources, store = _read(folders, out), FindingStore(out)
    records = {name: redactor.run(run if private else run.without_model()) for name, run in sources.records.items()}
    groups, withheld = defaultdict[tuple[str, str], list[StoredFinding]](list), list[Mention]()
    private_findings = []
    for each in sources.findings:
        f = redactor.finding(each)
        if f.private and not private and not Path(f.path).resolve().is_relative_to(store.root.resolve()):
            withheld.append(Mention(f.id, Standing.NEW, f.target, f.kind, f.version))
            private_findings.append(f)
        else:
            groups[f.id, f.version].append(each)
    store.prepare()
    merged, notes, damaged = list[Finding](), list[str](), sources.damaged
    logs_left_out = 0
    with naming(out):
        for group in groups.values():
            finding, copy = _merge_one(store, group, redactor, private)
            merged.append(finding)
            notes, damaged = notes + copy.notes, damaged + copy.refused
            if copy.withholds_log and not Path(finding.path, findings.BOARD_LOG).exists():
                logs_left_out += 1
        _write_records(out, records, sources.own, [redactor.text(message) for message in damaged])

    mentions = [mention for run in records.values() for mention in run.findings]
    mentioned, ids = {mention.id for mention in mentions}, {finding.id for finding in merged}
    absent = [each for each in mentions if each.id not in ids] + [each for each in withheld if each.id not in mentioned]
    known, unreadable = entries.known(workspace, [*merged, *absent, *private_findings], is_stored_as)
    standings = run_records.standings(mentions)

    def standing(id: str) -> Standing:
        then = standings.get(id, Standing.NEW)
        return Standing.KNOWN if then == Standing.NEW and id in known else then

    merged = [replace(finding, standing=standing(finding.id)) for finding in merged]
    merged.sort(key=lambda finding: (STANDINGS.index(finding.standing), finding.order))
    left_out = list({each.id: replace(each, standing=standing(each.id)) for each in absent}.values())
    done = [run for run in records.values() if run.command not in ("verify", "merge")]
    found = [*shortfalls.missing_shards(done), *(each for run in records.values() for each in shortfalls.of_run(run))]
    if not any(target.judged for run in done for target in run.targets.values()):
        found.append(Shortfall("nothing was judged", 3))
    found += shortfalls.of_absent_findings([each for each in left_out if each.id not in {w.id for w in withheld}])
    found += _of_withheld(withheld, {each.id for each in withheld if standing(each.id) == Standing.NEW})
    if logs_left_out:
        notes.append(
            f"board logs left out: {logs_left_out}. They may show any model that the board ran. "
            "--include-private merges them too"
        )
    found += [Shortfall(note, 0) for note in notes]
    return Merged(
        done, run_records.totals(done), merged, sum(map(len, groups.values())), found, damaged + unreadable, left_out
    )


def _of_withheld(withheld: Sequence[Mention], new: set[str]) -> list[Shortfall]:
    if not withheld:
        return []
    count = len({each.id for each in withheld})
    text = f"private findings left out: {count}, of which {len(new)} new. They may hold a model's weights"
    return [Shortfall(f"{text}. --include-private merges them too", int(bool(new)))]


def _read(folders: Sequence[Path], out: Path) -> _Sources:
    sources = _Sources()
    for folder in {folder.resolve(): folder for folder in folders}.values():
        (stored, bad), (records, more) = FindingStore(folder).everything(), checkpoints.with_killed_runs(folder)
        if not (stored or records or bad or more):
            cause = "holds no findings and no runs" if folder.is_dir() else "is not a folder"
            raise UsageError(f"{folder} {cause}. Give the --out folder of each shard")
        sources.findings += stored
        sources.damaged += bad + more
        for name, run in records.items():  # a run that was resumed may be in several folders, at several stages
            sources.records[name] = max(run, sources.records.get(name, run), key=_progress)
            if folder.resolve() == out.resolve() and sources.records[name] is run:
                sources.own.add(name)
            elif sources.records[name] is run:
                sources.own.discard(name)
    return sources


def _progress(run: Run) -> tuple[int, bool]:
    return run.cases, not (run.killed or run.interrupted)


def _write_records(out: Path, records: dict[str, Run], own: set[str], damaged: list[str]) -> None:
    """Only the fields that a report needs are copied. What could not be read gets a record too, for `report`."""
    group = max(records, default="0")
    for name, run in records.items():
        if name in own and not run.killed:
            run_records.set_group(out, name, group)
        else:
            run_records.write(out, name, replace(run, group=group))
    name = f"{group.removesuffix('-merge')}-merge"
    if damaged:
        ended = max((run.ended for run in records.values()), default="")
        run_records.write(
            out, name, Run("merge", ended, notes=[f"could not read {each}" for each in damaged], group=group)
        )
    elif name not in records:
        (out / "runs" / f"{name}.json").unlink(missing_ok=True)


def _merge_one(
    store: FindingStore, group: list[StoredFinding], redactor: Redactor, with_board_log: bool
) -> tuple[Finding, Copy]:
    """The best case stands for all: public, reduced, the latest of its id in its folder, with the fewest nodes."""

    def rank(each: StoredFinding) -> tuple[bool, bool, int, int]:
        f, number = each.finding, re.search(r"\.(\d+)$", each.finding.path)
        return f.private, not f.reduced, -int(number[1] if number else 1), len(each.case.graph.nodes)

    chosen, hits = min(group, key=rank), Counter[str]()
    best, copy = redactor.finding(chosen), redactor.copy(chosen, with_board_log)
    for each in group:
        hits |= Counter(each.hits_by_run)
    with store.locked():
        there = [
            other
            for other in (redactor.finding(findings.load(folder)) for folder in store.folders(best.id))
            if other.version == best.version and other.reduced >= best.reduced and (best.private or not other.private)
        ]
        finding = there[-1] if there else store.put(best, copy.files)
    also_in, cpus = (sorted({x for each in group for x in getattr(each.finding, key)}) for key in ("also_in", "cpus"))
    finding = replace(finding, hits=max(1, hits.total()), also_in=also_in, cpus=cpus)
    store.count_hits(finding, hits)
    return finding, copy
