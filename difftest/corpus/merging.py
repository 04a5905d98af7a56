"""Brings the output folders of shards, or of any runs, together."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from difftest.corpus import checkpoints, entries, findings, runs
from difftest.corpus.findings import FindingStore, StoredFinding
from difftest.corpus.folders import naming, read
from difftest.corpus.runs import Run
from difftest.results.errors import UsageError
from difftest.results.finding import Finding
from difftest.results.tally import STANDINGS, STATUSES, TargetTally


@dataclass(frozen=True)
class Merged:
    """`gaps` say why this is less than a whole campaign. `read` counts the findings before they were deduplicated."""

    runs: list[Run]
    targets: dict[str, TargetTally]
    findings: list[Finding]
    read: int
    gaps: list[str]
    damaged: list[str]

    @property
    def cases(self) -> int:
        return sum(run.cases for run in self.runs)

    @property
    def exit_code(self) -> int:
        if self.damaged or self.gaps:
            return 2 if self.damaged else 3
        return int(any(finding.standing == "new" for finding in self.findings) or any(r.unfiled for r in self.runs))


def merge(workspace: Path, sources: Sequence[Path], out: Path) -> Merged:
    """The sources are left as they are, and merging them again changes nothing."""
    groups, records = defaultdict[tuple[str, str], list[StoredFinding]](list), dict[str, Run]()
    damaged, gaps, places = list[str](), list[str](), dict[str, Path]()
    for source in {source.resolve(): source for source in sources}.values():
        (stored, bad), (own, more) = FindingStore(source).everything(), runs.load_all(source)
        unfinished = {folder.name for folder in checkpoints.folders(source)} - own.keys()
        if not (stored or own or bad or more or unfinished):
            cause = "holds no findings and no runs" if source.is_dir() else "is not a folder"
            raise UsageError(f"{source} {cause}. Give the --out folder of each shard")
        gaps += [f"a run in {source} was killed, or still goes on: only its findings are merged"] * bool(unfinished)
        for each in stored:
            groups[each.finding.id, each.finding.version].append(each)
        records, places, damaged = records | own, places | dict.fromkeys(own, source), damaged + bad + more
    store = FindingStore(out)
    store.prepare()
    with naming(out):
        merged = [_merge_one(store, group) for group in groups.values()]
        runs.copy_together(places, out)
    known, unreadable = entries.known(workspace, merged)
    standings = defaultdict[str, list[str]](list)
    for mention in (mention for run in records.values() for mention in run.findings):
        standings[mention.id].append(mention.standing)
    for position, finding in enumerate(merged):
        standing = min(standings[finding.id], key=STANDINGS.index, default="new")
        merged[position] = replace(finding, standing="known" if standing == "new" and finding.id in known else standing)
    merged.sort(key=lambda finding: (STANDINGS.index(finding.standing), finding.order))
    done = [run for run in records.values() if run.command != "verify"]
    return Merged(
        done, runs.totals(done), merged, sum(map(len, groups.values())), gaps + _gaps(done), damaged + unreadable
    )


def _merge_one(store: FindingStore, group: list[StoredFinding]) -> Finding:
    """The best case stands for all: a reduced one, the latest of its id in its folder, with the fewest nodes."""

    def rank(each: StoredFinding) -> tuple[bool, int, int]:
        number = re.search(r"\.(\d+)$", each.finding.path)
        return not each.finding.reduced, -int(number[1] if number else 1), len(each.case.graph.nodes)

    best, hits = min(group, key=rank), Counter[str]()
    folder = Path(best.finding.path)
    for each in group:
        hits |= Counter(each.hits_by_run)
    with store.locked():
        there = [
            other.finding
            for other in map(findings.load, store.folders(best.finding.id))
            if other.finding.version == best.finding.version and other.finding.reduced >= best.finding.reduced
        ]
        files = {} if there else {str(p.relative_to(folder)): read(p) for p in folder.rglob("*") if p.is_file()}
        finding = there[-1] if there else store.put(best.finding, files)
    also_in, cpus = (sorted({x for each in group for x in getattr(each.finding, key)}) for key in ("also_in", "cpus"))
    finding = replace(finding, hits=max(1, hits.total()), also_in=also_in, cpus=cpus)
    store.count_hits(finding, hits)
    return finding


def _gaps(done: Sequence[Run]) -> list[str]:
    shards = {run.shard for run in done if run.shard}
    counts = sorted({count for _, count in shards})
    gaps = [f"shard {i}/{n} is missing" for n in counts for i in range(1, n + 1) if (i, n) not in shards]
    for run in done:
        name = "shard {}/{}".format(*run.shard) if run.shard else f"the run that ended at {run.ended}"
        gaps += [f"in {name}, difftest itself failed on {run.harness_errors} cases"] * bool(run.harness_errors)
        gaps += [f"{name} stopped: {run.failure}"] * bool(run.failure)
        gaps += [f"in {name}, {target} {each.error}" for target, each in run.targets.items() if each.error]
    judged = any(getattr(t, status) for run in done for t in run.targets.values() for status in STATUSES[:2])
    return gaps + ["nothing was judged"] * (not judged)
