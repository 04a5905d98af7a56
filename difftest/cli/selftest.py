"""The options of `difftest selftest`."""

import secrets
from typing import Annotated

import typer

from difftest.cli import values
from difftest.cli.common import Json, finish


def selftest(
    faults: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Default: all.")] = None,
    duration: Annotated[str, typer.Option("--time", metavar="30s", help="The time limit for each fault.")] = "30s",
    seed: Annotated[int | None, typer.Option(metavar="S", help="Default: a new one, which the summary gives.")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, max=1024, metavar="J", help="Default: one per core.")] = None,
    as_json: Json = False,
) -> None:
    """Plant each known fault in the emulator, fuzz until it is found, and print how long that took."""
    from difftest.commands.selftest import SelfTest
    from difftest.npu.faults import FAULTS
    from difftest.reports.selftest import closing_line, fault_line
    from difftest.reports.terminal import console, show

    chosen = values.known("--faults", faults, "fault", FAULTS) or tuple(FAULTS)
    if seed is None:
        seed = secrets.randbelow(2**31)
    results = []
    for result in SelfTest(values.duration(duration), seed, jobs).run(chosen):
        results.append(result)
        show(console(stderr=as_json), [fault_line(result)])
    is_complete = len(results) > len(chosen)  # the first result is that of the run without a fault
    passed = is_complete and all(result.passed for result in results)
    document = {
        "seed": seed,
        "passed": passed,
        "faults": [{**vars(result), "passed": result.passed} for result in results],
    }
    finish([closing_line(results, len(chosen), seed)], document, as_json, 0 if passed else 3)
