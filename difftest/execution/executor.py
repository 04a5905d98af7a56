"""The one interface through which cases are run: requests go in, and results come out.

`WorkerExecutor` does the running. The others wrap it: `BatchingExecutor` runs cases ahead of time, and the two in
`health.py` watch that the target itself works. `Tester` puts them together for a target.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from difftest.execution.history import Preceding
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import RunResult


@dataclass(frozen=True)
class Request:
    """One case to run. The target's format must be able to express it."""

    prepared: PreparedCase

    options: Mapping[str, Any] = field(default_factory=dict)
    """Options of the runner to override, such as one that switches an optimization off."""

    timeout: float | None = None
    """In seconds, in place of the target's own."""

    watch: bool = False
    """Whether to ask the runtime which kernels it ran."""

    after: Sequence[Preceding] = ()
    """Cases to run first, for the state that they leave behind. Their results are dropped."""

    batchable: bool = False
    """Whether a result that was run ahead may answer it. Only a case's own test sets this, never a rerun."""

    exclusive: bool = False
    """Whether to keep other jobs off a shared device meanwhile."""


class Executor(Protocol):
    """Runs cases on one target. It starts the target when that is first needed."""

    def run(self, requests: Sequence[Request]) -> list[RunResult]:
        """Run the requests in order, and return a result for each, not yet judged. Raises TargetUnavailable."""
