"""The commands about the emulators."""

import secrets
from pathlib import Path
from typing import Annotated

import typer

from difftest.cli import values
from difftest.cli.common import Json, finish
from difftest.cli.models import Inputs, Model, Seed, Shape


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
    from difftest.reports import emulators

    result = api.lower(model, target=target, dump=dump, inputs=inputs, shape=values.shapes(shape), seed=seed)
    finish(emulators.lowered_parts(result), msgspec.to_builtins(result), as_json, result.exit_code)


def selftest(
    faults: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Default: all.")] = None,
    duration: Annotated[str, typer.Option("--time", metavar="30s", help="For each fault.")] = "30s",
    seed: Annotated[int | None, typer.Option(metavar="S", help="Default: a new one, which the summary gives.")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, max=1024, metavar="J", help="Default: one per core.")] = None,
    as_json: Json = False,
) -> None:
    """Plant each known fault in the emulator, fuzz until it is found, and print how long that took."""
    from difftest.commands.selftest import SelfTest
    from difftest.npu.faults import FAULTS
    from difftest.reports import emulators
    from difftest.reports.terminal import console, show

    chosen = values.known("--faults", faults, "fault", FAULTS) or tuple(FAULTS)
    test, hunts = SelfTest(values.duration(duration), secrets.randbelow(2**31) if seed is None else seed, jobs), []
    for hunt in test.run(chosen):
        hunts.append(hunt)
        show(console(stderr=as_json), [emulators.hunt_line(hunt)])
    passed = len(hunts) > len(chosen) and all(hunt.passed for hunt in hunts)
    document = {
        "seed": test.seed,
        "passed": passed,
        "faults": [{**vars(hunt), "passed": hunt.passed} for hunt in hunts],
    }
    finish([emulators.hunts_line(hunts, len(chosen), test.seed)], document, as_json, 0 if passed else 3)
