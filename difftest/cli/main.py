"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import json
import os
import secrets
import sys
import time
import traceback
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from difftest.cli import corpus, emulators, findings, models, values
from difftest.cli.common import Baseline, Json, Out, finish, record
from difftest.results.errors import TargetUnavailable, UsageError

_STARTED = time.monotonic()

app = typer.Typer(
    help="Finds, minimizes and reports bugs in quantized inference runtimes.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def fuzz(
    targets: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Default: every built-in target that is installed.")
    ] = None,
    duration: Annotated[
        str | None, typer.Option("--time", metavar="60s", help="Bounds the whole command. Default: 60s.")
    ] = None,
    cases: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Offer the same N cases to every target, instead of --time.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="S", help="Default: a new one, which the summary gives.")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, max=1024, metavar="J", help="Default: one per core.")] = None,
    profile: Annotated[
        str, typer.Option(metavar="NAME", help="A built-in one, such as nightly, npu or 16x8, or generators/NAME.toml.")
    ] = "default",
    size: Annotated[str | None, typer.Option(metavar="N|N-M", help="Nodes per graph. Default: the profile's.")] = None,
    ops: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these operators, such as conv_2d.")] = None,
    types: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Of activations: int8, uint8, int16, uint16. Default: the profile's."),
    ] = None,
    around: Annotated[
        Path | None, typer.Option(metavar="FINDING", help="Fuzz only this finding and its siblings, on its target.")
    ] = None,
    baseline: Baseline = None,
    no_feedback: Annotated[bool, typer.Option("--no-feedback", help="Draw blindly, whatever targets do.")] = False,
    no_reduce: Annotated[bool, typer.Option("--no-reduce", help="File failing cases as they were drawn.")] = False,
    out: Out = Path("reports"),
    as_json: Json = False,
) -> None:
    """Run random quantized graphs on the targets, and file what goes wrong."""
    from msgspec.structs import replace

    from difftest.campaign.fuzz import fuzz
    from difftest.campaign.plan import Plan, aim_at, default_jobs
    from difftest.campaign.profiles import load_profile
    from difftest.campaign.selection import select_against
    from difftest.ops import OPERATORS
    from difftest.reports.machine import summary_object
    from difftest.reports.terminal import Progress, console, summary_parts

    if duration is not None and cases is not None:
        raise UsageError("give --time or --cases, not both")
    asked = {
        "ops": values.known("--ops", ops, "operator", OPERATORS),
        "types": values.known("--types", types, "type", ("int8", "uint8", "int16", "uint16")),
        "size": None if size is None else values.size_range(size),
    }
    settings = replace(load_profile(Path.cwd(), profile), **{key: value for key, value in asked.items() if value})
    settings = replace(settings, feedback=settings.feedback and not no_feedback)
    named, parent, private = values.names("--targets", targets), None, False
    if around:
        finding, parent, settings = aim_at(around, settings)
        named, private = named or (finding.target,) * (finding.target != baseline), finding.private
    seconds = None if cases else values.duration("60s" if duration is None else duration)
    selected = select_against(Path.cwd(), named, baseline)
    named = tuple(choice.target.name for choice in selected) if baseline else named
    seed = secrets.randbelow(2**31) if seed is None else seed
    jobs = jobs or default_jobs(selected)
    plan = Plan(
        selected,
        named,
        seed,
        cases,
        seconds,
        _STARTED,
        jobs,
        settings,
        not no_reduce,
        out,
        parent,
        baseline=baseline,
        private=private,
    )
    with Progress(console(stderr=True), f"{cases:,} cases" if cases else f"for {seconds:g} s", seed) as progress:
        summary = fuzz(plan, progress.update)
    document = summary_object(summary)
    record(out, "fuzz", {**document, "timeline": summary.timeline})
    finish(summary_parts(summary), document, as_json, summary.exit_code)


for command in (
    *(models.check, models.lint, models.verify),
    *(findings.bisect, findings.export, findings.report, findings.file),
    *(emulators.lower, emulators.selftest, corpus.init),
):
    app.command()(command)
app.add_typer(corpus.app, name="corpus")


@app.command()
def targets(as_json: Json = False) -> None:
    """List the targets, and say how to install those that are missing."""
    from difftest.campaign.selection import available
    from difftest.reports import machine, terminal

    known = [choice.target for choice in available(Path.cwd()).values()]
    if as_json:
        print(json.dumps(machine.targets_object(known), indent=2))
    else:
        terminal.print_targets(terminal.console(), known)


def _fail(message: str, code: int) -> NoReturn:
    print(f"difftest: {message}", file=sys.stderr)
    if "--json" in sys.argv:
        print(json.dumps({"error": message}))
    sys.exit(code)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # jobs fill the cores, and the matrices are small
    try:
        app(prog_name="difftest")
    except UsageError as error:
        _fail(str(error), 2)
    except TargetUnavailable as error:
        _fail(str(error), 3)
    except Exception as error:  # Python's own status for this would be 1, which means findings
        traceback.print_exc()
        _fail(f"failed in its own code: {error!r}", 3)
