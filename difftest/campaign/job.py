"""A job: a process that draws cases, offers them to its own workers, and reports to the parent."""

import gc
import platform
import random
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from difftest.campaign.bench import ROUND, Bench
from difftest.campaign.parent import Parent
from difftest.campaign.peers import Peers
from difftest.campaign.pipeline import process, record_harness_error
from difftest.campaign.plan import Plan
from difftest.campaign.selection import Selected
from difftest.campaign.subject import Subject
from difftest.campaign.triage import Triage
from difftest.generators.guide import Drawn, Guide, Taker
from difftest.generators.learning import Lesson, learn
from difftest.npu.hardware import Hardware
from difftest.results.errors import Stopped, TargetUnavailable, UsageError
from difftest.results.progress import Stretch

LAYER_CHECK_EVERY = 8
"""One case in so many gets the layer check although nothing calls for it."""

_WATCH_EVERY = 17
"""For one case in so many, a fast target also says which kernels it ran."""

_LEAD_SECONDS = 0.05
"""A target that has had this much more time than the one with the least sits out."""


class _Prepared(NamedTuple):
    number: int
    drawn: Drawn
    subject: Subject


class Job:
    def __init__(self, parent: Parent) -> None:
        self._parent, self._plan, self._tally, plan = parent, parent.plan, parent.tally, parent.plan
        targets = [self._here(choice) for choice in plan.targets] if plan.remote else plan.targets
        self._peers = Peers(targets, plan.baseline, parent.stopping, plan.profile.report_accepted)
        self._spent = dict.fromkeys(self._peers.benches.values(), 0.0)
        self._takers = dict(zip(self._spent, map(taker_of, targets)))
        self._guide = Guide(plan.profile, plan.seed, plan.profile.feedback, plan.around, _variants(plan))
        self._triage = Triage(
            parent, self._tally, self._peers, parent.stopping, plan.allowance, plan.private, known=parent.known
        )

    def _here(self, choice: Selected) -> Selected:
        try:
            return choice.ready(Path.cwd())
        except (TargetUnavailable, UsageError) as error:
            self._tally.targets[choice.target.name].error = f"on {platform.node()}: {error}"
            return choice

    def run(self) -> None:
        with closing(self._peers), suppress(Stopped):
            stretch = self._report()
            if self._plan.cases is None:
                self._run_timed()
            while self._plan.cases and self._working():
                self._run_counted(stretch)
                stretch = self._report()
        with suppress(Stopped):
            self._parent.report(last=True)

    def _report(self) -> Stretch:
        self._guide.reconsider()
        return self._parent.report()

    def _working(self) -> list[Bench]:
        return [bench for bench in self._spent if not self._tally.targets[bench.target.name].error]

    def _run_counted(self, stretch: Stretch) -> None:
        """Targets take turns at having the case drawn for them. What is left is always exact, down to the target."""
        for start in range(stretch.start, stretch.stop, ROUND):
            if not (working := self._working()):
                return
            indices = range(start, min(start + ROUND, stretch.stop))
            numbers = list(map(self._plan.number, indices))
            cases = [self._draw(working[number % len(working)], number) for number in numbers]
            for bench in working:
                self._run_ahead(bench, [each for each in cases if each])
            for index, number, prepared in zip(indices, numbers, cases):
                for turn in range(stretch.offered * (index == stretch.start), len(working) if prepared else 0):
                    assert prepared
                    self._offer(working[(number + turn) % len(working)], prepared, is_first=turn == 0)
                    done = turn + 1 == len(working)
                    self._parent.left = Stretch(index + done, stretch.stop, 0 if done else turn + 1)
                    if self._parent.awaits_report and index + done < stretch.stop:
                        self._report()
        self._parent.left = None

    def _run_timed(self) -> None:
        """Targets share the time equally. A round is drawn for the one that has had least, and others may share it."""
        numbers = self._numbers()
        while not self._parent.stopping() and (due := [bench for bench in self._working() if self._has_time(bench)]):
            began, (first, *others) = time.monotonic(), sorted(due, key=self._spent.__getitem__)
            cases = [each for _ in range(ROUND if first.is_quick else 1) if (each := self._draw(first, next(numbers)))]
            # A slow target has time only for the cases that were chosen for it.
            for bench in (first, *(bench for bench in others if self._takers[bench].choices == 1)):
                if bench is not first and self._leads(bench, first):
                    continue
                offered = cases if bench is first else [each for each in cases if self._suits(bench, each)]
                self._run_ahead(bench, offered)
                for prepared in offered:
                    if bench is not first and not bench.is_quick and self._leads(bench, first):
                        break
                    if self._has_time(bench):
                        self._offer(bench, prepared, bench is first)
                    self._spent[bench] += time.monotonic() - began
                    if self._parent.awaits_report:
                        self._report()
                    began = time.monotonic()

    def _leads(self, bench: Bench, first: Bench) -> bool:
        return self._spent[bench] > self._spent[first] + _LEAD_SECONDS

    def _numbers(self) -> Iterator[int]:
        while True:
            left = self._parent.left
            left = left if left and left.start < left.stop else self._report()
            self._parent.left = Stretch(left.start + 1, left.stop)
            yield self._plan.number(left.start)

    def _has_time(self, bench: Bench) -> bool:
        """Without the time that an alarm would need, a target gets no new case."""
        runs = 8 * bench.seconds_per_run + 2 * bench.supervisor.seconds_to_start
        needed = runs + min(self._plan.allowance or 0.0, 300 * bench.seconds_per_run)
        return self._parent.seconds_left > min((self._plan.seconds or 0) / 5, needed)

    def _draw(self, bench: Bench, number: int) -> _Prepared | None:
        try:
            drawn = self._guide.draw(number, self._takers[bench], self._parent.known[bench.target.name])
        except Exception:
            record_harness_error(self._tally, f"drawing case {number} of seed {self._plan.seed}")
            return None
        return _Prepared(number, drawn, Subject(drawn.case))

    def _suits(self, bench: Bench, prepared: _Prepared) -> bool:
        """Whether a case that was drawn for another target is worth this one's time."""
        wanted = random.random() < self._guide.appeal(prepared.drawn, self._parent.known[bench.target.name])
        with suppress(Exception):  # the case meets it again in its turn, and it is recorded then
            return (
                wanted
                and self._takers[bench].wants(prepared.drawn.case)
                and prepared.subject.has_form_for(bench.target)
            )
        return wanted

    def _checks(self, bench: Bench, number: int) -> tuple[bool, bool]:
        return number % LAYER_CHECK_EVERY == 0, number % _WATCH_EVERY == 0 or self._takers[bench].choices > 1

    def _run_ahead(self, bench: Bench, cases: Sequence[_Prepared]) -> None:
        if bench.is_quick:
            bench.run_ahead([(each.subject, *self._checks(bench, each.number)) for each in cases])

    def _offer(self, bench: Bench, prepared: _Prepared, is_first: bool) -> None:
        if self._parent.stopping():
            raise Stopped
        (number, drawn, subject), name = prepared, bench.target.name
        if self._tally.targets[name].error:
            return
        nodes = len(drawn.case.graph.nodes)
        origin = f"case {number} of seed {self._plan.seed}, which had {nodes} node{'s' * (nodes != 1)}"
        result = process(bench, subject, self._triage, origin, *self._checks(bench, number))
        self._tally.cases += is_first
        self._tally.nodes += nodes * is_first
        if result is None:
            return
        examination, hit = result
        refusal = examination.refusal if examination.status == "unsupported" else None
        cause, witness = hit or (None, None)
        lesson = Lesson(number, drawn.case, drawn.features, refusal, cause, witness, examination.kernels)
        known = self._parent.known[name]
        learn(lesson, known, self._parent.learnt[name], *[known] * (self._plan.cases is None))


def taker_of(choice: Selected) -> Taker:
    definition = choice.target.definition
    hardware = choice.declared if isinstance(choice.declared, Hardware) else None
    return Taker(choice.target.format, definition.lacks, definition.choices, hardware)


def _variants(plan: Plan) -> list[tuple[str, ...]]:
    groups = (
        tuple("" if value == values[0] else f"{key}={value}" for value in values)
        for choice in plan.targets
        for key, values in choice.target.definition.variants().items()
    )
    return list(dict.fromkeys(groups))


if __name__ == "__main__":
    with suppress(EOFError):
        job = Job(Parent(Connection(int(sys.argv[1]))))
        gc.freeze()
        gc.set_threshold(50_000, 10, 10)  # a round's objects then die before the collector looks at them
        job.run()
