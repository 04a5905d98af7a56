"""The parent, as a job sees it."""

import os
import pickle
import signal
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from multiprocessing.connection import Connection
from typing import Any

from difftest.fuzzing.feedback import Feedback, Lessons
from difftest.fuzzing.plan import Plan
from difftest.fuzzing.progress import CaseRange
from difftest.fuzzing.protocol import Call, Order, Report
from difftest.graph import Case
from difftest.results.errors import Stopped
from difftest.runs.stats import RunStats
from difftest.store.finding import Finding, Signature
from difftest.store.findings import StoredFinding


class Parent:
    """It stands in for the desk, and is told of the `stats` and of what is `learnt`. `left` is the job's stretch.

    `started` is on this machine's clock.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection, self._id, self._asked_to_stop = connection, os.getppid(), False
        signal.signal(signal.SIGTERM, self._stop)
        self.plan: Plan = connection.recv()
        self.stats = RunStats.empty(choice.target.name for choice in self.plan.targets)
        self.known: Lessons = defaultdict(Feedback)
        self.learnt: Lessons = defaultdict(Feedback)
        self.left: CaseRange | None = None
        self.started, self._next_report, self._filed = time.monotonic(), 0.0, 0

    def _stop(self, *_: object) -> None:
        self._asked_to_stop = True

    @property
    def seconds_left(self) -> float:
        return self.started + self.plan.working_seconds - time.monotonic()

    def stopping(self) -> bool:
        return self._asked_to_stop or self.seconds_left < 0 or os.getppid() != self._id

    @property
    def awaits_report(self) -> bool:
        return time.monotonic() > self._next_report or len(self.stats.filed) > self._filed

    def report(self, last: bool = False) -> CaseRange:
        """Gives the stretch to go on with. Raises Stopped if there is none."""
        message = Report(self.stats.drain(self._filed), pickle.dumps(self.learnt), self.left, last)
        self.learnt.clear()
        self._filed = len(self.stats.filed)
        order: Order | None = self._ask(message)
        if order is None:
            raise Stopped
        for lessons in order.lessons:
            for name, experience in pickle.loads(lessons).items():
                self.known[name].add(experience)
        for signature in order.released:
            del self.stats.hits[signature]
        now = time.monotonic()
        self.left, self.started, self._next_report = order.stretch, now - order.elapsed, now + order.seconds
        return order.stretch

    def _ask(self, message: object) -> Any:
        try:
            self._connection.send(message)
            answer = self._connection.recv()
        except (EOFError, OSError):
            answer = Stopped()
        if isinstance(answer, Stopped):
            self._stop()
            raise answer
        return answer

    def claim(self, signature: Signature, rough: bool) -> Signature | None:
        return self._ask(Call("claim", (signature, rough)))

    def release(self, signature: Signature) -> None:
        self._ask(Call("release", (signature,)))

    def earlier(self, id: str) -> list[StoredFinding]:
        return self._ask(Call("earlier", (id,)))

    def write(
        self, finding: Finding, case: Case, files: Mapping[str, bytes], examined: Collection[str] | None
    ) -> Finding | None:
        return self._ask(Call("write", (finding, case, files, examined)))
