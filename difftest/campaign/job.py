"""A job: a process that draws cases, offers them to its own workers, and reports to the parent."""

import os
import random
import signal
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import count, islice
from multiprocessing.connection import Connection
from typing import NamedTuple

from difftest.campaign.bench import Bench
from difftest.campaign.exchange import Lessons, Report, batch_of
from difftest.campaign.peers import Peers
from difftest.campaign.pipeline import process, record_harness_error
from difftest.campaign.plan import Plan
from difftest.campaign.selection import Selected
from difftest.campaign.subject import Subject
from difftest.campaign.triage import Triage
from difftest.corpus.findings import FindingStore
from difftest.generators.guide import Drawn, Guide, Taker
from difftest.generators.learning import Lesson, learn
from difftest.npu.hardware import Hardware
from difftest.results.errors import Stopped
from difftest.results.experience import Experience
from difftest.results.finding import Signature
from difftest.results.tally import Tally

LAYER_CHECK_EVERY = 8
"""One case in so many gets the layer check although nothing calls for it."""

_WATCH_EVERY = 17
"""For one case in so many, a fast target also says which kernels it ran."""

_AHEAD, _QUICK_SECONDS = 24, 0.004
"""For a quick target, so many cases are drawn, then exported, then bounded. So each step stays in the cache."""

_REPORT_SECONDS, _EXCHANGE_SECONDS = 0.25, 2.0
_LEAD_SECONDS = 0.05
"""A target that has had this much more time than the one with the least sits out."""


class _Prepared(NamedTuple):
    number: int
    drawn: Drawn
    subject: Subject


