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

from difftest.adapters.selection import SelectedTarget
from difftest.execution.pool import Peers
from difftest.execution.prepared import PreparedCase
from difftest.execution.tester import ROUND, Tester
from difftest.fuzzing.guide import Capabilities, Drawn, Guide
from difftest.fuzzing.learning import Lesson, learn
from difftest.fuzzing.manager_client import Parent
from difftest.fuzzing.one_case import process
from difftest.fuzzing.plan import Plan
from difftest.fuzzing.progress import CaseRange
from difftest.graph import Setting
from difftest.npu.hardware import Hardware
from difftest.results.errors import Stopped, TargetUnavailable, UsageError
from difftest.results.status import Status
from difftest.triage.harness_errors import record_harness_error
from difftest.triage.pipeline import Triage

LAYER_CHECK_EVERY = 8
"""One case in so many gets the layer check although nothing calls for it."""

_WATCH_EVERY = 17
"""For one case in so many, a fast target also says which kernels it ran."""

_LEAD_SECONDS = 0.05
"""A target that has had this much more time than the one with the least sits out."""


class _NumberedCase(NamedTuple):
    number: int
    drawn: Drawn
    prepared: PreparedCase


class Job:
    def __init__(self, parent: Parent) -> None:
        self._parent, self._plan, self._stats, plan = parent, parent.plan, parent.stats, parent.plan
        targets = [self._here(choice) for choice in plan.targets] if plan.remote else plan.targets
        self._pool = Peers(targets, plan.baseline, parent.stopping, plan.profile.report_accepted)
        self._spent = dict.fromkeys(self._pool.testers.values(), 0.0)
        self._takers = dict(zip(self._spent, map(taker_of, targets)))
        self._guide = Guide(plan.profile, plan.seed, plan.profile.feedback, plan.around, _variants(plan))
        self._triage = Triage(
            parent,
            self._stats,
            self._pool,
            parent.stopping,
            plan.time_budget,
            plan.private,
            known=lambda name: parent.known[name].causes,
        )

    def _here(self, choice: SelectedTarget) -> SelectedTarget:
        try:
            return choice.ready(Path.cwd())
        except (TargetUnavailable, UsageError) as error:
            self._stats.targets[choice.target.name].error = f"on {platform.node()}: {error}"
            return choice

    def run(self) -> None:
        with closing(self._pool), suppress(Stopped):
            stretch = self._report()
            if self._plan.cases is None:
                self._run_timed()
            while self._plan.cases and self._working():
                self._run_counted(stretch)
                stretch = self._report()
        with suppress(Stopped):
            self._parent.report(last=True)

    def _report(self) -> CaseRange:
        self._guide.reconsider()
        return self._parent.report()

    def _working(self) -> list[Tester]:
        return [tester for tester in self._spent if not self._stats.targets[tester.target.name].error]

    def _run_counted(self, stretch: CaseRange) -> None:
        """Targets take turns at having the case drawn for them. What is left is always exact, down to the target."""
        for start in range(stretch.start, stretch.stop, ROUND):
            if not (working := self._working()):
                return
            indices = range(start, min(start + ROUND, stretch.stop))
            numbers = list(map(self._plan.number, indices))
            cases = [self._draw(working[number % len(working)], number) for number in numbers]
            for tester in working:
                self._run_ahead(tester, [each for each in cases if each])
            for index, number, numbered in zip(indices, numbers, cases):
                for turn in range(stretch.offered * (index == stretch.start), len(working) if numbered else 0):
                    assert numbered
                    self._offer(working[(number + turn) % len(working)], numbered, is_first=turn == 0)
                    done = turn + 1 == len(working)
                    self._parent.left = CaseRange(index + done, stretch.stop, 0 if done else turn + 1)
                    if self._parent.awaits_report and index + done < stretch.stop:
                        self._report()
        self._parent.left = None

    def _run_timed(self) -> None:
        """Targets share the time equally. A round is drawn for the one that has had least, and others may share it."""
        numbers = self._numbers()
        while not self._parent.stopping() and (due := [tester for tester in self._working() if self._has_time(tester)]):
            began, (first, *others) = time.monotonic(), sorted(due, key=self._spent.__getitem__)
            cases = [each for _ in range(ROUND if first.is_quick else 1) if (each := self._draw(first, next(numbers)))]
            # A slow target has time only for the cases that were chosen for it.
            for tester in (first, *(tester for tester in others if self._takers[tester].choices == 1)):
                if tester is not first and self._leads(tester, first):
                    continue
                offered = cases if tester is first else [each for each in cases if self._suits(tester, each)]
                self._run_ahead(tester, offered)
                for numbered in offered:
                    if tester is not first and not tester.is_quick and self._leads(tester, first):
                        break
                    if self._has_time(tester):
                        self._offer(tester, numbered, tester is first)
                    self._spent[tester] += time.monotonic() - began
                    if self._parent.awaits_report:
                        self._report()
                    began = time.monotonic()

    def _leads(self, tester: Tester, first: Tester) -> bool:
        return self._spent[tester] > self._spent[first] + _LEAD_SECONDS

    def _numbers(self) -> Iterator[int]:
        while True:
            left = self._parent.left
            left = left if left and left.start < left.stop else self._report()
            self._parent.left = CaseRange(left.start + 1, left.stop)
            yield self._plan.number(left.start)

    def _has_time(self, tester: Tester) -> bool:
        """Without the time that an alarm would need, a target gets no new case."""
        runs = 8 * tester.seconds_per_run + 2 * tester.supervisor.seconds_to_start
        needed = runs + min(self._plan.time_budget or 0.0, 300 * tester.seconds_per_run)
        return self._parent.seconds_left > min((self._plan.seconds or 0) / 5, needed)

    def _draw(self, tester: Tester, number: int) -> _NumberedCase | None:
        try:
            drawn = self._guide.draw(number, self._takers[tester], self._parent.known[tester.target.name])
        except Exception:
            record_harness_error(self._stats, f"drawing case {number} of seed {self._plan.seed}")
            return None
        return _NumberedCase(number, drawn, PreparedCase(drawn.case))

    def _suits(self, tester: Tester, numbered: _NumberedCase) -> bool:
        """Whether a case that was drawn for another target is worth this one's time."""
        wanted = random.random() < self._guide.appeal(numbered.drawn, self._parent.known[tester.target.name])
        with suppress(Exception):  # the case meets it again in its turn, and it is recorded then
            return (
                wanted
                and self._takers[tester].wants(numbered.drawn.case)
                and numbered.prepared.has_form_for(tester.target)
            )
        return wanted

    def _checks(self, tester: Tester, number: int) -> tuple[bool, bool]:
        return number % LAYER_CHECK_EVERY == 0, number % _WATCH_EVERY == 0 or self._takers[tester].choices > 1

    def _run_ahead(self, tester: Tester, cases: Sequence[_NumberedCase]) -> None:
        if tester.is_quick:
            tester.run_ahead([(each.prepared, *self._checks(tester, each.number)) for each in cases])

    def _offer(self, tester: Tester, numbered: _NumberedCase, is_first: bool) -> None:
        if self._parent.stopping():
            raise Stopped
        (number, drawn, prepared), name = numbered, tester.target.name
        if self._stats.targets[name].error:
            return
        nodes = len(drawn.case.graph.nodes)
        origin = f"case {number} of seed {self._plan.seed}, which had {nodes} node{'s' * (nodes != 1)}"
        result = process(tester, prepared, self._triage, origin, *self._checks(tester, number))
        self._stats.cases += is_first
        self._stats.nodes += nodes * is_first
        if result is None:
            return
        case_result, hit = result
        refusal = case_result.refusal if case_result.status == Status.UNSUPPORTED else None
        cause, witness = hit or (None, None)
        lesson = Lesson(number, drawn.case, drawn.features, refusal, cause, witness, case_result.kernels)
        known = self._parent.known[name]
        learn(lesson, known, self._parent.learnt[name], *[known] * (self._plan.cases is None))


def taker_of(choice: SelectedTarget) -> Capabilities:
    definition = choice.target.definition
    hardware = choice.declared if isinstance(choice.declared, Hardware) else None
    return Capabilities(choice.target.format, definition.lacks, definition.choices, hardware)


def _variants(plan: Plan) -> list[tuple[Setting | None, ...]]:
    groups = (
        tuple(None if value == values[0] else Setting(key, str(value)) for value in values)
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
