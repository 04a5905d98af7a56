"""What `selftest` prints."""

from collections.abc import Sequence

from difftest.commands.selftest import FaultResult
from difftest.reports.terminal import Text, counted


def fault_line(result: FaultResult) -> Text:
    """Say whether one planted fault was found, and how long that took."""
    if not result.judged:
        verdict = "difftest itself failed"
    elif result.fault is None:
        verdict = f"FALSE ALARM in {' > '.join(result.ops)}" if result.ops else "no alarm"
    else:
        verdict = f"found in {' > '.join(result.ops)}" if result.ops else "MISSED"
    line = f"{result.fault or '(no fault)':26}{result.seconds:5.1f} s {counted(result.cases, 'case'):>14}  {verdict}"
    return Text(line, "" if result.passed else "bold red")


def closing_line(results: Sequence[FaultResult], faults: int, seed: int) -> Text:
    found = [result for result in results if result.fault and result.passed]
    slowest = f", the slowest in {max(result.seconds for result in found):.1f} s" if found else ""
    return Text(f"{len(found)} of {counted(faults, 'fault')} found and reduced{slowest}. Seed {seed}.", "bold")
