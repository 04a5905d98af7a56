"""The options of `difftest bisect`."""

from pathlib import Path
from typing import Annotated

import typer

from difftest.cli.common import Json, finish


def bisect(
    finding: Annotated[Path, typer.Argument(metavar="FINDING_OR_MODEL")],
    target: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the finding's own.")] = None,
    wheels: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Try these wheels, not the published ones.")
    ] = None,
    oldest: Annotated[str | None, typer.Option("--from", metavar="VERSION", help="The oldest release to try.")] = None,
    newest: Annotated[str | None, typer.Option("--to", metavar="VERSION", help="The newest release to try.")] = None,
    as_json: Json = False,
) -> None:
    """Find the releases in which a failure appeared and was fixed. Downloads the releases that it tries."""
    from difftest.commands.bisect import bisect
    from difftest.reports.bisect import bisection_parts, release_line
    from difftest.reports.terminal import console, show

    def show_release(release: str, result: str) -> None:
        show(console(stderr=as_json), [release_line(release, result)])

    result = bisect(Path.cwd(), finding, target, wheels, (oldest, newest), show_release)
    finish(bisection_parts(result), vars(result), as_json, 0 if result.first_bad else 3)
