"""The options of `difftest lower`."""

from pathlib import Path
from typing import Annotated

import typer

from difftest.cli import values
from difftest.cli.common import Inputs, Json, Model, Seed, Shape, finish


def lower(
    model: Model,
    target: Annotated[str | None, typer.Option(metavar="NAME", help="An npu or Ethos-U target. Default: npu.")] = None,
    dump: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Run an npu program, and save each step's result here.")
    ] = None,
    inputs: Inputs = None,
    shape: Shape = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Print what an emulator compiles a model to, and which nodes fall back to the CPU."""
    import msgspec

    from difftest import api
    from difftest.reports.lower import lowered_parts

    result = api.lower(model, target=target, dump=dump, inputs=inputs, shape=values.shapes(shape), seed=seed)
    finish(lowered_parts(result), msgspec.to_builtins(result), as_json, result.exit_code)
