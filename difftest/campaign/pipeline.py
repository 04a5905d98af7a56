"""One drawn case on one target, from encoding to the tally."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from difftest.campaign.bench import Bench
from difftest.campaign.subject import Subject
from difftest.campaign.triage import Hit, Triage
from difftest.campaign.trial import Examination
from difftest.results.errors import Stopped, TargetUnavailable, UsageError
from difftest.results.tally import Tally, TargetTally

_REASONS_KEPT = 50


def process(
    bench: Bench, subject: Subject, triage: Triage, origin: str, by_layers: bool, watch: bool = False
) -> tuple[Examination, Hit | None] | None:
    """None after an error of the harness. Raises Stopped, with nothing counted, when the run ends before a verdict."""
    with guarded(bench, triage.tally, origin) as target:
        examination = bench.examine(subject, by_layers, watch)
        status, hit = examination.status, triage.handle(bench, examination, origin) if examination.alarm else None
        if examination.alarm and not hit:
            status = "undecided"
            target.counts["unconfirmed"] += 1
        target.counts["invalid"] += subject.defect and status != "unsupported"
        target.counts[status] += 1
        target.counts["down"] += examination.down
        target.on_cpu.update(examination.on_cpu)
        target.excuse_case(examination.excused)
        if examination.reason and (examination.reason in target.declined or len(target.declined) < _REASONS_KEPT):
            target.declined[examination.reason] += 1
        return examination, hit
    return None


@contextmanager
def guarded(bench: Bench, tally: Tally, origin: str) -> Iterator[TargetTally]:
    """A target that cannot start, or an exception of our own, goes into the tally, and the other targets go on."""
    target = tally.targets[bench.target.name]
    try:
        yield target
    except TargetUnavailable as error:
        target.error = str(error)
    except (Stopped, UsageError):
        raise
    except Exception:
        bench.close()
        record_harness_error(tally, f"{origin}, on {bench.target.name}")
    finally:
        target.version = bench.supervisor.version
        if bench.board:
            target.counts["recoveries"] += bench.board.recoveries
            bench.board.recoveries = 0


def record_harness_error(tally: Tally, where: str) -> None:
    """Count the exception being handled. Each traceback is kept once, with the first case that raised it."""
    trace = traceback.format_exc()
    frames = trace[: trace.rfind('  File "')]
    known = next((text for text in tally.harness_errors if text.startswith(frames)), None)
    tally.harness_errors[known or f"{trace}({where})"] += 1
