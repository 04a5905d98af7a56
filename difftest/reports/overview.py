"""All findings and runs of an output folder, as one HTML page and as a Markdown summary."""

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
from difftest.results.status import STANDINGS
from difftest.runs import records as run_records
from difftest.runs import shortfalls
from difftest.runs.records import Run
from difftest.store import entries
from difftest.store.entries import Expected
from difftest.store.finding import RANKS, Finding, Mention
from difftest.store.findings import FindingStore
from difftest.store.folders import refuse_links
from difftest.triage.former_ids import FormerIds

_RUNS_SHOWN = 20


@dataclass(frozen=True)
class Row:
    """`standing` is from the last run that met the finding, if that is the last run of its kind.

    It is "known" once the corpus expects it. `entry` is what the corpus says of it, with the ticket and the cause.
    """

    finding: Finding
    standing: str
    listing: str
    diagram: drawing.Diagram
    heat: drawing.HeatMap | None
    entry: Expected | None


@dataclass(frozen=True)
class Overview:
    """`runs` are the latest ones, newest first, and `campaign` is the last fuzzing run, or all its shards.

    `tried` and `found` count cases and findings by operator and target. `shortfalls` are what runs left undone.
    """

    rows: list[Row]
    runs: list[Run]
    campaign: list[Run]
    tried: Counter[tuple[str, str]]
    found: Counter[tuple[str, str]]
    damaged: list[str]
    shortfalls: list[str]

    def render(self, template: str) -> str:
        cells = [*self.tried, *self.found]
        operators, targets = (sorted({cell[axis] for cell in cells}) for axis in (0, 1))
        return (
            templates("difftest.reports")
            .get_template(template)
            .render(
                **vars(self),
                totals=run_records.totals(self.campaign),
                operators=operators,
                targets=targets,
                ranks=RANKS,
                box=(drawing.WIDTH, drawing.HEIGHT),
            )
        )


def overview(workspace: Path, out: Path) -> Overview:
    """All its texts are redacted, since the pages get passed on."""
    (stored, damaged), (named, more) = FindingStore(out).everything(), checkpoints.with_killed_runs(out)
    if not (stored or named or damaged or more):
        raise UsageError(f"{out} holds no findings and no runs. Give the --out folder of `fuzz`, `check` or `verify`")
    redactor = Redactor(workspace)
    records = sorted(map(redactor.run, named.values()), key=lambda run: run.ended)
    mentions = [
        mention
        for command in ("check", "fuzz")
        for run in run_records.latest(records, command)
        for mention in run.findings
    ]
    findings, is_stored_as = [each.finding for each in stored], FormerIds(workspace).is_stored_as
    expected, unreadable = entries.by_finding(workspace, findings, is_stored_as) if stored or mentions else ({}, [])
    standings = run_records.standings(mentions)

    def standing_of(finding: Finding | Mention) -> str:
        standing = standings.get(finding.id, "earlier")
        is_known = any(entry.expects(finding) for entry in expected.get(finding.id, ()))
        return "known" if is_known and standing in ("new", "earlier") else standing

    rows, tried, found = [], Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for each in stored:
        finding, graph, heat = redactor.finding(each), each.case.graph, None
        folder = Path(finding.path)
        try:
            refuse_links(*folder.glob("*.npz"))
            heat = drawing.heat_map(folder)
        except UsageError as error:
            damaged.append(str(error))
        finding = replace(finding, path=str(folder.relative_to(out)))
        entry, diagram = next(iter(expected.get(finding.id, ())), None), drawing.diagram(graph, finding.node)
        rows.append(Row(finding, standing_of(finding), listing(each.case), diagram, heat, entry))
        guilty = [node.op for node in graph.nodes if node.name == finding.node] or graph.ops
        found.update((op, finding.target) for op in set(guilty))
    for run in records:
        tried.update({(op, name): n for name, target in run.targets.items() for op, n in target.operators.items()})
    rows.sort(key=lambda row: (*STANDINGS, "earlier").index(row.standing))
    ids = {row.finding.id for row in rows}
    absent = {each.id: replace(each, standing=standing_of(each)) for each in mentions if each.id not in ids}
    campaign = run_records.latest(records, "fuzz")
    undone = shortfalls.missing_shards([run for run in campaign if run.group])  # a shard's own folder lacks no other
    undone += shortfalls.of_absent_findings(list(absent.values()))
    undone += [each for run in reversed(records) for each in shortfalls.of_run(run)]
    texts = [each.text for each in undone] + [f"the corpus has a damaged entry: {redactor.text(m)}" for m in unreadable]
    shown = [run for run in reversed(records) if run.command != "merge"][:_RUNS_SHOWN]
    return Overview(rows, shown, campaign, tried, found, [redactor.text(each) for each in damaged + more], texts)
