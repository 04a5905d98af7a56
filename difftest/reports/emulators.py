"""What `lower` and `selftest` print for people."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from difftest.commands.lower import Lowered
from difftest.commands.selftest import FaultResult
from difftest.reports.terminal import Text, counted


def lowered_parts(result: Lowered) -> Iterator[RenderableType]:
    if result.listing:
        yield Text("\n".join(line.replace("\n", "\\n") for line in result.listing))
    for problem in result.problems:
        label, style = ("cannot run: ", "bold red") if problem.severity == "error" else ("on the CPU: ", "yellow")
        yield Text().append(label, style).append(str(problem))
    if result.error:
        yield Text(result.error, "bold")


def hunt_line(hunt: FaultResult) -> Text:
    if not hunt.judged:
        result = "difftest itself failed"
    elif hunt.fault is None:
        result = f"FALSE ALARM in {' > '.join(hunt.ops)}" if hunt.ops else "no alarm"
    else:
        result = f"found in {' > '.join(hunt.ops)}" if hunt.ops else "MISSED"
    line = f"{hunt.fault or '(no fault)':26}{hunt.seconds:5.1f} s {counted(hunt.cases, 'case'):>14}  {result}"
    return Text(line, "" if hunt.passed else "bold red")


def hunts_line(hunts: Sequence[FaultResult], faults: int, seed: int) -> Text:
    found = [hunt for hunt in hunts if hunt.fault and hunt.passed]
    slowest = f", the slowest in {max(hunt.seconds for hunt in found):.1f} s" if found else ""
    return Text(f"{len(found)} of {counted(faults, 'fault')} found and reduced{slowest}. Seed {seed}.", "bold")
