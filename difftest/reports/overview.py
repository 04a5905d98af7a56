"""All findings and runs of an output folder, as one HTML page and as a Markdown summary."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from difftest.corpus import runs
from difftest.corpus.findings import FindingStore
from difftest.corpus.runs import Run
from difftest.reports import drawing
from difftest.reports.describe import listing
from difftest.reports.folder import templates
from difftest.results.errors import UsageError
from difftest.results.finding import RANKS, Finding
from difftest.results.tally import STANDINGS

_RUNS_SHOWN = 20


@dataclass(frozen=True)
class Row:
    """`standing` is from the last run that met the finding, if that is the last run of its kind."""

    finding: Finding
    standing: str
    listing: str
    diagram: drawing.Diagram
    heat: drawing.HeatMap | None


@dataclass(frozen=True)
class Overview:
    """`runs` are the latest ones, newest first, and `campaign` is the last fuzzing run, or all its shards.

    `tried` and `found` count cases and findings by operator and target.
    """

    rows: list[Row]
    runs: list[Run]
    campaign: list[Run]
    tried: Counter[tuple[str, str]]
    found: Counter[tuple[str, str]]
    damaged: list[str]

    def render(self, template: str) -> str:
        cells = [*self.tried, *self.found]
        operators, targets = (sorted({cell[axis] for cell in cells}) for axis in (0, 1))
        return (
            templates()
            .get_template(template)
            .render(
                **vars(self),
                totals=runs.totals(self.campaign),
                operators=operators,
                targets=targets,
                ranks=RANKS,
                box=(drawing.WIDTH, drawing.HEIGHT),
            )
        )


def overview(out: Path) -> Overview:
    (stored, damaged), (named, more) = FindingStore(out).everything(), runs.load_all(out)
    records = sorted(named.values(), key=lambda run: run.ended)
    if not (stored or records or damaged or more):
        raise UsageError(f"{out} holds no findings and no runs. Give the --out folder of `fuzz`, `check` or `verify`")
    mentions = [
        mention for command in ("check", "fuzz") for run in runs.latest(records, command) for mention in run.findings
    ]
    standings = {each.id: each.standing for each in sorted(mentions, key=lambda each: -STANDINGS.index(each.standing))}
    rows, tried, found = [], Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for each in stored:
        finding, graph, heat = each.finding, each.case.graph, None
        try:
            heat = drawing.heat_map(Path(finding.path))
        except UsageError as error:
            damaged.append(str(error))
        standing = standings.get(finding.id, "earlier")
        rows.append(Row(finding, standing, listing(each.case), drawing.diagram(graph, finding.node), heat))
        guilty = [node.op for node in graph.nodes if node.name == finding.node] or graph.ops
        found.update((op, finding.target) for op in set(guilty))
    for run in records:
        tried.update({(op, name): n for name, target in run.targets.items() for op, n in target.operators.items()})
    rows.sort(key=lambda row: (*STANDINGS, "earlier").index(row.standing))
    return Overview(rows, records[::-1][:_RUNS_SHOWN], runs.latest(records, "fuzz"), tried, found, damaged + more)
