"""The commands that take a user's model."""

from pathlib import Path
from typing import Annotated

import typer

from difftest.cli import values
from difftest.cli.common import Baseline, Json, Out, finish, record
from difftest.results.errors import UsageError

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
    list[str] | None, typer.Option(metavar="[NAME=]1x3x8x8", help="For an input with dynamic dimensions.")
]
Waive = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B", help="Operators that difftest cannot judge, and that need no verdict for a pass."),
]
Seed = Annotated[int, typer.Option(min=0, metavar="S", help="For generated inputs and missing weights.")]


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
        str | None, typer.Option(metavar="NAME", help="Of the device behind --outputs. Default: widest.")
    ] = None,
    dump_names: Annotated[
        str,
        typer.Option(metavar="PATTERN", help="How dumps are named, with {name}, {index} and *, without the suffix."),
    ] = "{name}",
    dump_layout: Annotated[
        str | None, typer.Option(metavar="nchw|nhwc", help="Of rank-4 dumps. Default: the model's.")
    ] = None,
    source: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Of a model that Vela has compiled. Default: beside it.")
    ] = None,
    disassemble: Annotated[bool, typer.Option("--disassemble", help="Also print such a model's commands.")] = False,
    baseline: Baseline = None,
    waive: Waive = None,
    seed: Seed = 0,
    out: Out = Path("reports"),
    as_json: Json = False,
) -> None:
    """Say whether a model's results are a bug or only rounding, and where that starts."""
    from difftest import api
    from difftest.commands.check.compiled import compiled_bytes
    from difftest.reports import checked, emulators, machine, terminal

    if disassemble and not compiled_bytes(model):
        raise UsageError(f"--disassemble takes a model that Vela has compiled. For {model}, use `difftest lower`")
    listing = [*emulators.lowered_parts(api.lower(model))] if disassemble else []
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
    document = machine.check_object(summary)
    record(out, "check", document, model.resolve().name)
    parts = checked.check_parts if summary.seed is None else terminal.summary_parts  # only a batch has a seed
    finish([*listing, *parts(summary)], document, as_json, summary.exit_code)


def lint(
    model: Model,
    shape: Shape = None,
    against: Annotated[Path | None, typer.Option(metavar="SOURCE", help="Also show what a converter lost.")] = None,
    as_json: Json = False,
) -> None:
    """List every problem of a model's quantization."""
    from difftest import api
    from difftest.reports import machine, models

    result = api.lint(model, shape=values.shapes(shape), against=against)
    finish(models.lint_parts(result), machine.lint_object(result), as_json, result.exit_code)


def verify(
    model: Model,
    float_model: Annotated[
        Path | None, typer.Option("--float", metavar="MODEL", help="Default: the dequantized model.")
    ] = None,
    whole_model: Annotated[bool, typer.Option("--whole-model", help="Let errors add up from the input on.")] = False,
    tolerance: Annotated[float, typer.Option(metavar="STEPS")] = 5,
    log_only: Annotated[
        bool, typer.Option("--log-only", help="Exit 0 also when a layer is over the tolerance.")
    ] = False,
    inputs: Inputs = None,
    shape: Shape = None,
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="Gives the quantized values. Default: exact rounding.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the table as CSV.")] = None,
    chart: Annotated[Path | None, typer.Option(metavar="FILE.svg", help="Also draw it.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also record it there, for `report`.")] = None,
    waive: Waive = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Compare each quantized layer with its float twin."""
    from difftest import api
    from difftest.reports import layers, machine, models
    from difftest.store.folders import naming

    if chart and chart.suffix.lower() != ".svg":
        raise UsageError(f"the chart is SVG, so name it .svg, not {chart.name}")
    if csv and csv.suffix.lower() in (".tflite", ".onnx", ".tmfile", ".xml", ".bin", ".npz", ".npy", ".pb", ".log"):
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
    for path, render in ((csv, layers.as_csv), (chart, layers.as_svg)):
        if path:
            with naming(path):
                path.write_text(render(result), "utf-8", newline="")
    if out:
        record(out, "verify", machine.verify_object(result), model.resolve().name)
    code = result.exit_code
    if log_only and code == 1:
        code = 0 if result.is_complete else 3
    finish(models.verify_parts(result), machine.verify_object(result), as_json, code)
