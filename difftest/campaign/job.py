"""A job: a process that draws cases, offers them to its own workers, and reports to the parent."""

import os
import signal
import time
from itertools import count
from multiprocessing.connection import Connection

from difftest.campaign.bench import Bench
from difftest.campaign.pipeline import process, record_harness_error
from difftest.campaign.plan import Plan
from difftest.campaign.subject import Subject
from difftest.campaign.triage import Triage
from difftest.corpus.findings import FindingStore
from difftest.generators import CaseStream, cases
from difftest.results.errors import Stopped
from difftest.results.finding import Signature
from difftest.results.tally import Tally

LAYER_CHECK_EVERY = 8
"""One case in so many gets the layer check although nothing calls for it."""

_REPORT_SECONDS = 0.25
_LEAD_SECONDS = 0.05
"""A target that has had this much more time than the one with the least sits out."""


class Job:
    """Job `index` of J takes the case numbers index, index + J, and so on."""

    def __init__(self, plan: Plan, index: int, parent: Connection) -> None:
        self._plan, self._index, self._parent = plan, index, parent
        self._asked_to_stop, self._parent_id, self._reported = False, os.getppid(), 0.0
        self._tally = Tally.empty(choice.target.name for choice in plan.targets)
        self._spent = {Bench(choice, self._stopping): 0.0 for choice in plan.targets}
        self._triage = Triage(FindingStore(plan.out), self._tally, self._claim, self._stopping, plan.allowance)

    def stop(self, *_: object) -> None:
        self._asked_to_stop = True

    def _stopping(self) -> bool:
        return self._asked_to_stop or time.monotonic() > self._plan.deadline or os.getppid() != self._parent_id

    def _claim(self, signature: Signature, rough: bool) -> Signature | None:
        self._parent.send((signature, rough))
        return self._parent.recv()

    def run(self) -> None:
        plan = self._plan
        stream = CaseStream(cases(plan.size, plan.ops, plan.portable, plan.dtypes), plan.seed)
        signal.signal(signal.SIGTERM, self.stop)
        try:
            for number in count(self._index, plan.jobs):
                benches = self._due()
                if self._stopping() or not benches or (plan.cases is not None and number >= plan.cases):
                    break
                try:
                    subject = Subject(stream.case(number))
                except Exception:
                    record_harness_error(self._tally, f"drawing case {number} of seed {plan.seed}")
                else:
                    self._offer(subject, number, benches)
        except Stopped:
            pass
        finally:
            for bench in self._spent:
                bench.close()
        self._parent.send(self._tally)

    def _due(self) -> list[Bench]:
        """With a time limit, targets share the time equally, so that a slow one does not hold the others back."""
        working = [bench for bench in self._spent if not self._tally.targets[bench.target.name].error]
        if self._plan.seconds is None:
            return working
        left = self._plan.deadline - time.monotonic()
        working = [bench for bench in working if left > self._reserve(bench, self._plan.seconds)]
        least = min((self._spent[bench] for bench in working), default=0.0)
        return [bench for bench in working if self._spent[bench] <= least + _LEAD_SECONDS]

    def _reserve(self, bench: Bench, seconds: float) -> float:
        """The time that an alarm would need. Without that much left, a target gets no new case."""
        runs = 8 * bench.seconds_per_run + 2 * bench.supervisor.seconds_to_start
        return min(seconds / 5, runs + min(self._plan.allowance or 0.0, 200 * bench.seconds_per_run))

    def _offer(self, subject: Subject, number: int, benches: list[Bench]) -> None:
        tally, nodes = self._tally, len(subject.case.graph.nodes)
        origin = f"case {number} of seed {self._plan.seed}, which had {nodes} node{'s' * (nodes != 1)}"
        for bench in benches:
            if self._stopping():
                return
            began, filed = time.monotonic(), len(tally.filed)
            process(bench, subject, self._triage, origin, by_layers=number % LAYER_CHECK_EVERY == 0)
            if bench is benches[0]:
                tally.cases += 1
                tally.nodes += nodes
            now = time.monotonic()
            self._spent[bench] += now - began
            if now > self._reported + _REPORT_SECONDS or len(tally.filed) > filed:
                self._parent.send(tally)
                self._reported = now
