"""The steps of a fuzzing job: draw a case, test it on a target, and learn from the result.

counted_loop.py and timed_loop.py decide which case goes to which target.
"""

import platform
import random
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from difftest.adapters.selection import SelectedTarget
from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import CaseResult
from difftest.execution.tester import PlannedTest, Tester
from difftest.fuzzing.guide import DrawnCase, Guide
from difftest.fuzzing.jobs.manager_client import ManagerClient
from difftest.fuzzing.jobs.one_case import process_case
from difftest.fuzzing.learning import TestedCase, learn
from difftest.fuzzing.plan import Plan
from difftest.fuzzing.run_state import CaseRange
from difftest.fuzzing.target_limits import TargetLimits
from difftest.graph import Setting
from difftest.npu.hardware import Hardware
from difftest.results.errors import Stopped, TargetUnavailable, UsageError
from difftest.results.status import Status
from difftest.triage.beyond import Beyond
from difftest.triage.corpus_lookup import CorpusLookup
from difftest.triage.filer import Filer
from difftest.triage.harness_errors import record_harness_error
from difftest.triage.modes import KeepAsDrawn, MinimizeNew, Mode
from difftest.triage.pipeline import Hit, Triage

LAYER_CHECK_EVERY = 8
"""Every 8th case is also checked layer by layer, even if nothing in its result calls for that."""

_WATCH_EVERY = 17
"""For every 17th case, a fast target also says which kernels it ran. A slow one does for each case."""


class NumberedCase(NamedTuple):
    """A drawn case with its number in the run. `prepared` keeps its encodings and bounds for all targets."""

    number: int
    drawn: DrawnCase
    prepared: PreparedCase


class Job:
    """One process's share of a fuzzing run, with a worker of its own for each target."""

    def __init__(self, manager: ManagerClient) -> None:
        self.manager = manager
        self.plan = plan = manager.plan
        self._stats = manager.stats
        targets = [self._on_this_machine(choice) for choice in plan.targets] if plan.remote else plan.targets
        self._pool = TesterPool(targets, stopping=manager.stopping, report_accepted=plan.profile.report_accepted)
        self._limits = dict(zip(self._pool.testers.values(), map(limits_of_target, targets)))
        self._guide = Guide(plan.profile, plan.seed, plan.profile.feedback, plan.around, _setting_choices(plan))
        self._stats.baseline = plan.baseline
        mode: Mode = KeepAsDrawn()
        if plan.time_budget is not None:
            mode = MinimizeNew(plan.time_budget, known_causes=lambda name: manager.known[name].causes)
        filer = Filer(manager, self._stats, plan.private, CorpusLookup(plan.known, self._pool, mode.time_budget))
        self._triage = Triage(filer, self._pool, mode, Beyond(manager, mode.time_budget))

    def _on_this_machine(self, choice: SelectedTarget) -> SelectedTarget:
        """Look for a target's programs where a remote job runs. If they are missing, the target gets an error."""
        try:
            return choice.ready(Path.cwd())
        except (TargetUnavailable, UsageError) as error:
            self._stats.targets[choice.target.name].error = f"on {platform.node()}: {error}"
            return choice

    def close(self) -> None:
        self._pool.close()

    def report(self) -> CaseRange:
        """Report to the manager, and return the cases to go on with. Raises Stopped if there are none."""
        self._guide.feedback_changed()
        return self.manager.report()

    def working_testers(self) -> list[Tester]:
        """The testers of the targets that can still run, in the plan's order."""
        return [tester for tester in self._limits if not self._stats.targets[tester.target.name].error]

    def is_slow(self, tester: Tester) -> bool:
        """Whether the target declares itself so slow that each of its cases is chosen among several."""
        return self._limits[tester].is_slow

    def draw(self, tester: Tester, number: int) -> NumberedCase | None:
        """Draw case `number` to suit a target. Return None after an error in the generator, which is recorded."""
        try:
            drawn = self._guide.draw(number, self._limits[tester], self.manager.known[tester.target.name])
        except Exception:
            record_harness_error(self._stats, f"drawing case {number} of seed {self.plan.seed}")
            return None
        return NumberedCase(number, drawn, PreparedCase(drawn.case))

    def suits(self, tester: Tester, case: NumberedCase) -> bool:
        """Whether a case that was drawn for another target is worth this one's time."""
        if random.random() >= self._guide.acceptance_probability(case.drawn, self.manager.known[tester.target.name]):
            return False
        with suppress(Exception):  # testing the case raises it again, and it is recorded then
            return self._limits[tester].wants(case.drawn.case) and case.prepared.has_form_for(tester.target)
        return True

    def _extra_checks(self, tester: Tester, number: int) -> tuple[bool, bool]:
        """Whether case `number` is checked layer by layer, and whether its kernels are watched."""
        return number % LAYER_CHECK_EVERY == 0, number % _WATCH_EVERY == 0 or self.is_slow(tester)

    def run_ahead(self, tester: Tester, cases: Sequence[NumberedCase]) -> None:
        """On a quick target, run together the cases that are about to be tested, which is faster than one by one."""
        if tester.is_quick:
            tester.run_ahead([PlannedTest(case.prepared, *self._extra_checks(tester, case.number)) for case in cases])

    def test(self, tester: Tester, case: NumberedCase, is_first: bool) -> None:
        """Test a case on one target, triage its failure if it has one, and learn from the result.

        The run counts each case once, on the target that `is_first` to get it. Raises Stopped if the run is over.
        """
        if self.manager.stopping():
            raise Stopped
        if self._stats.targets[tester.target.name].error:
            return
        nodes = len(case.drawn.case.graph.nodes)
        noun = "node" if nodes == 1 else "nodes"
        origin = f"case {case.number} of seed {self.plan.seed}, which had {nodes} {noun}"
        tested = process_case(tester, case.prepared, self._triage, origin, *self._extra_checks(tester, case.number))
        if is_first:
            self._stats.cases += 1
            self._stats.nodes += nodes
        if tested is not None:
            self._learn(tester.target.name, case, *tested)

    def _learn(self, target: str, case: NumberedCase, result: CaseResult, hit: Hit | None) -> None:
        """Add what a target did with a case to the feedback.

        A timed run steers by it at once. A counted run must repeat exactly, so it waits until the schedule hands the
        feedback back.
        """
        refusal = result.refusal if result.status == Status.UNSUPPORTED else None
        cause, reduced = hit or (None, None)
        drawn = case.drawn
        tested_case = TestedCase(case.number, drawn.case, drawn.features, refusal, cause, reduced, result.kernels)
        known, learnt = self.manager.known[target], self.manager.learnt[target]
        if self.plan.cases is None:
            learn(tested_case, known, learnt, known)
        else:
            learn(tested_case, known, learnt)


def limits_of_target(choice: SelectedTarget) -> TargetLimits:
    """What a target declares about itself, for the guide to draw cases that suit it."""
    declared = choice.target.definition.capabilities
    hardware = choice.declared if isinstance(choice.declared, Hardware) else None
    return TargetLimits(choice.target.format, declared.unsupported_dtypes, declared.candidates_per_case, hardware)


def _setting_choices(plan: Plan) -> list[tuple[Setting | None, ...]]:
    """For each compiler setting that the targets want varied, the values to draw from. None stands for the default."""
    choices = []
    for choice in plan.targets:
        for key, values in choice.target.definition.variants().items():
            choices.append(tuple(None if value == values[0] else Setting(key, str(value)) for value in values))
    return list(dict.fromkeys(choices))
