"""The options of `difftest merge`."""

from pathlib import Path
from typing import Annotated

import typer

from difftest.cli import values
from difftest.cli.common import FailOn, Json, Out, finish


def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="The --out of each shard or run.")],
    include_private: Annotated[
        bool, typer.Option("--include-private", help="Also merge findings from users' models, and board logs.")
    ] = False,
    fail_on: FailOn = None,
    out: Out = Path("reports"),
    as_json: Json = False,
) -> None:
    """Bring the findings and runs of several output folders together, each finding once."""
    from difftest.artifacts.sharing import Redactor
    from difftest.commands.merge import merge
    from difftest.reports.json_output import merged_object
    from difftest.reports.merge import merged_parts

    workspace = Path.cwd()
    merged = merge(workspace, folders, out, Redactor(workspace), include_private, values.rank(fail_on))
    finish(merged_parts(merged, out), merged_object(merged), as_json, merged.exit_code)
