"""The plainest implementations of each format, with which a target is compared where there are no bounds."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import prod
from pathlib import Path

from difftest.adapters.onnx_evaluator.definition import OnnxEvaluator
from difftest.adapters.selection import SelectedTarget, available
from difftest.adapters.target import Target
from difftest.execution.prepared import PreparedCase
from difftest.execution.tester import Tester
from difftest.graph import Values
from difftest.results.errors import TargetUnavailable
from difftest.results.status import Kind, Status

_EVALUATOR = "onnx-evaluator"
_EVALUATOR_ELEMENTS = 1 << 17
"""It computes some operators element by element in Python, so larger cases would take minutes."""

PLAINEST = {"tflite": ("litert-ref", "litert-builtin"), "onnx": ("ort-noopt", _EVALUATOR)}
"""By format, the plainest first. All come with the base install."""

_ARBITER = "openvino"
"""A second runtime for ONNX files. If it is installed, it is asked when the evaluator differs from a target."""


def _elements(prepared: PreparedCase) -> int:
    tensors = prepared.case.graph.tensors.values()
    return prepared.case.samples * sum(prod(tensor.shape) for tensor in tensors if tensor.data is None)


class ReferenceTargets:
    """Their workers start when they are first needed. The `named` targets serve too, after them."""

    def __init__(self, named: Iterable[Tester] = ()) -> None:
        self._named = {tester.target.name: tester for tester in named}
        self._opened: dict[str, Tester] = {}
        self._outputs: dict[tuple[str, PreparedCase], Values | None] = {}
        self._too_slow: set[tuple[str, frozenset[str]]] = set()

    def of(self, format: str) -> Iterator[Tester]:
        return map(self._open, PLAINEST.get(format, ()))

    def _open(self, name: str) -> Tester:
        if name not in self._opened:
            evaluator = SelectedTarget(Target(name, OnnxEvaluator(), Path.cwd()), "float32")
            self._opened[name] = Tester(evaluator if name == _EVALUATOR else available(None)[name])
        return self._opened[name]

    def for_file(self, prepared: PreparedCase) -> list[Tester]:
        """Those that take the subject's own file."""
        return [tester for format in PLAINEST for tester in self.of(format) if prepared.has_file_for(tester.target)]

    def others(self, target: Target) -> Iterator[Tester]:
        """Those with which this target can be compared."""
        plain = PLAINEST.get(target.format, ())
        named = [b for name, b in self._named.items() if name not in plain and target.format in b.target.reads]
        yield from (tester for tester in (*self.of(target.format), *named) if tester.target.name != target.name)

    def arbiters(self, target: Target, dissenter: Tester) -> list[Tester]:
        """The other runtimes that can side with the target against the evaluator. No other dissenter is outvoted."""
        if dissenter.target.name != _EVALUATOR:
            return []
        testers = list(self._named.values())
        if _ARBITER not in self._named and not available(None)[_ARBITER].target.missing():
            testers.append(self._open(_ARBITER))
        return [b for b in testers if b.target.package != target.package and target.format in b.target.reads]

    def outputs(self, tester: Tester, prepared: PreparedCase) -> Values | None:
        """What it gives, or None if it does not run the case. The answer is kept for the next target."""
        if tester.target.name == _EVALUATOR and _elements(prepared) > _EVALUATOR_ELEMENTS:
            return None
        key, kind = (
            (tester.target.name, prepared),
            (tester.target.name, frozenset(n.label for n in prepared.case.graph.nodes)),
        )
        if key not in self._outputs and kind not in self._too_slow:
            with suppress(TargetUnavailable):
                outcome = tester.run(prepared).outcome
                self._outputs[key] = outcome.outputs if outcome.status == Status.RAN else None
                if outcome.status == Kind.TIMEOUT:
                    self._too_slow.add(kind)
        return self._outputs.get(key)

    def close(self) -> None:
        for tester in self._opened.values():
            tester.close()
