"""`difftest lint`: lists the problems of a model's quantization without running it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from difftest.formats import format_of
from difftest.graph import Shape
from difftest.graph.validity import Problem, wiring_problems
from difftest.models.conversion import losses
from difftest.models.opening import OpenedModel, open_model
from difftest.models.scope import unjudged
from difftest.results.errors import UsageError


@dataclass(frozen=True)
class LintResult:
    """A model's errors and warnings. `notes` say how it was read, and what was not checked."""

    nodes: int
    problems: list[Problem]
    notes: list[str]

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    @property
    def exit_code(self) -> int:
        return 1 if self.errors else 0


def lint(path: Path, shapes: Mapping[str | None, Shape], against: Path | None) -> LintResult:
    """List a model's problems. With `against`, the model that it was converted from, add what the conversion lost."""
    opened = open_model(path, None, shapes, seed=0, any_shape=True)
    graph, problems, notes = opened.model.graph, opened.problems, opened.model.notes
    if not opened.errors and (unknown_ops := dict.fromkeys(node.label for node in unjudged(graph))):
        notes.append(f"Not checked, since difftest does not know these quantized operators: {', '.join(unknown_ops)}.")
    notes += [f"Not checked: {part}." for part in opened.model.left_out]
    if against is None:
        return LintResult(len(graph.nodes), problems, notes)

    input_shapes = [graph.tensors[name].shape for name in graph.inputs]
    source = open_model(against, None, {}, seed=0, like=input_shapes, any_shape=True)
    if format_of(opened.model).is_log or format_of(source.model).is_log:
        raise UsageError("--against compares model files: a log holds neither weights nor activations")
    if not any(wiring_problems(graph)) and not any(wiring_problems(source.model.graph)):
        lost, note = losses(opened.model, source.model)
        problems = sorted([*problems, *lost], key=lambda problem: problem.severity)
        notes = [*notes, note]
    elif not opened.errors:
        raise UsageError(f"{against} is invalid: {source.errors[0]}")
    return LintResult(len(graph.nodes), problems, notes)


def require_valid(path: Path, opened: OpenedModel) -> None:
    """Refuse a model that has errors, and list them all."""
    if opened.errors:
        raise UsageError(f"{path} is invalid:" + "".join(f"\n  {problem}" for problem in opened.errors))
