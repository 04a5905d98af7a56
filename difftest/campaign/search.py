"""Looks for smaller cases that fail on a target as a given one does."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from difftest.campaign.bench import Bench, Subject, Trial
from difftest.formats.layout import with_layout
from difftest.graph import Case
from difftest.reduce import DETAIL_PASSES, NODE_PASSES, Reducer
from difftest.results.errors import Stopped
from difftest.results.outcome import Kind

_CLEAR_ERROR = 4
"""An error is kept at least this many steps outside its bounds, if it began so: it must not fade into a doubtful one."""

_CHANNELS_FIRST = {"onnx": True, "tflite": False}


class _AllowanceSpent(Exception):
    pass


class Search:
    """`best` is the smallest trial that fails by itself, by bounds that need no values of the target's.

    It is None until there is one, after an alarm of the layer check.
    """

    def __init__(self, bench: Bench, alarm: Trial, stopping: Callable[[], bool]) -> None:
        self._bench, self._alarm, self._stopping = bench, alarm, stopping
        self._until = float("inf")
        self.best = None if alarm.layered else alarm

    def _is_same(self, trial: Trial) -> bool:
        return trial.kind == self._alarm.kind and trial.title == self._alarm.title

    def _holds(self, case: Case) -> bool:
        if self._stopping():
            raise Stopped
        if time.monotonic() > self._until:
            raise _AllowanceSpent
        # Waiting out every hang in full would take minutes. `confirm` does it once.
        hangs = self._alarm.kind == Kind.TIMEOUT
        patience = min(self._bench.target.definition.timeout, max(0.5, 20 * self._bench.seconds_per_run))
        trial = self._bench.attempt(Subject(case), timeout=patience if hangs else None)
        floor = min(self.best.excess, _CLEAR_ERROR) if self.best and self._until < float("inf") else 0
        if not self._is_same(trial) or trial.excess < floor:
            return False
        self.best = trial
        return True

    def locate(self, layers: Trial | None) -> None:
        """Cut around the first node that the layer check blames, and feed it the target's own values."""
        if layers and layers.verdict and layers.verdict.violations and self._alarm.verdict:
            any(map(self._holds, self._windows(layers, layers.verdict.violations[0].tensor)))

    def _windows(self, layers: Trial, wrong: str) -> Iterator[Case]:
        graph, values = layers.case.graph, {**layers.case.inputs, **layers.outcome.outputs}
        node = graph.producers[wrong]
        writers = [other for other in graph.nodes if not set(other.outputs).isdisjoint(node.inputs)]
        readers = [other for other in graph.nodes if not set(other.inputs).isdisjoint(node.outputs)]
        selections = [[node]]
        if self.best is None:
            selections += [[*writers, node], [*writers, node, *readers], list(graph.nodes)]
        for nodes in selections:
            if len(nodes) < len(graph.nodes) or self.best is None:
                yield Case.fed(graph.window(nodes), values)

    def reduce_nodes(self) -> None:
        """Transposes that the exporter adds become nodes too, so that they go unless the failure needs them."""
        assert self.best
        reducer = Reducer(self.best.case, self._holds)
        reducer.run(NODE_PASSES)
        if self._bench.target.format in _CHANNELS_FIRST:
            graph = with_layout(reducer.best.graph, _CHANNELS_FIRST[self._bench.target.format])
            if graph is not reducer.best.graph and reducer.attempt(
                Case.fed(graph.window(graph.nodes), reducer.best.inputs)
            ):
                reducer.run(NODE_PASSES)

    def reduce_details(self, seconds: float) -> None:
        assert self.best
        self._until = time.monotonic() + seconds
        with suppress(_AllowanceSpent):
            Reducer(self.best.case, self._holds).run((*DETAIL_PASSES, *NODE_PASSES))

    def confirm(self, subject: Subject) -> Trial | None:
        """Run in a fresh worker, as repro.py will."""
        self._bench.supervisor.close()
        trial = self._bench.attempt(subject)
        return trial if self._is_same(trial) else None
