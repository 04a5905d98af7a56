"""Looks for smaller cases that fail on a target as a given one does."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from difftest.execution.prepared import PreparedCase
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.features import EXTREMES, removable_features
from difftest.formats import CHANNELS_FIRST
from difftest.formats.layout import with_layout
from difftest.graph import Case
from difftest.ops import validate
from difftest.reduce import DETAIL_PASSES, FEATURE_PASSES, NODE_PASSES, Pass, Reducer
from difftest.reduce.nodes import plainest_cases
from difftest.reduce.operators import as_quantize, equivalents, ramps
from difftest.results.errors import Stopped, TargetUnavailable
from difftest.results.status import Kind, Status
from difftest.triage.copies import wrong_copies

_CLEAR_ERROR = 4
"""An error that began so many steps outside its bounds stays so: it must not fade into a doubtful one."""

_CLEAR_DISTANCE = 0.7
"""Nor may an error of one step drift towards a tie, where a reader would take it for rounding."""

_FAR_WORSE = 4
"""A result that is so many times farther outside its bounds than the baseline's is not the baseline's fault."""

_BOARD_REPEATS = 2
FLAKY_RUNS = 8
"""On a target that has failed by chance, a failure counts as steady only after so many runs in a row."""


class _AllowanceSpent(Exception):
    pass


class Minimizer:
    """`best` is the smallest trial that fails by itself, by bounds that need no values of the target's.

    It is None until there is one, after an alarm of the layer check.

    The first such trial `differs` if the `contrast` does not fail like it. From then on only cases that differ will do.
    Where the question is whether the contrast `has_fixed` it, that must also run the case and be legal.
    """

    def __init__(
        self, tester: Tester, alarm: RunResult, stopping: Callable[[], bool], contrast: Tester | None, has_fixed: bool
    ) -> None:
        self._tester, self._alarm, self._stopping = tester, alarm, stopping
        self._contrast, self._has_fixed, self._habit = contrast, has_fixed, ""
        self._until, self._keep_size = float("inf"), False
        self._is_a_copy = self.confirmed = False
        self._patience: float | None = None
        self._ordinary = EXTREMES.isdisjoint(
            removable_features(alarm.case.graph)
        )  # extremes would lead it to other bugs
        self.best = None if alarm.layered else alarm
        self.differs = self.best is not None and self.contrasts(alarm)

    def contrasts(self, result: RunResult) -> bool:
        if self._contrast is None:
            return False
        other = self._contrast.run_and_judge(result.prepared)
        is_right = other.outcome.status in (Status.RAN, Status.REFUSED) and not other.kind
        if self._has_fixed:
            return is_right
        return not other.fails_like(result) or result.excess > _FAR_WORSE * other.excess

    def _is_same(self, result: RunResult) -> bool:
        return result.fails_like(self._alarm) and (not self.differs or self.contrasts(result))

    def _is_as_clear(self, result: RunResult) -> bool:
        """While details go, an error neither fades, nor turns into one that a habit would explain, or another habit."""
        assert self.best
        if result.excess < min(self.best.excess, _CLEAR_ERROR):
            return False
        errors, before = (result.errors, self.best.errors) if result.excess <= 1 else (None, None)
        if errors and before and errors.distance < min(before.distance, _CLEAR_DISTANCE):
            return False
        return (result.excess > 1 and not self._habit) or not result.errors or self._habit in result.errors.kinds

    def _holds(self, case: Case) -> bool:
        if self._stopping():
            raise Stopped
        if time.monotonic() > self._until:
            raise _AllowanceSpent
        if self._ordinary and not EXTREMES.isdisjoint(removable_features(case.graph)):
            return False
        prepared = self._alarm.prepared.like(case)
        result = self._repeated(prepared) or self._tester.run_and_judge(prepared, timeout=self._patience)
        if not self._is_same(result) or (self._keep_size and not self._is_as_clear(result)):
            return False
        if self._is_flaky and not self._fails_again(prepared, _BOARD_REPEATS):
            return False
        if self._keep_size and result.verdict and not self._is_a_copy and any(wrong_copies(self._tester, case)):
            return False
        self.differs = self.differs if self.best else self.contrasts(result)
        self.best, self._ordinary = result, self._ordinary or EXTREMES.isdisjoint(removable_features(case.graph))
        return True

    @property
    def _is_flaky(self) -> bool:
        return self._alarm.kind in self._tester.flaky

    def _fails_again(self, prepared: PreparedCase, times: int) -> bool:
        return all(self._is_same(self._tester.run_and_judge(prepared)) for _ in range(times))

    def _repeated(self, prepared: PreparedCase) -> RunResult | None:
        """A spelling that changes no byte needs no run."""
        best, target = self.best, self._tester.target
        if best and prepared.case.inputs.keys() == best.case.inputs.keys() and prepared.has_form_for(target):
            unchanged = all(values is best.case.inputs[name] for name, values in prepared.case.inputs.items())
            ours, theirs = ((s.model_for(target), target.options_for(s.case.graph)) for s in (prepared, best.prepared))
            if unchanged and ours == theirs:
                return self._tester.judge(RunResult(prepared, best.outcome), layered=False)
        return None

    def locate(self, layers: RunResult | None) -> None:
        """Cut around the first node that the layer check blames, and feed it the target's own values."""
        if layers and layers.verdict and layers.verdict.violations and self._alarm.verdict:
            windows = self._windows(layers, layers.verdict.violations[0].tensor)
            any(self._holds(case) for case in windows if case.inputs)

    def _windows(self, layers: RunResult, wrong: str) -> Iterator[Case]:
        graph, values = layers.case.graph, {**layers.case.inputs, **layers.outcome.outputs}
        node = graph.producers[wrong]
        writers = [other for other in graph.nodes if not set(other.outputs).isdisjoint(node.inputs)]
        readers = [other for other in graph.nodes if not set(other.inputs).isdisjoint(node.outputs)]
        selections = [graph.cone([node], values)]
        if self.best is None:
            selections += [graph.cone([*writers, node, *more], values) for more in ([], readers)] + [list(graph.nodes)]
        for nodes in selections:
            if len(nodes) < len(graph.nodes) or self.best is None:
                yield Case.fed(graph.window(nodes), values)

    def reduce_nodes(self) -> None:
        """Transposes that the exporter adds become nodes too, so that they go unless the failure needs them."""
        assert self.best
        reducer = Reducer(self.best.case, self._holds)
        reducer.run(NODE_PASSES)
        if self._tester.target.format in CHANNELS_FIRST:
            graph = with_layout(reducer.best.graph, CHANNELS_FIRST[self._tester.target.format])
            if graph is not reducer.best.graph and reducer.attempt(
                Case.fed(graph.window(graph.nodes), reducer.best.inputs)
            ):
                reducer.run(NODE_PASSES)
        self._generalize()

    def _generalize(self) -> None:
        """An error that two unrelated operators also meet does not depend on the operator, nor does a wrong copy.

        From a user's program that is one finding. From a vendor's runtime it means that we cannot drive this build.
        """
        found = self.best
        assert found
        if found.verdict:
            self._is_a_copy = any(map(self._holds, wrong_copies(self._tester, found.case)))
        if found.verdict or len(found.case.graph.nodes) > 1:
            return
        dtype = "uint8" if "int8" in self._tester.target.definition.lacks else "int8"
        if not all(map(self._holds, plainest_cases(dtype))):
            self.best = found
        elif self._tester.target.is_vendors and self.best and self.confirm(self.best.prepared):
            raise TargetUnavailable(f"fails even on a lone relu: {found.outcome.message}")

    def reduce_marks(self, seconds: float) -> None:
        self._reduce(seconds, FEATURE_PASSES)

    def reduce_details(self, seconds: float) -> None:
        self._reduce(seconds, (*DETAIL_PASSES, *NODE_PASSES))

    def reduce_operator(self, seconds: float) -> None:
        """A plainer operator takes a lone node's place if the target gives the very same wrong values for it.

        Where the node has a habit, it is enough that a quantize has that too. A spelling or a bias's own scale is read
        by each operator's own code, so equal values would not show one cause there.
        """
        best = self.best
        if best is None or best.errors is None or len(best.case.graph.nodes) > 1 or self._is_a_copy:
            return
        if (
            best.case.graph.nodes[0].spelling
            or best.prepared.defect
            or "bias-scale" in removable_features(best.case.graph)
        ):
            return
        at, actual = tuple(np.argwhere(best.errors.wrong)[0]), best.errors.actual
        name, habit = best.errors.y.name, best.habit
        candidates = [(case, actual[at]) for case in as_quantize(best.case, name, at)]
        candidates += [(case, None) for case in ramps(best.case, name) if habit]
        for case, wanted in [*candidates, *((case, actual) for case in equivalents(best.case))]:
            if not validate(case.graph) and self._holds(case):
                errors = self.best.errors if self.best else None
                if errors and (
                    errors.has_habit(habit)
                    if wanted is None
                    else np.array_equal(errors.actual.ravel(), np.ravel(wanted))
                ):
                    self._reduce(seconds, (*DETAIL_PASSES, *NODE_PASSES), habit)
                    self.reduce_operator(seconds)
                    return
                self.best = best

    def _reduce(self, seconds: float, passes: Sequence[Pass], habit: str = "") -> None:
        assert self.best
        self._until, self._keep_size, self._habit = time.monotonic() + seconds, True, habit or self.best.habit
        if self._alarm.kind == Kind.TIMEOUT and self._tester.seconds_per_run:
            # Waiting out every hang in full would take minutes. `confirm` does it once, at the end.
            self._patience = min(self._tester.target.definition.timeout, 0.5 + 5 * self._tester.seconds_per_run)
        with suppress(_AllowanceSpent):
            Reducer(self.best.case, self._holds).run(passes)
        self._until = float("inf")

    def confirm(self, prepared: PreparedCase) -> RunResult | None:
        """Run in a fresh worker, as repro.py will. A board may also fail by chance, so it must do so several times."""
        self._tester.renew()
        result = self._tester.run_and_judge(prepared)
        if not self._is_same(result):
            return None
        repeats = FLAKY_RUNS if self._is_flaky else _BOARD_REPEATS if self._tester.board else 0
        if not (self.confirmed or self._fails_again(prepared, repeats)):
            return None
        self.confirmed = True
        return result
