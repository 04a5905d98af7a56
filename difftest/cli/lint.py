"""The options of `difftest lint`."""

from pathlib import Path
from typing import Annotated

import typer

from difftest.cli import values
from difftest.cli.common import Json, Model, Shape, finish


def lint(
    model: Model,
    shape: Shape = None,
    against: Annotated[Path | None, typer.Option(metavar="SOURCE", help="Also show what a converter lost.")] = None,
    as_json: Json = False,
) -> None:
    """List every problem of a model's quantization."""
    from difftest import api
    from difftest.reports.json_output import lint_object
    from difftest.reports.lint import lint_parts

    result = api.lint(model, shape=values.shapes(shape), against=against)
    finish(lint_parts(result), lint_object(result), as_json, result.exit_code)
