"""The reference targets: the plainest implementations of each format.

They never decide what is right. Targets are compared with them where difftest has no bounds, and a finding says what
they do with its case.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import prod
from pathlib import Path

from difftest.adapters.onnx_evaluator.definition import OnnxEvaluator
from difftest.adapters.selection import SelectedTarget, available
from difftest.adapters.target import Target
from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.execution.tester import Tester
from difftest.formats import FORMATS
from difftest.graph import Values
from difftest.results.errors import TargetUnavailable
from difftest.results.status import Kind, Status

_EVALUATOR = "onnx-evaluator"
_MOST_EVALUATOR_ELEMENTS = 1 << 17
"""ONNX's evaluator computes some operators element by element in Python, so larger cases would take minutes."""

PLAINEST = {name: format.plain_target for name, format in FORMATS.items() if format.plain_target}
"""The plainest target of each format that has one."""

_SECOND_PLAINEST = {"onnx": (_EVALUATOR,), "tflite": ("litert-builtin",)}
_REFERENCES = {format: (name, *_SECOND_PLAINEST.get(format, ())) for format, name in PLAINEST.items()}
"""The reference targets of each format, the plainest first. All come with the base install."""

_ARBITER = "openvino"
"""A second runtime for ONNX files. If it is installed, it is asked when the evaluator differs from a target."""


class ReferenceTargets:
    """Runs cases on the reference targets, and keeps their outputs. The run's `named` targets serve too, after them."""

    def __init__(self, named: Iterable[Tester] = ()) -> None:
        self._named = {tester.target.name: tester for tester in named}
        self._pool = TesterPool()
        self._outputs: dict[tuple[str, PreparedCase], Values | None] = {}
        self._timed_out: set[tuple[str, frozenset[str]]] = set()

    def of(self, format: str) -> Iterator[Tester]:
        """The reference targets of a format, the plainest first."""
        for name in _REFERENCES.get(format, ()):
            if name == _EVALUATOR:
                yield self._pool.add(SelectedTarget(Target(name, OnnxEvaluator(), Path.cwd()), "float32"))
            else:
                yield self._pool.built_in(name)

    def for_file(self, prepared: PreparedCase) -> list[Tester]:
        """The reference targets that take the case's own model file."""
        return [tester for format in _REFERENCES for tester in self.of(format) if prepared.has_file_for(tester.target)]

    def others(self, target: Target) -> list[Tester]:
        """The targets with which this one can be compared."""
        testers = list(self.of(target.format))
        for name, tester in self._named.items():
            if name not in _REFERENCES.get(target.format, ()) and target.format in tester.target.reads:
                testers.append(tester)
        return [tester for tester in testers if tester.target.name != target.name]

    def arbiters(self, target: Target, dissenter: Tester) -> list[Tester]:
        """The other runtimes that can side with the target against a dissenter. Only the evaluator is ever outvoted."""
        if dissenter.target.name != _EVALUATOR:
            return []
        testers = list(self._named.values())
        if _ARBITER not in self._named and not available(None)[_ARBITER].target.missing():
            testers.append(self._pool.built_in(_ARBITER))
        return [t for t in testers if t.target.package != target.package and target.format in t.target.reads]

    def outputs(self, tester: Tester, prepared: PreparedCase) -> Values | None:
        """Return a target's outputs for the case, or None if it does not run it.

        The answer is kept for the next comparison. A target that has timed out is not given the same operators again.
        """
        name = tester.target.name
        if name == _EVALUATOR and _elements(prepared) > _MOST_EVALUATOR_ELEMENTS:
            return None
        operators = frozenset(node.label for node in prepared.case.graph.nodes)
        if (name, prepared) not in self._outputs and (name, operators) not in self._timed_out:
            with suppress(TargetUnavailable):
                outcome = tester.run(prepared).outcome
                self._outputs[name, prepared] = outcome.outputs if outcome.status == Status.RAN else None
                if outcome.status == Kind.TIMEOUT:
                    self._timed_out.add((name, operators))
        return self._outputs.get((name, prepared))

    def close(self) -> None:
        self._pool.close()


def _elements(prepared: PreparedCase) -> int:
    tensors = prepared.case.graph.tensors.values()
    return prepared.case.samples * sum(prod(tensor.shape) for tensor in tensors if tensor.data is None)
