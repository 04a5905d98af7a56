"""The options and the ending that commands share."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on standard output.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Findings go in DIR/findings.")]


def finish(parts: Iterable[Any], document: dict[str, Any], as_json: bool, code: int) -> NoReturn:
    from difftest.reports.terminal import console, show

    show(console(stderr=as_json), parts)
    if as_json:
        print(json.dumps(document, indent=2))
    raise typer.Exit(code)
