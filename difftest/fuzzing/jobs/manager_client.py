"""A job's connection to the manager."""

import os
import pickle
import signal
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from multiprocessing.connection import Connection

from difftest.fuzzing.feedback import Feedback, FeedbackByTarget
from difftest.fuzzing.plan import Plan
from difftest.fuzzing.protocol import (
    Answer,
    Claim,
    FetchClues,
    FindEarlier,
    PublishClues,
    Release,
    Report,
    Request,
    WriteFinding,
)
from difftest.fuzzing.run_state import CaseRange
from difftest.graph import Case
from difftest.results.errors import Stopped
from difftest.runs.stats import RunStats
from difftest.store.clues import Clues
from difftest.store.finding import Finding, Signature
from difftest.store.findings import StoredFinding
from difftest.triage.registry import Registry


class ManagerClient(Registry):
    """Reports a job's work to the manager, gets its next cases, and passes on its calls to the finding registry.

    The job adds to `stats` and `learnt`, and keeps `left` up to date. Each report sends those three.
    """

    plan: Plan

    stats: RunStats
    """What the job has counted since its last report, and all the failures that it has met."""

    known: FeedbackByTarget
    """The feedback that the job draws its cases with."""

    learnt: FeedbackByTarget
    """The feedback that the job has gathered since its last report."""

    left: CaseRange | None
    """The part of its assignment that the job has not done yet."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._parent_pid = os.getppid()
        self._was_asked_to_stop = False
        signal.signal(signal.SIGTERM, self._stop)
        self.plan = connection.recv()
        self.stats = RunStats.empty(choice.target.name for choice in self.plan.targets)
        self.known = defaultdict(Feedback)
        self.learnt = defaultdict(Feedback)
        self.left = None
        self._run_started = time.monotonic()  # on this machine's clock; each assignment corrects it
        self._next_report = 0.0
        self._findings_reported = 0

    def _stop(self, *_: object) -> None:
        self._was_asked_to_stop = True

    @property
    def seconds_left(self) -> float:
        """The seconds until the run's time is up."""
        return self._run_started + self.plan.working_seconds - time.monotonic()

    def stopping(self) -> bool:
        """Whether the job should end: it was asked to, its time is up, or the process that started it has died."""
        return self._was_asked_to_stop or self.seconds_left < 0 or os.getppid() != self._parent_pid

    @property
    def is_report_due(self) -> bool:
        """Whether it is time to report. A new finding is reported at once."""
        return time.monotonic() > self._next_report or len(self.stats.filed) > self._findings_reported

    def report(self, is_last: bool = False) -> CaseRange:
        """Send what is new, and return the cases to go on with. Raises Stopped if there are none."""
        report = Report(self.stats.drain(self._findings_reported), pickle.dumps(self.learnt), self.left, is_last)
        self.learnt.clear()
        self._findings_reported = len(self.stats.filed)
        assignment = self._ask(report)
        if assignment is None:
            raise Stopped
        for pickled in assignment.feedback:
            for name, feedback in pickle.loads(pickled).items():
                self.known[name].add(feedback)
        for signature in assignment.released:
            del self.stats.hits[signature]  # so triage takes its next occurrence for the first
        now = time.monotonic()
        self._run_started = now - assignment.elapsed
        self._next_report = now + assignment.report_after
        self.left = assignment.cases
        return assignment.cases

    def _ask(self, request: Request[Answer]) -> Answer:
        """Send a request and wait for its answer. Raises Stopped if the manager is gone, or cannot go on."""
        try:
            self._connection.send(request)
            answer = self._connection.recv()
        except (EOFError, OSError):
            answer = Stopped()
        if isinstance(answer, Stopped):
            self._stop()
            raise answer
        return answer

    def claim(self, signature: Signature, provisional: bool) -> Signature | None:
        return self._ask(Claim(signature, provisional))

    def release(self, signature: Signature) -> None:
        self._ask(Release(signature))

    def publish(self, signature: Signature, clues: Clues) -> None:
        self._ask(PublishClues(signature, clues))

    def clues(self, target: str) -> dict[Signature, Clues | None]:
        return self._ask(FetchClues(target))

    def earlier(self, id: str) -> list[StoredFinding]:
        return self._ask(FindEarlier(id))

    def write(
        self, finding: Finding, case: Case, files: Mapping[str, bytes], examined: Collection[str] | None
    ) -> Finding | None:
        return self._ask(WriteFinding(finding, case, files, examined))