class Job:
    """Job `index` of J takes the case numbers index, index + J, and so on."""

    def __init__(self, plan: Plan, index: int, parent: Connection) -> None:
        self._plan, self._index, self._parent = plan, index, parent
        self._asked_to_stop, self._parent_id, self._reported = False, os.getppid(), 0.0
        self._tally = Tally.empty(choice.target.name for choice in plan.targets)
        self._peers = Peers(plan.targets, plan.baseline, self._stopping, plan.profile.report_accepted)
        self._spent = dict.fromkeys(self._peers.benches.values(), 0.0)
        self._takers = dict(zip(self._spent, map(_taker, plan.targets)))
        self._guide = Guide(plan.profile, plan.seed, plan.profile.feedback, plan.around, _variants(plan))
        self._known: Lessons = defaultdict(Experience)
        self._unreported: Lessons = defaultdict(Experience)
        self._batch, self._exchanged = 0, time.monotonic()
        store = FindingStore(plan.out)
        self._triage = Triage(
            store,
            self._tally,
            self._peers,
            self._claim,
            self._stopping,
            plan.allowance,
            plan.private,
            known=self._known,
        )

    def stop(self, *_: object) -> None:
        self._asked_to_stop = True

    def _stopping(self) -> bool:
        return self._asked_to_stop or time.monotonic() > self._plan.deadline or os.getppid() != self._parent_id

    def _claim(self, signature: Signature, rough: bool) -> Signature | None:
        self._parent.send((signature, rough))
        return self._parent.recv()

    def run(self) -> None:
        plan = self._plan
        signal.signal(signal.SIGTERM, self.stop)
        try:
            if plan.cases is None:
                self._run_timed()
            else:
                self._run_counted(plan.cases)
        except Stopped:
            pass
        finally:
            self._peers.close()
        self._parent.send(Report(self._index, self._batch, dict(self._unreported), last=True))
        self._parent.send(self._tally)

    def _run_counted(self, cases: int) -> None:
        for number in range(self._index, cases, self._plan.jobs):
            while self._batch < batch_of(number):
                self._exchange()
            working = self._working()
            if self._stopping() or not working:
                return
            turn, began = number % len(working), time.monotonic()
            for prepared in self._prepare(working[turn], [number]):
                self._take_turn(prepared, working[turn:] + working[:turn], began)

    def _run_timed(self) -> None:
        numbers, ahead = count(self._index, self._plan.jobs), defaultdict[Bench, deque[_Prepared]](deque)
        while not self._stopping() and (benches := self._due()):
            began, first = time.monotonic(), benches[0]
            if began > self._exchanged + min(_EXCHANGE_SECONDS, (self._exchanged - self._plan.started) / 50):
                self._exchange()
            if not ahead[first]:
                ahead[first] += self._prepare(
                    first, islice(numbers, _AHEAD if 0 < first.seconds_per_run < _QUICK_SECONDS else 1)
                )
            if ahead[first]:
                self._take_turn(ahead[first].popleft(), benches, began)

    def _prepare(self, bench: Bench, numbers: Iterable[int]) -> list[_Prepared]:
        prepared = []
        for number in numbers:
            try:
                drawn = self._guide.draw(number, self._takers[bench], self._known[bench.target.name])
                prepared.append(_Prepared(number, drawn, Subject(drawn.case)))
            except Exception:
                record_harness_error(self._tally, f"drawing case {number} of seed {self._plan.seed}")
        if len(prepared) == 1:  # nothing is gained, and a case that is declined needs no bounds
            return prepared
        with suppress(Exception):  # the case meets it again in its turn, and it is recorded then
            for subject in [each.subject for each in prepared if each.subject.has_form_for(bench.target)]:
                subject.judge(bench.arithmetic).prepare()
        return prepared

    def _exchange(self) -> None:
        self._parent.send(Report(self._index, self._batch, dict(self._unreported)))
        self._unreported.clear()
        for lessons in self._parent.recv():
            for name, experience in lessons.items():
                self._known[name].add(experience)
        self._guide.reconsider()
        self._batch, self._exchanged = self._batch + 1, time.monotonic()

    def _working(self) -> list[Bench]:
        return [bench for bench in self._spent if not self._tally.targets[bench.target.name].error]

    def _due(self) -> list[Bench]:
        """Targets share the time equally. The case is drawn for the first."""
        left = self._plan.deadline - time.monotonic()
        working = [bench for bench in self._working() if left > self._reserve(bench, self._plan.seconds or 0)]
        if not working:
            return []
        first, *rest = sorted(working, key=self._spent.__getitem__)
        # A slow target has time only for the cases that were chosen for it.
        fast = (bench for bench in rest if self._takers[bench].choices == 1)
        return [first, *(bench for bench in fast if self._spent[bench] <= self._spent[first] + _LEAD_SECONDS)]

    def _reserve(self, bench: Bench, seconds: float) -> float:
        """The time that an alarm would need. Without that much left, a target gets no new case."""
        runs = 8 * bench.seconds_per_run + 2 * bench.supervisor.seconds_to_start
        return min(seconds / 5, runs + min(self._plan.allowance or 0.0, 300 * bench.seconds_per_run))

    def _take_turn(self, prepared: _Prepared, benches: list[Bench], began: float) -> None:
        tally, (number, drawn, subject) = self._tally, prepared
        for bench in benches:
            if self._stopping():
                return
            filed = len(tally.filed)
            if bench is benches[0] or self._plan.seconds is None or self._suits(bench, drawn, subject):
                self._offer(bench, drawn, subject, number)
            if bench is benches[0]:
                tally.cases += 1
                tally.nodes += len(drawn.case.graph.nodes)
            now = time.monotonic()
            self._spent[bench] += now - began
            began = now
            if now > self._reported + _REPORT_SECONDS or len(tally.filed) > filed:
                self._parent.send(tally)
                self._reported = now

    def _suits(self, bench: Bench, drawn: Drawn, subject: Subject) -> bool:
        """Whether a case that was drawn for another target is worth this one's time."""
        wanted = random.random() < self._guide.appeal(drawn, self._known[bench.target.name])
        return wanted and self._takers[bench].wants(drawn.case) and subject.has_form_for(bench.target)

    def _offer(self, bench: Bench, drawn: Drawn, subject: Subject, number: int) -> None:
        name, nodes = bench.target.name, len(drawn.case.graph.nodes)
        origin = f"case {number} of seed {self._plan.seed}, which had {nodes} node{'s' * (nodes != 1)}"
        watch = number % _WATCH_EVERY == 0 or self._takers[bench].choices > 1
        result = process(bench, subject, self._triage, origin, number % LAYER_CHECK_EVERY == 0, watch)
        if result is None:
            return
        examination, hit = result
        refusal = examination.refusal if examination.status == "unsupported" else None
        cause, witness = hit or (None, None)
        lesson = Lesson(number, drawn.case, drawn.features, refusal, cause, witness, examination.kernels)
        known = self._known[name]
        learn(lesson, known, self._unreported[name], *[known] * (self._plan.cases is None))


def _taker(choice: Selected) -> Taker:
    definition = choice.target.definition
    hardware = choice.declared if isinstance(choice.declared, Hardware) else None
    return Taker(definition.format, definition.lacks, definition.choices, hardware)


def _variants(plan: Plan) -> list[tuple[str, ...]]:
    groups = (
        tuple("" if value == values[0] else f"{key}={value}" for value in values)
        for choice in plan.targets
        for key, values in choice.target.definition.variants().items()
    )
    return list(dict.fromkeys(groups))
