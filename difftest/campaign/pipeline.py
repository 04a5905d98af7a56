"""One drawn case on one target, from encoding to the tally."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from difftest.campaign.bench import Bench
from difftest.campaign.subject import Subject
from difftest.campaign.triage import Triage
from difftest.results.errors import Stopped, TargetUnavailable, UsageError
from difftest.results.tally import Tally, TargetTally

_REASONS_KEPT = 50


def process(bench: Bench, subject: Subject, triage: Triage, origin: str, by_layers: bool) -> None:
    """Raises Stopped, with nothing counted, when the run ends before there is a verdict."""
    with guarded(bench, triage.tally, origin) as target:
        examination = bench.examine(subject, by_layers)
        status = examination.status
        if examination.alarm and not triage.handle(bench, examination, origin):
            status = "undecided"
            target.counts["unconfirmed"] += 1
        target.counts[status] += 1
        if examination.reason and (examination.reason in target.declined or len(target.declined) < _REASONS_KEPT):
            target.declined[examination.reason] += 1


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


def record_harness_error(tally: Tally, where: str) -> None:
    """Count the exception being handled. Each traceback is kept once, with the first case that raised it."""
    trace = traceback.format_exc()
    frames = trace[: trace.rfind('  File "')]
    known = next((text for text in tally.harness_errors if text.startswith(frames)), None)
    tally.harness_errors[known or f"{trace}({where})"] += 1
