"""The options of `difftest check`."""

from pathlib import Path
from typing import Annotated

import typer

from difftest.cli import values
from difftest.cli.common import Baseline, Inputs, Json, Model, Out, Seed, Shape, Waive, finish, record
from difftest.results.errors import UsageError


def check(
    model: Model,
    inputs: Inputs = None,
    shape: Shape = None,
    targets: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Default: a finding's own, or else all that are installed.")
    ] = None,
    outputs: Annotated[
        Path | None,
        typer.Option(metavar="FILE_OR_FOLDER", help="Judge these captured tensors, and run only named targets."),
    ] = None,
    arithmetic: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The arithmetic of the device that gave --outputs. Default: widest."),
    ] = None,
    dump_names: Annotated[
        str,
        typer.Option(metavar="PATTERN", help="How dumps are named, with {name}, {index} and *, without the suffix."),
    ] = "{name}",
    dump_layout: Annotated[
        str | None, typer.Option(metavar="nchw|nhwc", help="The layout of rank-4 dumps. Default: the model's.")
    ] = None,
    source: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The source of a model that Vela has compiled. Default: beside it."),
    ] = None,
    disassemble: Annotated[
        bool, typer.Option("--disassemble", help="Also print a compiled model's NPU commands.")
    ] = False,
    baseline: Baseline = None,
    waive: Waive = None,
    seed: Seed = 0,
    out: Out = Path("reports"),
    as_json: Json = False,
) -> None:
    """Say whether a model's results are a bug or only rounding, and where that starts."""
    from difftest import api
    from difftest.commands.check.compiled import compiled_bytes
    from difftest.reports.check import check_parts
    from difftest.reports.json_output import check_object
    from difftest.reports.lower import lowered_parts
    from difftest.reports.runs import summary_parts

    if disassemble and not compiled_bytes(model):
        raise UsageError(f"--disassemble takes a model that Vela has compiled. For {model}, use `difftest lower`")
    listing = [*lowered_parts(api.lower(model))] if disassemble else []
    summary = api.check(
        model,
        targets=values.names("--targets", targets),
        inputs=inputs,
        shape=values.shapes(shape),
        outputs=outputs,
        arithmetic=arithmetic,
        dump_names=dump_names,
        dump_layout=dump_layout,
        seed=seed,
        out=out,
        source=source,
        baseline=baseline,
        waive=values.names("--waive", waive),
    )
    document = check_object(summary)
    record(out, "check", document, model.resolve().name)
    is_batch = summary.seed is not None
    parts = summary_parts(summary) if is_batch else check_parts(summary)
    finish([*listing, *parts], document, as_json, summary.exit_code)
