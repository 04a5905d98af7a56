"""The options of `difftest bugs`, and of `difftest bugs mark`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer.core import TyperGroup

from difftest.cli.common import Json, finish
from difftest.results.errors import UsageError


class _ListsByDefault(TyperGroup):
    """Takes `bugs DIR` for `bugs list DIR`."""

    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        is_complete = args and args[0] in (*self.commands, "--help")
        return super().parse_args(ctx, args if is_complete else ["list", *args])


app = typer.Typer(
    cls=_ListsByDefault,
    help="List the bugs behind the findings, or mark one. `bugs [DIR]` is short for `bugs list [DIR]`.",
    rich_markup_mode=None,
)


@app.command("list")
def list_bugs(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The --out of earlier runs.")] = Path("reports"),
    as_json: Json = False,
) -> None:
    """Group the findings in DIR into bugs, and list those. Older findings are run again for that."""
    from difftest.commands.bugs.survey import examined_survey
    from difftest.reports.bugs import bug_objects, listing_parts

    def announce(count: int) -> None:
        print(f"Running {count} older findings again, to tell their bugs apart. This is done once.", file=sys.stderr)

    found = examined_survey(Path.cwd(), folder, announce)
    if found.is_empty:
        raise UsageError(f"{folder} holds no findings and no runs. Give the --out folder of `fuzz`, `check` or `merge`")
    damaged = found.damaged + found.known.damaged
    document = {"bugs": bug_objects(found.bugs), "damaged": damaged, "notes": found.notes}
    finish(listing_parts(found.bugs, damaged, found.notes), document, as_json, found.exit_code)


@app.command()
def mark(
    bug: Annotated[str, typer.Argument(metavar="BUG")],
    wontfix: Annotated[bool, typer.Option("--wontfix", help="It is real, and will stay.")] = False,
    invalid: Annotated[bool, typer.Option("--invalid", help="It is no bug of the runtime's.")] = False,
    duplicate_of: Annotated[str | None, typer.Option(metavar="BUG", help="Its findings belong to that bug.")] = None,
    reopen: Annotated[bool, typer.Option("--open", help="Remove its mark.")] = False,
    reason: Annotated[str, typer.Option(metavar="TEXT")] = "",
    out: Annotated[Path, typer.Option(metavar="DIR", help="Findings are read from DIR/findings.")] = Path("reports"),
) -> None:
    """Mark a bug in corpus/marks.toml, so that it no longer fails a run and is not filed."""
    from difftest.commands.bugs.mark import mark
    from difftest.reports.terminal import Text, console, show

    given: dict[Literal["wontfix", "invalid", "duplicate", "open"], bool] = {
        "wontfix": wontfix,
        "invalid": invalid,
        "duplicate": bool(duplicate_of),
        "open": reopen,
    }
    words = [word for word, is_given in given.items() if is_given]
    if len(words) != 1:
        raise UsageError("give one of --wontfix, --invalid, --duplicate-of BUG and --open")
    show(console(), [Text(mark(Path.cwd(), out, bug, words[0], duplicate_of or "", reason))])
