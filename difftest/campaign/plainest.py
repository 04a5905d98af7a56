"""The plainest implementations of each format, with which a target is compared where there are no bounds."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Literal

from difftest.adapters.base import Definition
from difftest.adapters.targets import Target
from difftest.campaign.bench import Bench
from difftest.campaign.selection import Selected, available
from difftest.campaign.subject import Subject
from difftest.graph import Values
from difftest.results.errors import TargetUnavailable
from difftest.results.outcome import Kind

_EVALUATOR = "onnx-evaluator"
_EVALUATOR_ELEMENTS = 1 << 17
"""It computes some operators element by element in Python, so larger cases would take minutes."""

PLAINEST = {"tflite": ("litert-ref", "litert-builtin"), "onnx": ("ort-noopt", _EVALUATOR)}
"""By format, the plainest first. All come with the base install."""

_ARBITER = "openvino"
"""A second runtime for ONNX files. If it is installed, it is asked when the evaluator differs from a target."""


class _OnnxEvaluator(Definition, tag="onnx_evaluator", kw_only=True, frozen=True):
    """It is slow, and wrong on some valid models, so it is no target of its own."""

    packages = ("onnx",)

    format: Literal["onnx"] = "onnx"


def _elements(subject: Subject) -> int:
    tensors = subject.case.graph.tensors.values()
    return subject.case.samples * sum(prod(tensor.shape) for tensor in tensors if tensor.data is None)


class Plainest:
    """Their workers start when they are first needed. The `named` targets serve too, after them."""

    def __init__(self, named: Iterable[Bench] = ()) -> None:
        self._named = {bench.target.name: bench for bench in named}
        self._opened: dict[str, Bench] = {}
        self._outputs: dict[tuple[str, Subject], Values | None] = {}
        self._too_slow: set[tuple[str, frozenset[str]]] = set()

    def of(self, format: str) -> Iterator[Bench]:
        return map(self._open, PLAINEST.get(format, ()))

    def _open(self, name: str) -> Bench:
        if name not in self._opened:
            evaluator = Selected(Target(name, _OnnxEvaluator(), Path.cwd()), "float32")
            self._opened[name] = Bench(evaluator if name == _EVALUATOR else available(None)[name])
        return self._opened[name]

    def for_file(self, subject: Subject) -> list[Bench]:
        """Those that take the subject's own file."""
        return [bench for format in PLAINEST for bench in self.of(format) if subject.has_file_for(bench.target)]

    def others(self, target: Target) -> Iterator[Bench]:
        """Those with which this target can be compared."""
        plain = PLAINEST.get(target.format, ())
        named = [b for name, b in self._named.items() if name not in plain and target.format in b.target.reads]
        yield from (bench for bench in (*self.of(target.format), *named) if bench.target.name != target.name)

    def arbiters(self, target: Target, dissenter: Bench) -> list[Bench]:
        """The other runtimes that can side with the target against the evaluator. No other dissenter is outvoted."""
        if dissenter.target.name != _EVALUATOR:
            return []
        benches = list(self._named.values())
        if _ARBITER not in self._named and not available(None)[_ARBITER].target.missing():
            benches.append(self._open(_ARBITER))
        return [b for b in benches if b.target.package != target.package and target.format in b.target.reads]

    def outputs(self, bench: Bench, subject: Subject) -> Values | None:
        """What it gives, or None if it does not run the case. The answer is kept for the next target."""
        if bench.target.name == _EVALUATOR and _elements(subject) > _EVALUATOR_ELEMENTS:
            return None
        key, kind = (
            (bench.target.name, subject),
            (bench.target.name, frozenset(n.label for n in subject.case.graph.nodes)),
        )
        if key not in self._outputs and kind not in self._too_slow:
            with suppress(TargetUnavailable):
                outcome = bench.run(subject).outcome
                self._outputs[key] = outcome.outputs if outcome.status == "ran" else None
                if outcome.status == Kind.TIMEOUT:
                    self._too_slow.add(kind)
        return self._outputs.get(key)

    def close(self) -> None:
        for bench in self._opened.values():
            bench.close()
