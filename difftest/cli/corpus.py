"""The options of `difftest corpus` and its subcommands."""

from pathlib import Path
from typing import Annotated

import typer

from difftest.cli import values
from difftest.cli.common import Json, finish

app = typer.Typer(
    help="Keep cases in corpus/, and notice when their results change.", no_args_is_help=True, rich_markup_mode=None
)

Names = Annotated[list[str] | None, typer.Argument(metavar="[ENTRY]...", help="Default: all.")]
Targets = Annotated[list[str] | None, typer.Option(metavar="A,B", help="Default: those that each entry names.")]


@app.command()
def add(
    findings: Annotated[list[Path], typer.Argument(metavar="BUG_OR_FINDING...")],
    targets: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Also record these targets' results.")
    ] = None,
    ticket: Annotated[str, typer.Option(metavar="URL")] = "",
    cause: Annotated[
        str, typer.Option(metavar="TEXT", help="Entries with one cause are one bug, with that title.")
    ] = "",
    out: Annotated[Path, typer.Option(metavar="DIR", help="Bugs are looked up in DIR/findings.")] = Path("reports"),
) -> None:
    """Add findings, or all those of a bug, to the corpus, and expect the results that their targets give today."""
    from difftest.commands.corpus import record
    from difftest.reports.terminal import Text, console, show

    show(console(), map(Text, record.add(Path(), findings, values.names("--targets", targets), ticket, cause, out)))


@app.command()
def run(
    entries: Names = None,
    targets: Targets = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 also when a known failure is fixed.")] = False,
    installed: Annotated[bool, typer.Option("--installed", help="Leave out targets that are not installed.")] = False,
    as_json: Json = False,
) -> None:
    """Say which entries are passing, known, changed, fixed and regressed."""
    from difftest.commands.corpus.run import run_corpus
    from difftest.reports import corpus

    result = run_corpus(Path.cwd(), entries or (), values.names("--targets", targets), installed)
    finish(corpus.run_parts(result), corpus.run_object(result), as_json, result.exit_code(strict))


@app.command()
def accept(
    entries: Names = None,
    targets: Targets = None,
    per_version: Annotated[
        bool, typer.Option("--per-version", help="Record them only for the versions that ran.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Record today's results as the expected ones."""
    from difftest.commands.corpus import record
    from difftest.commands.corpus.run import run_corpus
    from difftest.reports import corpus

    result = run_corpus(Path.cwd(), entries or (), values.names("--targets", targets), recording=True)
    changed = record.accept(Path.cwd(), result, per_version)
    code = 0
    if result.damaged:
        code = 2
    elif result.unavailable or result.harness_errors:
        code = 3
    finish(corpus.accept_parts(result, changed), {**corpus.run_object(result), "accepted": len(changed)}, as_json, code)


@app.command("list")
def list_entries(as_json: Json = False) -> None:
    """List the entries, and what they expect."""
    from difftest.reports import corpus
    from difftest.store import entries

    loaded, damaged = entries.load_all(entries.folders(Path("corpus")))
    finish(corpus.list_parts(loaded, damaged), corpus.list_object(loaded, damaged), as_json, 2 if damaged else 0)


@app.command()
def catalogue(
    out: Annotated[Path, typer.Option(metavar="FILE")] = Path("reports/catalogue.md"), as_json: Json = False
) -> None:
    """Write a page with one row for each bug that the corpus expects to fail."""
    from difftest.reports.catalogue import catalogue
    from difftest.reports.terminal import Text, counted
    from difftest.store.folders import as_usage_error, replace_file

    page = catalogue(Path.cwd(), out)
    with as_usage_error(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        replace_file(out, page.text.encode())
    lines = [
        *(f"damaged: {message}" for message in page.damaged),
        f"Wrote {out}, with {counted(page.counts.total(), 'bug')}.",
    ]
    document = {"path": str(out), "causes": page.counts, "damaged": page.damaged}
    finish(map(Text, lines), document, as_json, 2 if page.damaged else 0)
