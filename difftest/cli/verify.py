"""The options of `difftest verify`."""

from pathlib import Path
from typing import Annotated

import typer

from difftest.cli import values
from difftest.cli.common import Inputs, Json, Model, Seed, Shape, Waive, finish, record
from difftest.results.errors import UsageError


def verify(
    model: Model,
    float_model: Annotated[
        Path | None, typer.Option("--float", metavar="MODEL", help="Default: the dequantized model.")
    ] = None,
    whole_model: Annotated[bool, typer.Option("--whole-model", help="Let errors add up from the input on.")] = False,
    tolerance: Annotated[float, typer.Option(metavar="STEPS", help="The largest error that a layer may have.")] = 5,
    log_only: Annotated[
        bool, typer.Option("--log-only", help="Exit 0 also when a layer is over the tolerance.")
    ] = False,
    inputs: Inputs = None,
    shape: Shape = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The target that computes the quantized values. Default: exact rounding."),
    ] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the table as CSV.")] = None,
    chart: Annotated[Path | None, typer.Option(metavar="FILE.svg", help="Also draw the table as a chart.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also record the run in DIR, for `report`.")] = None,
    waive: Waive = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Compare each quantized layer with the same layer in float."""
    from difftest import api
    from difftest.formats import FORMATS
    from difftest.reports.json_output import verify_object
    from difftest.reports.verify import as_csv, as_svg, verify_parts
    from difftest.store.folders import as_usage_error

    if chart and chart.suffix.lower() != ".svg":
        raise UsageError(f"the chart is SVG, so name it .svg, not {chart.name}")
    model_suffixes = [suffix for format in FORMATS.values() for suffix in format.suffixes]
    if csv and csv.suffix.lower() in (*model_suffixes, ".bin", ".npz", ".npy", ".pb", ".log"):
        raise UsageError(f"--csv would overwrite a model or its data: name it .csv, not {csv.name}")
    result = api.verify(
        model,
        float_model=float_model,
        inputs=inputs,
        shape=values.shapes(shape),
        target=target,
        whole_model=whole_model,
        tolerance=tolerance,
        waive=values.names("--waive", waive),
        seed=seed,
    )
    for path, render in ((csv, as_csv), (chart, as_svg)):
        if path:
            with as_usage_error(path):
                path.write_text(render(result), "utf-8", newline="")
    if out:
        record(out, "verify", verify_object(result), model.resolve().name)
    code = result.exit_code
    if log_only and code == 1:
        code = 0 if result.is_complete else 3
    finish(verify_parts(result), verify_object(result), as_json, code)
