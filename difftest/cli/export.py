"""The options of `difftest export`."""

from pathlib import Path
from typing import Annotated

import typer

from difftest.cli.common import Json, finish


def export(
    finding: Annotated[Path, typer.Argument(metavar="FINDING_OR_ENTRY")],
    form: Annotated[str, typer.Option("--as", metavar="pytest|onnx|c|finding")] = "pytest",
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder. Default: in reports/exports.")] = None,
    scrub: Annotated[
        bool, typer.Option("--scrub", help="Replace names, weights and inputs, and confirm that it still fails.")
    ] = False,
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the finding's own, or an entry's first that fails.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Turn a finding, or an entry of the corpus, into a test for the runtime's own repository."""
    from difftest.commands.export import export
    from difftest.reports.export import exported_parts

    if out is None:
        suffix = f"scrubbed-{form}" if scrub else form
        out = Path("reports", "exports", f"{finding.resolve().name}-{suffix}")
    exported = export(Path.cwd(), finding, form.lower(), out, scrub, target)
    finish(exported_parts(exported, out, scrub), {"path": str(out), **vars(exported), "scrubbed": scrub}, as_json, 0)
