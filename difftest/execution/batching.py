"""Runs many cases in one message to the worker, which is much faster for a quick runtime."""

from collections.abc import Sequence

from difftest.execution.executor import Executor, Request
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import RunResult

BATCH_SIZE = 32
"""How many cases are drawn, then exported, then run, then judged. Each step's code then stays in the CPU's cache."""


class BatchingExecutor:
    """Wraps an executor. It runs requests ahead of time, and hands out each result when its request comes."""

    def __init__(self, inner: Executor) -> None:
        self._inner = inner
        self._ready: dict[PreparedCase, tuple[Request, RunResult]] = {}

    def run_ahead(self, requests: Sequence[Request]) -> list[RunResult]:
        """Run the requests together now. Their results replace those of the last batch."""
        results = self._inner.run(requests) if requests else []
        self._ready = {request.prepared: (request, result) for request, result in zip(requests, results)}
        return results

    def run(self, requests: Sequence[Request]) -> list[RunResult]:
        return [self._take(request) or self._inner.run([request])[0] for request in requests]

    def _take(self, request: Request) -> RunResult | None:
        """A result goes to its own test alone. Another caller would use it up, and a failure in it could be lost."""
        if not request.batchable:
            return None
        ran, result = self._ready.pop(request.prepared, (None, None))
        return result if ran == request else None
