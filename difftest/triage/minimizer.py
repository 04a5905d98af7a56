"""Shrinks a failing case. The passes in `reduce/` propose smaller cases, and this runs them on the target."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from difftest.execution.prepared import PreparedCase
from difftest.execution.result import RunResult
from difftest.features import EXTREMES, removable_features
from difftest.formats import FORMATS
from difftest.formats.layout import with_layout
from difftest.graph import Array, Case
from difftest.ops import validate
from difftest.reduce import DETAIL_PASSES, FEATURE_PASSES, NODE_PASSES, Pass, Reducer
from difftest.reduce.nodes import plainest_cases
from difftest.reduce.operators import as_quantize, equivalents, ramps
from difftest.results.errors import Stopped, TargetUnavailable
from difftest.results.status import Kind
from difftest.triage.target_state import TargetState

_CLEAR_ERROR = 4
"""An error that began this many steps outside its bounds stays so: it must not fade into a doubtful one."""

_CLEAR_DISTANCE = 0.7
"""Nor may an error of one step drift towards a tie, where a reader would take it for rounding."""

_BOARD_REPEATS = 2
FLAKY_RUNS = 8
"""On a target that has failed by chance, a failure counts as steady only after this many runs in a row."""


class _OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class _DetailRules:
    """The further conditions on a smaller case, once its nodes are settled and its details are being removed."""

    deadline: float

    error_pattern: str
    """The pattern that the wrong values must keep, or "" for none."""

    timeout: float | None
    """A shorter wait for a hang. Waiting out each in full would take minutes, so only `confirm` does."""


class Minimizer:
    """Searches for the smallest case that fails on the target in the same way as `failure`.

    Each smaller failure must also meet the `condition`, which keeps the search from sliding into a known bug.
    """

    def __init__(
        self, state: TargetState, failure: RunResult, condition: Callable[[RunResult], bool] = lambda _: True
    ) -> None:
        self._state, self._condition = state, condition
        self.tester, self.failure = state.tester, failure

        self.best = None if failure.layered else failure
        """The smallest run that fails by itself. After a failure that was judged by layers, there is none at first."""

        self.differs = self.best is not None and state.differs(failure)
        """Whether the counterpart under `--baseline` lacks the failure. If so, it must lack each smaller one too."""

        self.with_fewest_nodes: RunResult | None = None
        """The best run once nodes were removed. Its features and values are still those that were drawn."""

        self.confirmed = False
        """Whether the failure has come again in a fresh worker."""

        self._details: _DetailRules | None = None
        self._is_wrong_copy = False
        self._is_ordinary = not _has_extremes(failure.case)

    def locate(self, layers: RunResult | None) -> None:
        """Cut around the first node that was wrong in the run by `layers`, and feed it the target's own values."""
        if not (layers and layers.verdict and layers.verdict.violations and self.failure.verdict):
            return
        for case in self._pieces_around(layers, layers.verdict.violations[0].tensor):
            if case.inputs and self._accept(case):
                return

    def _pieces_around(self, layers: RunResult, wrong: str) -> Iterator[Case]:
        """The node that writes `wrong`. While no case fails by itself, also with its neighbours, and then all nodes."""
        graph, values = layers.case.graph, {**layers.case.inputs, **layers.outcome.outputs}
        node = graph.producers[wrong]
        pieces = [graph.cone([node], values)]
        if self.best is None:
            writers = [other for other in graph.nodes if not set(other.outputs).isdisjoint(node.inputs)]
            readers = [other for other in graph.nodes if not set(other.inputs).isdisjoint(node.outputs)]
            pieces.append(graph.cone([*writers, node], values))
            pieces.append(graph.cone([*writers, node, *readers], values))
            pieces.append(list(graph.nodes))
        for nodes in pieces:
            if len(nodes) < len(graph.nodes) or self.best is None:
                yield Case.fed(graph.window(nodes), values)

    def reduce_nodes(self) -> None:
        """Remove nodes. Transposes that the exporter adds are made nodes too, so that they go unless they matter."""
        assert self.best
        reducer = Reducer(self.best.case, self._accept)
        reducer.run(NODE_PASSES)
        channels_first = FORMATS[self.tester.target.format].channels_first
        if channels_first is not None:
            graph = with_layout(reducer.best.graph, channels_first)
            if graph is not reducer.best.graph:
                explicit = Case.fed(graph.window(graph.nodes), reducer.best.inputs)
                if reducer.attempt(explicit):
                    reducer.run(NODE_PASSES)
        self._generalize()
        self.with_fewest_nodes = self.best

    def _generalize(self) -> None:
        """Replace the case by a plain copy or a plain operator, if the failure does not depend on the operator at all.

        An error on every operator is one finding from a user's program. From a vendor's runtime it means that difftest
        cannot drive this build.
        """
        found, capabilities = self.best, self.tester.target.capabilities
        assert found
        if found.verdict:
            self._is_wrong_copy = any(map(self._accept, self._state.copies.wrong_copies(found.case)))
            return
        if len(found.case.graph.nodes) > 1:
            return
        dtype = "uint8" if "int8" in capabilities.unsupported_dtypes else "int8"
        if not all(map(self._accept, plainest_cases(dtype))):
            self.best = found
        elif capabilities.is_vendor_runtime and self.best and self.confirm(self.best.prepared):
            raise TargetUnavailable(f"fails even on a lone relu: {found.outcome.message}")

    def reduce_features(self, seconds: float) -> None:
        """Remove the options, spellings, unusual types and extreme scales that the failure does not need."""
        self._reduce(seconds, FEATURE_PASSES)

    def reduce_details(self, seconds: float) -> None:
        """Make shapes, parameters and values as small and plain as they can be."""
        self._reduce(seconds, (*DETAIL_PASSES, *NODE_PASSES))

    def reduce_operator(self, seconds: float) -> None:
        """Replace a lone node by a plainer operator, if the target gives the very same wrong values for that.

        Where the node has an error pattern, it is enough that a quantize has it too. A spelling or a bias's own scale
        is read by each operator's own code, so equal values would not show one cause there.
        """
        best = self.best
        if best is None or best.wrong_values is None or len(best.case.graph.nodes) > 1 or self._is_wrong_copy:
            return
        (node,) = best.case.graph.nodes
        if node.spelling or node.defect or "bias-scale" in removable_features(best.case.graph):
            return
        for case, wanted in _plainer_operators(best):
            if validate(case.graph) or not self._accept(case):
                continue
            if self.best and _shows_same_error(self.best, wanted, best.error_pattern):
                self._reduce(seconds, (*DETAIL_PASSES, *NODE_PASSES), best.error_pattern)
                self.reduce_operator(seconds)
                return
            self.best = best

    def confirm(self, prepared: PreparedCase) -> RunResult | None:
        """Run a case in a fresh worker, as repro.py will. Return the run if it has the failure.

        A board may fail by chance, and so may a flaky target. The first time, they must fail several times in a row.
        """
        self.tester.restart()
        result = self.tester.run_and_judge(prepared)
        if not self._has_same_failure(result):
            return None
        repeats = 0
        if self._state.is_flaky(self.failure):
            repeats = FLAKY_RUNS
        elif self.tester.target.device:
            repeats = _BOARD_REPEATS
        if not (self.confirmed or self._fails_again(prepared, repeats)):
            return None
        self.confirmed = True
        return result

    def settle_on(self, prepared: PreparedCase) -> bool:
        """Confirm a case, and make it the best. Return False if it does not fail, which leaves no best case."""
        self.best = self.confirm(prepared)
        return self.best is not None

    def _reduce(self, seconds: float, passes: Sequence[Pass], error_pattern: str = "") -> None:
        assert self.best
        timeout = None
        if self.failure.kind == Kind.TIMEOUT and self.tester.seconds_per_run:
            timeout = min(self.tester.target.definition.timeout, 0.5 + 5 * self.tester.seconds_per_run)
        rules = _DetailRules(time.monotonic() + seconds, error_pattern or self.best.error_pattern, timeout)
        self._details = rules
        with suppress(_OutOfTime):
            Reducer(self.best.case, self._accept).run(passes)
        self._details = replace(rules, deadline=math.inf)

    def _accept(self, case: Case) -> bool:
        """Run a smaller case, and make it the best if it still has the failure. This is the reducer's predicate."""
        details = self._details
        if self.tester.stopping():
            raise Stopped
        if details and time.monotonic() > details.deadline:
            raise _OutOfTime
        if self._is_ordinary and _has_extremes(case):  # they would lead to other bugs
            return False
        prepared = self.failure.prepared.like(case)
        timeout = details.timeout if details else None
        result = self._reused_result(prepared) or self.tester.run_and_judge(prepared, timeout=timeout)
        if not self._has_same_failure(result) or (details and not self._is_as_clear(result, details.error_pattern)):
            return False
        if self._state.is_flaky(self.failure) and not self._fails_again(prepared, _BOARD_REPEATS):
            return False
        if details and result.verdict and not self._is_wrong_copy and any(self._state.copies.wrong_copies(case)):
            return False
        if self.best is None:
            self.differs = self._state.differs(result)
        self.best = result
        self._is_ordinary = self._is_ordinary or not _has_extremes(case)
        return True

    def _has_same_failure(self, result: RunResult) -> bool:
        if not (result.fails_like(self.failure) and self._condition(result)):
            return False
        return not self.differs or self._state.differs(result)

    def _is_as_clear(self, result: RunResult, error_pattern: str) -> bool:
        """Whether the result is as plainly wrong as the best so far, and neither gains nor loses an error pattern."""
        assert self.best
        if result.excess < min(self.best.excess, _CLEAR_ERROR):
            return False
        if result.excess > 1 and not error_pattern:
            return True
        wrong = result.wrong_values
        if wrong is None:
            return True
        before = self.best.wrong_values if result.excess <= 1 else None
        if before and wrong.distance < min(before.distance, _CLEAR_DISTANCE):
            return False
        return error_pattern in wrong.kinds

    def _fails_again(self, prepared: PreparedCase, times: int) -> bool:
        return all(self._has_same_failure(self.tester.run_and_judge(prepared)) for _ in range(times))

    def _reused_result(self, prepared: PreparedCase) -> RunResult | None:
        """If the target would get the very same bytes, inputs and options as for the best case, reuse that run."""
        best, target = self.best, self.tester.target
        if not (best and prepared.case.inputs.keys() == best.case.inputs.keys() and prepared.has_form_for(target)):
            return None
        if any(values is not best.case.inputs[name] for name, values in prepared.case.inputs.items()):
            return None
        if prepared.model_for(target) != best.prepared.model_for(target):
            return None
        if target.options_for(prepared.case.graph) != target.options_for(best.case.graph):
            return None
        return self.tester.judge(RunResult(prepared, best.outcome))


def _has_extremes(case: Case) -> bool:
    return not EXTREMES.isdisjoint(removable_features(case.graph))


def _plainer_operators(failure: RunResult) -> list[tuple[Case, Array | None]]:
    """Cases that compute a lone node's result with another operator, each with the wrong values that it must give.

    Where those are None, it must show the same error pattern instead.
    """
    wrong = failure.wrong_values
    assert wrong
    first = tuple(np.argwhere(wrong.wrong)[0])
    candidates: list[tuple[Case, Array | None]] = []
    candidates += [(case, wrong.actual[first]) for case in as_quantize(failure.case, wrong.y.name, first)]
    if failure.error_pattern:
        candidates += [(case, None) for case in ramps(failure.case, wrong.y.name)]
    candidates += [(case, wrong.actual) for case in equivalents(failure.case)]
    return candidates


def _shows_same_error(result: RunResult, wanted: Array | None, error_pattern: str) -> bool:
    if result.wrong_values is None:
        return False
    if wanted is None:
        return result.wrong_values.has_pattern(error_pattern)
    return np.array_equal(result.wrong_values.actual.ravel(), np.ravel(wanted))
