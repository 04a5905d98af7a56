"""The pages of `difftest report`: all bugs and runs of an output folder, in HTML and in Markdown."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from difftest.artifacts.describe import listing
from difftest.artifacts.rendering import templates
from difftest.artifacts.sharing import Redactor
from difftest.bugs.bug import Bug
from difftest.commands.bugs.survey import Survey, survey
from difftest.reports import drawing
from difftest.results.errors import UsageError
from difftest.results.status import Standing
from difftest.runs import records as run_records
from difftest.runs import shortfalls
from difftest.runs.records import Run
from difftest.store.finding import RANKS, Finding, Mention
from difftest.store.findings import StoredFinding
from difftest.store.folders import refuse_links

_RUNS_SHOWN = 20

_EARLIER = "earlier"
"""Takes the place of "new" for what the latest runs did not meet."""


@dataclass(frozen=True)
class Row:
    """One finding, with all that the pages show of it."""

    finding: Finding
    standing: str
    listing: str
    diagram: drawing.Diagram
    heat: drawing.HeatMap | None


@dataclass(frozen=True)
class Section:
    """One bug, with the rows of its findings."""

    bug: Bug
    status: str
    rows: list[Row]

    seen: list[str]
    """When each run that met it ended, the oldest first."""

    @property
    def versions(self) -> list[str]:
        return sorted({row.finding.version for row in self.rows} - {"", "unknown"})


@dataclass(frozen=True)
class Overview:
    """The contents of an output folder, ready for the templates."""

    sections: list[Section]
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

    notes: list[str]

    @property
    def rows(self) -> list[Row]:
        return [row for section in self.sections for row in section.rows]

    def render(self, template: str) -> str:
        cells = [*self.tried, *self.found]
        return (
            templates("difftest.reports")
            .get_template(template)
            .render(
                **vars(self),
                rows=self.rows,
                totals=run_records.totals(self.last_fuzz),
                operators=sorted({op for op, _ in cells}),
                targets=sorted({target for _, target in cells}),
                ranks=RANKS,
                box=(drawing.WIDTH, drawing.HEIGHT),
            )
        )


def overview(workspace: Path, out: Path) -> Overview:
    """Read the findings and runs in `out`. All texts are redacted, since the pages get passed on."""
    found, redactor = survey(workspace, out), Redactor(workspace)
    if found.is_empty:
        raise UsageError(f"{out} holds no findings and no runs. Give the --out folder of `fuzz`, `check` or `verify`")
    mentions, last_fuzz = found.mentions, run_records.latest(found.runs, "fuzz")
    met = {mention.id for mention in mentions}
    sections = [_section(bug, found, met) for bug in found.bugs]
    sections.sort(key=lambda section: (*Standing, _EARLIER).index(section.status))

    ids = {each.finding.id for each in found.stored.values()}
    standings = run_records.standings(mentions)
    absent = {each.id: replace(each, standing=standings[each.id]) for each in mentions if each.id not in ids}
    today = [replace(each, standing=found.known.standing_of(each)) for each in absent.values()]
    undone = _shortfalls(found.runs, last_fuzz, today)
    undone += [f"the corpus has a damaged entry: {redactor.text(message)}" for message in found.known.damaged]
    return Overview(
        sections=sections,
        runs=[run for run in reversed(found.runs) if run.command != "merge"][:_RUNS_SHOWN],
        last_fuzz=last_fuzz,
        tried=_cases_by_operator(found.runs),
        found=_findings_by_operator(list(found.stored.values())),
        damaged=[redactor.text(message) for message in found.damaged],
        shortfalls=undone,
        notes=found.notes,
    )


def _section(bug: Bug, found: Survey, met: set[str]) -> Section:
    """`met` are the ids of the findings that the latest runs met. What cannot be read is added to `found.damaged`."""
    rows = []
    for finding in bug.findings:
        case, folder, heat = found.stored[finding.path].case, Path(finding.path), None
        try:
            refuse_links(*folder.glob("*.npz"))
            heat = drawing.heat_map(folder)
        except UsageError as error:
            found.damaged.append(str(error))
        standing = _EARLIER if finding.standing == Standing.NEW and finding.id not in met else finding.standing
        shown = replace(finding, path=str(folder.relative_to(found.out)))
        rows.append(Row(shown, standing, listing(case), drawing.diagram(case.graph, finding.node), heat))
    is_earlier = bug.status == Standing.NEW and all(row.standing != Standing.NEW for row in rows)
    ids = {finding.id for finding in bug.findings}
    seen = [run.ended for run in found.runs if any(each.id in ids or each.bug == bug.id for each in run.findings)]
    return Section(bug, _EARLIER if is_earlier else bug.status, rows, seen)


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
