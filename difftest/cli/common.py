"""The options and the ending that commands share."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from difftest.results.errors import UsageError

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on standard output.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Findings go in DIR/findings.")]
Baseline = Annotated[
    str | None, typer.Option(metavar="TARGET", help="Such as ort@1.24.4. Only failures that it lacks give status 1.")
]


def record(out: Path, command: str, document: dict[str, Any], subject: str = "", name: str | None = None) -> None:
    """For `report`. A folder that cannot be written must not cost the user the result."""
    from difftest.runs import records

    try:
        records.record(out, command, document, subject, name)
    except UsageError as error:
        print(f"difftest: this run is not recorded for `report`: {error}", file=sys.stderr)


def finish(parts: Iterable[Any], document: dict[str, Any], as_json: bool, code: int) -> NoReturn:
    from difftest.reports.terminal import console, show

    show(console(stderr=as_json), parts)
    if as_json:
        print(json.dumps(document, indent=2))
    raise typer.Exit(code)
