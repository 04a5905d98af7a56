"""What several commands share: options, and the way a result is recorded and printed."""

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
    str | None,
    typer.Option(
        metavar="TARGET",
        help="A target to compare with, such as ort@1.24.4. Failures that it shares do not give status 1.",
    ),
]


FailOn = Annotated[
    str | None,
    typer.Option(
        metavar="RANK",
        help="Exit 1 only for a bug of this rank or a graver one: wrong-result, crash, intermittent, extreme, error, "
        "disputed or invalid-input. Default: for any.",
    ),
]


def record(out: Path, command: str, document: dict[str, Any], subject: str = "", name: str | None = None) -> None:
    """Save a run's JSON `document` in `out`, for `difftest report`.

    If the folder cannot be written this only warns, so that the user still gets the result.
    """
    from difftest.runs import records

    try:
        records.record(out, command, document, subject, name)
    except UsageError as error:
        print(f"difftest: this run is not recorded for `report`: {error}", file=sys.stderr)


def finish(parts: Iterable[Any], document: dict[str, Any], as_json: bool, code: int) -> NoReturn:
    """Print a command's result, and exit with `code`.

    `parts` are for people. With --json they go to standard error, and `document` goes to standard output.
    """
    from difftest.reports.terminal import console, show

    show(console(stderr=as_json), parts)
    if as_json:
        print(json.dumps(document, indent=2))
    raise typer.Exit(code)


Model = Annotated[
    Path,
    typer.Argument(
        metavar="FILE_OR_FOLDER", help="A .tflite, .tmfile, ONNX or IR file, a TIM-VX log, a finding or a batch."
    ),
]


Inputs = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[NAME=]FILE", help="An .npz, .npy, .pb or raw .bin, or a folder of them. Default: generated."
    ),
]


Shape = Annotated[
    list[str] | None, typer.Option(metavar="[NAME=]1x3x8x8", help="The shape of an input with dynamic dimensions.")
]


Waive = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B", help="Operators that difftest cannot judge, and that need no verdict for a pass."),
]


Seed = Annotated[int, typer.Option(min=0, metavar="S", help="The seed for generated inputs and missing weights.")]
