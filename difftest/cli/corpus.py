"""The commands about the regression corpus."""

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
    findings: Annotated[list[Path], typer.Argument(metavar="FINDING...")],
    targets: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Also record what these do.")] = None,
    ticket: Annotated[str, typer.Option(metavar="URL")] = "",
    cause: Annotated[
        str, typer.Option(metavar="TEXT", help="Entries with one cause are one row of the catalogue.")
    ] = "",
) -> None:
    """Keep findings, with what their targets do today."""
    from difftest.commands import corpus as command
    from difftest.reports.terminal import Text, console, show

    show(console(), map(Text, command.add(Path(), findings, values.names("--targets", targets), ticket, cause)))


@app.command()
def run(
    entries: Names = None,
    targets: Targets = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 also when a known failure is fixed.")] = False,
    installed: Annotated[bool, typer.Option("--installed", help="Leave out targets that are not installed.")] = False,
    as_json: Json = False,
) -> None:
    """Say which entries are passing, known, fixed and regressed."""
    from difftest.commands import corpus as command
    from difftest.reports import corpus

    result = command.run(Path.cwd(), entries or (), values.names("--targets", targets), installed)
    finish(corpus.run_parts(result), corpus.run_object(result), as_json, result.exit_code(strict))


@app.command()
def accept(
    entries: Names = None,
    targets: Targets = None,
    per_version: Annotated[bool, typer.Option("--per-version", help="Only for the versions that ran.")] = False,
    as_json: Json = False,
) -> None:
    """Record today's results as the expected ones."""
    from difftest.commands import corpus as command
    from difftest.reports import corpus
    from difftest.reports.terminal import Text, counted

    result = command.run(Path.cwd(), entries or (), values.names("--targets", targets))
    news = command.accept(Path.cwd(), result, per_version)
    lines = []
    for row in news:
        was = "the same, with a less exact error text" if row.has_former_title else row.expected or "not recorded"
        lines.append(Text(f"corpus/{row.entry}: {row.observed.result} on {row.target}, was {was}"))
    lines += [*corpus.troubles(result), Text(f"Recorded {counted(len(news), 'change')}.", "bold")]
    code = 2 if result.damaged else 3 if result.unavailable or result.harness_errors else 0
    finish(lines, {**corpus.run_object(result), "accepted": len(news)}, as_json, code)


@app.command("list")
def list_entries(as_json: Json = False) -> None:
    """List the entries, and what they expect."""
    import msgspec

    from difftest.reports import corpus
    from difftest.reports.terminal import Text, counted
    from difftest.store import entries

    loaded, damaged = entries.load_all(entries.folders(Path("corpus")))
    rows = [{"name": e.folder.name, "ops": e.case.graph.ops, **msgspec.to_builtins(e.expected)} for e in loaded]
    lines = [*corpus.list_parts(loaded), *(Text(f"damaged: {message}", "bold red") for message in damaged)]
    finish(
        [*lines, Text(f"{counted(len(loaded), 'case')}.")],
        {"entries": rows, "damaged": damaged},
        as_json,
        2 * bool(damaged),
    )


@app.command()
def catalogue(
    out: Annotated[Path, typer.Option(metavar="FILE")] = Path("reports/catalogue.md"), as_json: Json = False
) -> None:
    """Write a page with one row for each cause that the corpus expects to fail."""
    from difftest.reports.catalogue import catalogue
    from difftest.reports.terminal import Text, counted
    from difftest.store.folders import naming, replace_file

    page = catalogue(Path.cwd(), out)
    with naming(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        replace_file(out, page.text.encode())
    lines = [
        *(f"damaged: {message}" for message in page.damaged),
        f"Wrote {out}, with {counted(page.counts.total(), 'cause')}.",
    ]
    document = {"path": str(out), "causes": page.counts, "damaged": page.damaged}
    finish(map(Text, lines), document, as_json, 2 * bool(page.damaged))


def init() -> None:
    """Set up the current folder for profiles, targets, a corpus, reports and GitHub Actions."""
    from difftest.commands.init import initialize

    for name, is_new in initialize(Path()):
        print(f"Wrote {name}" if is_new else f"Kept {name}")
    print("The workflows start once you push them. They need the repository variable DIFFTEST_SOURCE.")
    print("Next: `difftest fuzz`, then `difftest corpus add reports/findings/NAME`, and in CI `difftest corpus run`.")
