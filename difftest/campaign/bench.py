"""Runs one case on one target, and judges it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from difftest import formats
from difftest.adapters.supervisor import Supervisor
from difftest.adapters.targets import Target
from difftest.adapters.titles import title_of
from difftest.campaign.selection import Selected
from difftest.formats.model import Source
from difftest.graph import Case
from difftest.graph.tensor import OTHER, SUB_BYTE
from difftest.oracle.arithmetic import Arithmetic
from difftest.oracle.verdict import Judge
from difftest.results.errors import TargetUnavailable, Unsupported
from difftest.results.outcome import Kind, Outcome, Verdict

_DOWN_LIMIT = 5
"""A device that is down so many times in a row is given up."""


class Subject:
    """A case, with the work on it that targets can share. `source` is the file that it, or a larger case, came from."""

    def __init__(self, case: Case, models: dict[str, bytes] | None = None, source: Source | None = None) -> None:
        self.case, self._models, self._source = case, dict(models or {}), source
        self._original = case.graph
        self._judges: dict[Arithmetic, Judge] = {}
        self._exposed: dict[bool, Subject | None] = {}

    def like(self, case: Case) -> "Subject":
        """Another case that may be cut from the same file."""
        other = Subject(case, self._models if case.graph is self.case.graph else None, self._source)
        other._original = self._original
        return other

    def _is_from_file(self, target: Target) -> bool:
        graph, original = self.case.graph, self._original
        return (
            self._source is not None
            and self._source.format in target.reads
            and graph.spelling == original.spelling
            and all(node is original.producers.get(node.name) for node in graph.nodes)
            and all(tensor is original.tensors.get(name) for name, tensor in graph.tensors.items())
        )

    def model_for(self, target: Target) -> tuple[str, bytes]:
        """The format and the bytes: the file's own, a piece of them, or else a translation."""
        graph, source = self.case.graph, self._source
        if target.format != "graph" and any(
            graph.tensors[n].dtype in (*SUB_BYTE, OTHER) for n in graph.inputs + graph.outputs
        ):
            raise Unsupported("NumPy cannot pass a runtime inputs or outputs of this type")
        for node in graph.nodes if target.definition.lacks else ():
            dtype = graph.tensors[node.name].dtype if node.op != "arg_max" else graph.inputs_of(node)[0].dtype
            if dtype in target.definition.lacks and node.op != "quantize":
                raise Unsupported(f"it has no kernels for {dtype}")
        if source and source.format not in self._models and self._is_from_file(target):
            with suppress(Unsupported):
                self._models[source.format] = source.data if graph is self._original else source.cut(graph)
        format = next((format for format in target.reads[::-1] if format in self._models), target.format)
        return format, self.model(format)

    def model(self, format: str) -> bytes:
        if format not in self._models:
            self._models[format] = formats.encode(self.case.graph, format)
        return self._models[format]

    def judge(self, arithmetic: Arithmetic) -> Judge:
        if arithmetic not in self._judges:
            self._judges[arithmetic] = Judge(self.case, arithmetic)
        return self._judges[arithmetic]

    def exposed_for(self, target: Target) -> "Subject":
        """With every tensor that the target can show as an output. It is `self` if they all are."""
        own, graph = self._is_from_file(target), self.case.graph
        if own not in self._exposed:
            outputs = tuple(n for n in graph.exposed().outputs if not (own and self._source) or self._source.shows(n))
            same = set(outputs) <= set(graph.outputs)
            self._exposed[own] = None if same else self.like(Case(replace(graph, outputs=outputs), self.case.inputs))
        return self._exposed[own] or self


@dataclass(frozen=True, eq=False)
class Trial:
    """There is a verdict when the target ran. A `layered` one rests on the target's own intermediate values."""

    subject: Subject
    outcome: Outcome
    verdict: Verdict | None = None
    layered: bool = False

    @property
    def case(self) -> Case:
        return self.subject.case

    @property
    def kind(self) -> Kind | None:
        """The kind of failure, if it is one."""
        if self.verdict:
            return Kind.MISMATCH if self.verdict.violations else None
        return self.outcome.status if isinstance(self.outcome.status, Kind) else None

    @cached_property
    def title(self) -> str:
        return title_of(self.outcome)

    @property
    def excess(self) -> float:
        return max((violation.excess for violation in self.verdict.violations), default=0) if self.verdict else 0


@dataclass(frozen=True)
class Examination:
    """`alarm` is the failed trial. `layers` is the layer check, if there was one."""

    status: str
    reason: str = ""
    alarm: Trial | None = None
    layers: Trial | None = None


class Bench:
    def __init__(self, selected: Selected, stopping: Callable[[], bool] = lambda: False) -> None:
        self.target, self.arithmetic = selected.target, selected.arithmetic()
        self.supervisor = Supervisor(self.target, stopping)
        self.seconds_per_run = 0.0
        self._down = 0

    def close(self) -> None:
        self.supervisor.close()

    def run(self, subject: Subject, timeout: float | None = None) -> Trial:
        """Without a verdict."""
        try:
            _, model = subject.model_for(self.target)
        except Unsupported as reason:
            return Trial(subject, Outcome("unsupported", message=str(reason)))
        self.supervisor.start()
        began = time.monotonic()
        outcome = self.supervisor.run(model, subject.case, timeout)
        self._down = self._down + 1 if outcome.status == "down" else 0
        if self._down >= _DOWN_LIMIT:
            raise TargetUnavailable(f"stays down: {outcome.message}")
        if outcome.status == "ran":
            seconds = time.monotonic() - began
            self.seconds_per_run = 0.75 * (self.seconds_per_run or seconds) + 0.25 * seconds
        return Trial(subject, outcome)

    def attempt(self, subject: Subject, layered: bool = False, timeout: float | None = None) -> Trial:
        return self._judged(self.run(subject, timeout), layered)

    def _judged(self, trial: Trial, layered: bool) -> Trial:
        if trial.outcome.status != "ran":
            return trial
        judge = trial.subject.judge(self.arithmetic)
        return Trial(
            trial.subject, trial.outcome, (judge.layers if layered else judge.whole)(trial.outcome.outputs), layered
        )

    def examine(self, subject: Subject, by_layers: bool) -> Examination:
        """Judge the untouched model, then its layers: on request, after an alarm, and when its bounds are loose."""
        whole = self.attempt(subject)
        if whole.verdict is None:
            return _without_verdict(whole)
        if whole.verdict.tight and not (whole.kind or by_layers):
            return Examination("passed")
        exposed = subject.exposed_for(self.target)
        layers = self._judged(whole if exposed is subject else self.run(exposed), layered=True)
        if whole.kind or layers.kind:
            return Examination("failed", alarm=whole if whole.kind else layers, layers=layers)
        return Examination(
            "passed" if whole.verdict.tight or (layers.verdict and layers.verdict.tight) else "undecided"
        )


def _without_verdict(trial: Trial) -> Examination:
    if trial.kind:
        return Examination("failed", alarm=trial)
    if trial.outcome.status == "down":
        return Examination("undecided", trial.outcome.message)
    return Examination("unsupported", trial.title)
