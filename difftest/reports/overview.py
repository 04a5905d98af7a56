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
    """`runs` are the latest ones, newest first. `tried` and `found` count cases and findings by operator and target."""

    rows: list[Row]
    runs: list[Run]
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
                **vars(self), operators=operators, targets=targets, ranks=RANKS, box=(drawing.WIDTH, drawing.HEIGHT)
            )
        )


def overview(out: Path) -> Overview:
    (stored, damaged), (records, more) = FindingStore(out).everything(), runs.load_all(out)
    if not (stored or records or damaged or more):
        raise UsageError(f"{out} holds no findings and no runs. Give the --out folder of `fuzz`, `check` or `verify`")
    last = {run.command: run for run in records}
    standings = {mention.id: mention.standing for run in last.values() for mention in run.findings}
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
    return Overview(rows, records[::-1][:_RUNS_SHOWN], tried, found, damaged + more)
