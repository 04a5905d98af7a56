"""The options of `difftest fuzz`, and how a run is started or resumed."""

import sys
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from difftest.cli import values
from difftest.cli.common import Baseline, FailOn, Json, Out, finish, record
from difftest.results.errors import UsageError

if TYPE_CHECKING:
    from difftest.fuzzing.run_state import Options

_STARTED = time.monotonic()


def fuzz(
    targets: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Default: every built-in target that is installed.")
    ] = None,
    duration: Annotated[
        str | None, typer.Option("--time", metavar="60s", help="The time limit of the whole command. Default: 60s.")
    ] = None,
    cases: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Offer the same N cases to every target, instead of --time.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="S", help="Default: a new one, which the summary gives.")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, max=1024, metavar="J", help="Default: one per core.")] = None,
    profile: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A built-in one, such as nightly, npu or 16x8, or generators/NAME.toml."),
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="N|N-M", help="Nodes per graph. Default: the profile's.")] = None,
    ops: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these operators, such as conv_2d.")] = None,
    types: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Activation types: int8, uint8, int16, uint16. Default: the profile's."),
    ] = None,
    around: Annotated[
        Path | None, typer.Option(metavar="FINDING", help="Fuzz only this finding and its siblings, on its target.")
    ] = None,
    baseline: Baseline = None,
    fail_on: FailOn = None,
    no_feedback: Annotated[bool, typer.Option("--no-feedback", help="Do not steer by what targets did.")] = False,
    no_reduce: Annotated[bool, typer.Option("--no-reduce", help="File failing cases as they were drawn.")] = False,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Do part I of N, from 1/N to N/N.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the jobs on this Dask cluster.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the last unfinished run in --out.")] = False,
    max_findings: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most new findings to write for each target.")
    ] = 500,
    emit: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Run nothing, but write the cases here, to run on a board by hand."),
    ] = None,
    out: Out = Path("reports"),
    as_json: Json = False,
) -> None:
    """Run random quantized graphs on the targets, and file what goes wrong."""
    from difftest.adapters.selection import require_trusted
    from difftest.fuzzing import checkpoints
    from difftest.fuzzing.job_pool import JobPool
    from difftest.fuzzing.local_jobs import LocalJobPool
    from difftest.fuzzing.manager import fuzz
    from difftest.fuzzing.plan import default_jobs, plan_for, with_defaults
    from difftest.fuzzing.run_state import Options
    from difftest.ops import OPERATORS
    from difftest.reports.json_output import summary_object
    from difftest.reports.progress import Progress
    from difftest.reports.runs import summary_parts
    from difftest.reports.terminal import console
    from difftest.store.findings import FindingStore

    if duration is not None and cases is not None:
        raise UsageError("give --time or --cases, not both")
    least_rank = values.rank(fail_on)
    asked = Options(
        targets=values.names("--targets", targets),
        seconds=None if duration is None else values.duration(duration),
        cases=cases,
        seed=seed,
        profile=profile,
        size=None if size is None else values.size_range(size),
        ops=values.known("--ops", ops, "operator", OPERATORS),
        types=values.known("--types", types, "type", ("int8", "uint8", "int16", "uint16")),
        around=str(around) if around else None,
        baseline=baseline,
        no_feedback=no_feedback,
        no_reduce=no_reduce,
        shard=None if shard is None else values.shard(shard),
    )
    if emit:
        if duration or baseline or scheduler or resume or len(asked.targets) > 1:
            raise UsageError(
                "--emit takes --cases and one target, and none of --time, --baseline, --scheduler, --resume"
            )
        _emit(asked, emit, as_json)
    earlier = checkpoints.latest(out, asked, _warn) if resume else None
    if resume and not earlier and asked == Options():
        raise UsageError(f"{out} holds no unfinished run to resume")
    if earlier:
        require_trusted(Path.cwd(), _target_names(earlier.options), _target_names(asked))
        options, seconds_done = earlier.options, earlier.position.seconds
    else:
        options, seconds_done = with_defaults(asked), 0
    plan = plan_for(options, Path.cwd(), out, _STARTED - seconds_done, max_findings, remote=scheduler is not None)
    FindingStore(out).prepare()
    with ExitStack() as stack:
        job_pool: JobPool = LocalJobPool(min(jobs or default_jobs(plan.targets), plan.share or 1024))
        if scheduler is not None:
            from difftest.fuzzing.cluster import Cluster

            job_pool = stack.enter_context(closing(Cluster(scheduler, jobs)))
        checkpoint = stack.enter_context(closing(earlier or checkpoints.begin(out, options)))
        progress = stack.enter_context(Progress(console(stderr=True)))
        progress.begin(options, earlier.stats if earlier else None, seconds_done, asked_to_resume=resume)
        summary = replace(fuzz(plan, job_pool, checkpoint, progress.update), fail_on=least_rank)
    document = {**summary_object(summary), "shard": options.shard}
    record(out, "fuzz", {**document, "timeline": summary.timeline}, name=checkpoint.name)
    finish(summary_parts(summary), document, as_json, summary.exit_code)


def _warn(message: str) -> None:
    print(f"difftest: {message}", file=sys.stderr)


def _target_names(options: "Options") -> list[str]:
    """Return the targets that a run's options name. A baseline NAME@RELEASE without targets also implies NAME."""
    if options.baseline is None:
        return list(options.targets)
    return [*(options.targets or [options.baseline.partition("@")[0]]), options.baseline]


def _emit(asked: "Options", folder: Path, as_json: bool) -> NoReturn:
    """Write a batch of cases to `folder`, as --emit asks, and exit."""
    from msgspec import structs, to_builtins

    from difftest.adapters.selection import capturing
    from difftest.commands.batch.emit import emit
    from difftest.fuzzing.plan import plan_for, with_defaults
    from difftest.reports.terminal import Text, counted

    plan = plan_for(
        with_defaults(structs.replace(asked, cases=asked.cases or 1000)), Path.cwd(), folder, 0, 0, remote=True
    )
    selected = plan.targets[0] if plan.required else capturing(Path.cwd(), None, "tflite")
    batch = emit(plan, selected, folder)
    lines = [
        f"Wrote {counted(len(batch.cases), 'case')} with seed {batch.seed} to {folder}, as model.{batch.format}.",
        f"On the board: sh {folder / 'run.sh'} PROGRAM. Then bring the folder back, and: difftest check {folder}",
    ]
    finish(map(Text, lines), {**to_builtins(batch), "cases": len(batch.cases), "path": str(folder)}, as_json, 0)
