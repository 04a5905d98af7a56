"""Records difftest's own exceptions, and targets that cannot start, so that a run goes on without them."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from difftest.execution.tester import Tester
from difftest.results.errors import Stopped, TargetUnavailable, UsageError
from difftest.runs.stats import Count, RunStats, TargetStats


@contextmanager
def guarded(tester: Tester, stats: RunStats, origin: str) -> Iterator[TargetStats]:
    """Yield the target's stats. If it cannot start, or difftest itself raises, record that and let the run go on."""
    target = stats.targets[tester.target.name]
    try:
        yield target
    except TargetUnavailable as error:
        target.error = str(error)
    except (Stopped, UsageError):
        raise
    except Exception:
        tester.close()
        record_harness_error(stats, f"{origin}, on {tester.target.name}")
    finally:
        target.version = tester.version
        if tester.canary:
            target.counts[Count.RECOVERIES] += tester.canary.take_recoveries()


def record_harness_error(stats: RunStats, where: str) -> None:
    """Count the exception being handled. Each traceback is kept once, with the first case that raised it."""
    trace = traceback.format_exc()
    frames = trace[: trace.rfind('  File "')]
    known = next((text for text in stats.harness_errors if text.startswith(frames)), None)
    stats.harness_errors[known or f"{trace}({where})"] += 1
