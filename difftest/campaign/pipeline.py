"""One case on one target, from encoding to the tally. `fuzz` and `check` differ only in where cases come from."""

import traceback

from difftest.campaign.bench import Bench, Subject
from difftest.campaign.triage import Triage
from difftest.results.errors import Stopped, TargetUnavailable, UsageError
from difftest.results.tally import Tally

_REASONS_KEPT = 50


def process(bench: Bench, subject: Subject, triage: Triage, origin: str, by_layers: bool) -> None:
    """Raises Stopped, with nothing counted, when the run ends before there is a verdict."""
    target = triage.tally.targets[bench.target.name]
    try:
        examination = bench.examine(subject, by_layers)
        status = examination.status
        if examination.alarm and not triage.handle(bench, examination, origin):
            status = "undecided"
            target.counts["unconfirmed"] += 1
        target.counts[status] += 1
        if examination.reason and (examination.reason in target.declined or len(target.declined) < _REASONS_KEPT):
            target.declined[examination.reason] += 1
    except TargetUnavailable as error:
        target.error = str(error)
    except (Stopped, UsageError):
        raise
    except Exception:
        bench.supervisor.close()
        record_harness_error(triage.tally, f"{origin}, on {bench.target.name}")
    finally:
        target.version = bench.supervisor.version


def record_harness_error(tally: Tally, where: str) -> None:
    """Count the exception being handled. Each traceback is kept once, with the first case that raised it."""
    trace = traceback.format_exc()
    frames = trace[: trace.rfind('  File "')]
    known = next((text for text in tally.harness_errors if text.startswith(frames)), None)
    tally.harness_errors[known or f"{trace}({where})"] += 1
