"""The parent of a fuzzing run. It only starts jobs, deduplicates and adds up."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from difftest.campaign.exchange import Exchange, Report
from difftest.campaign.ledger import Ledger
from difftest.campaign.plan import Plan
from difftest.corpus import entries
from difftest.corpus.findings import FindingStore
from difftest.ops import OPERATORS
from difftest.results.tally import Summary, Tally

_UPDATE_SECONDS = 0.25


def fuzz(plan: Plan, on_progress: Callable[[Tally, float], None]) -> Summary:
    """SIGINT and SIGTERM end the run early, with all that it has found."""
    store = FindingStore(plan.out)
    store.prepare()
    run = _Run(plan)
    previous = {number: signal.signal(number, run.interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # jobs inherit this: the parent tells them when to stop
        run.start()
        signal.signal(signal.SIGINT, run.interrupt)
        tally = run.collect(on_progress)
        for finding in tally.findings:
            store.add_hits(finding)
    finally:
        run.stop()
        for number, handler in previous.items():
            signal.signal(number, handler)
    seconds = time.monotonic() - plan.started
    tally.known, damaged = entries.known(plan.targets[0].target.workspace, tally.findings)
    timeline = [*run.timeline, _moment(seconds, tally)]
    return Summary(tally, seconds, plan.required, plan.seed, run.interrupted, damaged, timeline=timeline)


def _moment(seconds: float, tally: Tally) -> tuple[float, int, int, int]:
    features = sum(target.features for target in tally.targets.values())
    return round(seconds, 2), tally.cases, features, len({finding.path for finding in tally.filed.values()})


def _job_main(plan: Plan, index: int, parent: Connection) -> None:
    os.dup2(2, 1)  # standard output belongs to the summary
    from difftest.campaign.job import Job  # only jobs pay for importing Hypothesis

    with suppress(BrokenPipeError, EOFError):
        Job(plan, index, parent).run()


class _Run:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._ledger = plan, Ledger()
        self._count = min(plan.jobs, plan.cases or plan.jobs)
        self._exchange = Exchange(self._count, lockstep=plan.cases is not None)
        self._connections: list[Connection] = []
        self._jobs: dict[Connection, BaseProcess] = {}
        self._tallies: dict[Connection, Tally] = {}
        self._own = Tally.empty(())
        self._stopping = self.interrupted = False
        self.timeline = [(0.0, 0, 0, 0)]

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        for index in range(self._count):
            ours, theirs = context.Pipe()
            job = context.Process(target=_job_main, args=(self._plan, index, theirs))
            job.start()
            theirs.close()
            self._jobs[ours] = job
            self._connections.append(ours)

    def interrupt(self, *_: object) -> None:
        self.interrupted = True

    def stop(self) -> None:
        if not self._stopping:
            self._stopping = True
            for job in self._jobs.values():
                job.terminate()

    def collect(self, on_progress: Callable[[Tally, float], None]) -> Tally:
        updated = 0.0
        while self._jobs:
            for connection in wait(list(self._jobs), _UPDATE_SECONDS):
                assert isinstance(connection, Connection)
                self._receive(connection)
            for index, lessons in self._exchange.due().items():
                with suppress(OSError):  # the job has died, which reading from it will show
                    self._connections[index].send(lessons)
            if self.interrupted:
                self.stop()
            if time.monotonic() > updated + _UPDATE_SECONDS:
                updated, total = time.monotonic(), self._total()
                on_progress(total, seconds := updated - self._plan.started)
                if seconds > 1.03 * self.timeline[-1][0]:
                    self.timeline.append(_moment(seconds, total))
                if (total.filed and self._plan.first_only) or any(total.targets[n].error for n in self._plan.required):
                    self.stop()
        return self._total()

    def _receive(self, connection: Connection) -> None:
        try:
            message = connection.recv()
            if isinstance(message, Tally):
                self._tallies[connection] = message
            elif isinstance(message, Report):
                self._exchange.report(message)
            else:
                connection.send(self._ledger.claim(*message))
        except (EOFError, OSError):
            job = self._jobs.pop(connection)
            self._exchange.leave(self._connections.index(connection))
            job.join()
            if job.exitcode and not (self._stopping or self.interrupted):
                self._own.harness_errors[f"a job ended with status {job.exitcode}"] += 1

    def _total(self) -> Tally:
        total = Tally.empty(choice.target.name for choice in self._plan.targets)
        total.baseline = self._plan.baseline
        for tally in (self._own, *self._tallies.values()):
            total.add(tally)
        for name, experience in self._exchange.total.items():
            total.targets[name].features, total.targets[name].kernels = len(experience.accepted), experience.kernels
            total.targets[name].operators = {
                op: experience.accepted[op] for op in OPERATORS if op in experience.accepted
            }
        return total
