"""The options of `difftest targets` and its subcommands."""

import json
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from difftest.cli.common import Json
from difftest.results.errors import UsageError

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def targets(context: typer.Context, as_json: Json = False) -> None:
    """List the targets, and say how to install those that are missing."""
    if context.invoked_subcommand:
        return
    from difftest.adapters.selection import available
    from difftest.reports.json_output import targets_object
    from difftest.reports.targets import print_targets
    from difftest.reports.terminal import console

    known = [choice.target for choice in available(Path.cwd()).values()]
    if as_json:
        print(json.dumps(targets_object(known), indent=2))
    else:
        print_targets(console(), known)


@app.command()
def install(names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Such as ort@1.24.4.")]) -> None:
    """Install releases or wheels, so that findings and corpus entries that name them can run."""
    from difftest.adapters.selection import select

    for choice in select(Path.cwd(), names):
        print(f"{choice.target.name} is ready.")


@app.command()
def probe(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also save the draft, as a new file.")] = None,
    as_json: Json = False,
) -> None:
    """Find out a target's operators, limits and rounding, and draft its hardware profile."""
    from difftest.adapters.selection import select
    from difftest.commands.probe import probe
    from difftest.execution.tester import Tester
    from difftest.reports.probe import draft
    from difftest.store.folders import as_usage_error

    if out and out.exists():
        raise UsageError(f"{out} exists already: name a new file")
    with closing(Tester(select(Path.cwd(), [name])[0])) as tester:
        probed = probe(tester, lambda line: print(line, file=sys.stderr))
    text = draft(probed)
    if as_json:
        print(json.dumps({**vars(probed), "draft": text}, indent=2))
    else:
        print(text, end="")
    if out:
        with as_usage_error(out):
            out.parent.mkdir(parents=True, exist_ok=True)
            out.write_text(text, "utf-8")
