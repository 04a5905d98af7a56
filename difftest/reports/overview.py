"""The pages of `difftest report`: all findings and runs of an output folder, in HTML and in Markdown."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from difftest.artifacts.describe import listing
from difftest.artifacts.rendering import templates
from difftest.artifacts.sharing import Redactor
from difftest.fuzzing import checkpoints
from difftest.reports import drawing
from difftest.results.errors import UsageError
from difftest.results.status import Standing
from difftest.runs import records as run_records
from difftest.runs import shortfalls
from difftest.runs.records import Run
from difftest.store import entries
from difftest.store.entries import Expected
from difftest.store.finding import RANKS, Finding, Mention
from difftest.store.findings import FindingStore, StoredFinding
from difftest.store.folders import refuse_links
from difftest.triage.former_ids import FormerIds

_RUNS_SHOWN = 20

_EARLIER = "earlier"
"""The standing of a stored finding that the latest runs did not meet."""


@dataclass(frozen=True)
class Row:
    """One finding, with all that the pages show of it."""

    finding: Finding
    standing: str
    """Its standing in the latest `fuzz` or `check` run, or "earlier". It is "known" once the corpus expects it."""

    listing: str
    diagram: drawing.Diagram
    heat: drawing.HeatMap | None
    entry: Expected | None
    """What the corpus records of it, with the ticket and the cause."""


@dataclass(frozen=True)
class Overview:
    """The contents of an output folder, ready for the templates."""

    rows: list[Row]
    runs: list[Run]
    """The latest runs, newest first."""

    last_fuzz: list[Run]
    """The last fuzzing run, or all its shards."""

    tried: Counter[tuple[str, str]]
    """The number of cases, by operator and target."""

    found: Counter[tuple[str, str]]
    """The number of findings, by operator and target."""

    damaged: list[str]
    """A message for each finding or run record that cannot be read."""

    shortfalls: list[str]
    """What the runs dropped or cut short."""

    def render(self, template: str) -> str:
        cells = [*self.tried, *self.found]
        return (
            templates("difftest.reports")
            .get_template(template)
            .render(
                **vars(self),
                totals=run_records.totals(self.last_fuzz),
                operators=sorted({op for op, _ in cells}),
                targets=sorted({target for _, target in cells}),
                ranks=RANKS,
                box=(drawing.WIDTH, drawing.HEIGHT),
            )
        )


def overview(workspace: Path, out: Path) -> Overview:
    """Read the findings and runs in `out`. All texts are redacted, since the pages get passed on."""
    stored, damaged = FindingStore(out).everything()
    runs_by_name, damaged_runs = checkpoints.with_killed_runs(out)
    if not (stored or runs_by_name or damaged or damaged_runs):
        raise UsageError(f"{out} holds no findings and no runs. Give the --out folder of `fuzz`, `check` or `verify`")
    redactor = Redactor(workspace)
    runs = sorted(map(redactor.run, runs_by_name.values()), key=lambda run: run.ended)
    last_fuzz = run_records.latest(runs, "fuzz")
    mentions = [mention for run in (*run_records.latest(runs, "check"), *last_fuzz) for mention in run.findings]
    standings = _Standings(workspace, [each.finding for each in stored], mentions)

    rows = []
    for each in stored:
        finding = redactor.finding(each)
        folder, heat = Path(finding.path), None
        try:
            refuse_links(*folder.glob("*.npz"))
            heat = drawing.heat_map(folder)
        except UsageError as error:
            damaged.append(str(error))
        finding = replace(finding, path=str(folder.relative_to(out)))
        diagram = drawing.diagram(each.case.graph, finding.node)
        rows.append(Row(finding, standings.of(finding), listing(each.case), diagram, heat, standings.entry_of(finding)))
    rows.sort(key=lambda row: (*Standing, _EARLIER).index(row.standing))

    ids = {row.finding.id for row in rows}
    absent = {each.id: replace(each, standing=standings.of(each)) for each in mentions if each.id not in ids}
    undone = _shortfalls(runs, last_fuzz, list(absent.values()))
    undone += [f"the corpus has a damaged entry: {redactor.text(message)}" for message in standings.damaged_entries]
    return Overview(
        rows=rows,
        runs=[run for run in reversed(runs) if run.command != "merge"][:_RUNS_SHOWN],
        last_fuzz=last_fuzz,
        tried=_cases_by_operator(runs),
        found=_findings_by_operator(stored),
        damaged=[redactor.text(message) for message in damaged + damaged_runs],
        shortfalls=undone,
    )


class _Standings:
    """Gives a finding's standing today, from the latest runs' `mentions` and from the corpus as it is now."""

    def __init__(self, workspace: Path, findings: list[Finding], mentions: list[Mention]) -> None:
        self._in_runs = run_records.standings(mentions)
        self._expected: dict[str, list[Expected]] = {}
        self.damaged_entries: list[str] = []
        if findings or mentions:
            is_stored_as = FormerIds(workspace).is_stored_as
            self._expected, self.damaged_entries = entries.by_finding(workspace, findings, is_stored_as)

    def of(self, finding: Finding | Mention) -> str:
        standing = self._in_runs.get(finding.id, _EARLIER)
        is_known = any(entry.expects(finding) for entry in self._expected.get(finding.id, ()))
        return Standing.KNOWN if is_known and standing in (Standing.NEW, _EARLIER) else standing

    def entry_of(self, finding: Finding) -> Expected | None:
        return next(iter(self._expected.get(finding.id, ())), None)


def _shortfalls(runs: list[Run], last_fuzz: list[Run], absent: list[Mention]) -> list[str]:
    """Say what is missing: shards, the folders of the `absent` findings, and what each run left undone."""
    merged_shards = [run for run in last_fuzz if run.group]  # in a shard's own folder, no other shard is missing
    found = shortfalls.missing_shards(merged_shards) + shortfalls.of_absent_findings(absent)
    for run in reversed(runs):
        found += shortfalls.of_run(run)
    return [shortfall.text for shortfall in found]


def _cases_by_operator(runs: list[Run]) -> Counter[tuple[str, str]]:
    counts = Counter[tuple[str, str]]()
    for run in runs:
        for name, target in run.targets.items():
            counts.update({(op, name): cases for op, cases in target.operators.items()})
    return counts


def _findings_by_operator(stored: list[StoredFinding]) -> Counter[tuple[str, str]]:
    """Count each finding for the operator of its wrong node, or for all its operators if no node is named."""
    counts = Counter[tuple[str, str]]()
    for each in stored:
        graph = each.case.graph
        ops = [node.op for node in graph.nodes if node.name == each.finding.node] or graph.ops
        counts.update((op, each.finding.target) for op in set(ops))
    return counts
