"""The options of `difftest report`."""

from pathlib import Path
from typing import Annotated

import typer

from difftest.cli.common import Json, finish


def report(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The --out of earlier runs.")] = Path("reports"),
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: DIR/report.html.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: DIR/summary.md.")] = None,
    as_json: Json = False,
) -> None:
    """Write one HTML page with all bugs and runs, and a Markdown summary."""
    from difftest.reports.overview import overview
    from difftest.reports.report import report_parts
    from difftest.store.folders import as_usage_error, refuse_links

    found = overview(Path.cwd(), folder)
    if html is None:
        html = folder / "report.html"
        refuse_links(html)
    if markdown is None:
        markdown = folder / "summary.md"
        refuse_links(markdown)
    for path, template in ((html, "overview.html"), (markdown, "summary.md.j2")):
        with as_usage_error(path):
            path.write_text(found.render(template), "utf-8")
    document = {
        "html": str(html),
        "markdown": str(markdown),
        "bugs": len(found.sections),
        "findings": len(found.rows),
        "damaged": found.damaged,
        "shortfalls": found.shortfalls,
    }
    finish(report_parts(found, html, markdown), document, as_json, 2 if found.damaged else 0)
