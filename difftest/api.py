"""`check`, `lint`, `verify` and `lower` from Python. They take what the commands take, and docs/api.md has examples.

Bad input raises UsageError, and a named target that cannot be set up raises TargetUnavailable.
"""

import math
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from difftest.commands import lower as _lowering
from difftest.commands import verify as _verify
from difftest.commands.check import command as _check
from difftest.commands.lint import LintResult
from difftest.commands.lower import Lowered
from difftest.commands.verify import Verification
from difftest.formats.tensors import LAYOUTS
from difftest.graph import Array, Shape
from difftest.graph.validity import wiring_problems
from difftest.models.conversion import losses
from difftest.models.opening import open_model
from difftest.models.scope import unjudged
from difftest.models.user_tensors import UserTensors
from difftest.results.errors import TargetUnavailable, UsageError, unknown
from difftest.runs.summary import Summary
from difftest.store.batches import MANIFEST

__all__ = [
    "LintResult",
    "Lowered",
    "Summary",
    "TargetUnavailable",
    "UsageError",
    "Verification",
    "check",
    "lint",
    "lower",
    "verify",
]

File = str | PathLike[str]
Shapes = Sequence[int] | Mapping[str, Sequence[int]] | None


def check(
    model: File,
    *,
    targets: Sequence[str] = (),
    inputs: UserTensors | None = None,
    shape: Shapes = None,
    outputs: File | Mapping[str, Array] | None = None,
    arithmetic: str | None = None,
    dump_names: str = "{name}",
    dump_layout: str | None = None,
    seed: int = 0,
    out: File = "reports",
    source: File | None = None,
    baseline: str | None = None,
    waive: Sequence[str] = (),
) -> Summary:
    """Run a model or a finding on the targets, or judge captured `outputs` or a batch, and file what is wrong."""
    if dump_layout is not None and dump_layout.lower() not in LAYOUTS:
        raise UsageError(unknown("layout", dump_layout, LAYOUTS))
    if (_path("model", model) / MANIFEST).exists():
        from difftest.commands.batch import check_batch

        if targets or inputs or shape or outputs is not None or source or baseline or dump_layout or waive:
            raise UsageError(f"{model} is a batch, which holds its inputs and outputs. Only --arithmetic goes with it")
        return check_batch(_path("model", model), Path.cwd(), arithmetic, _path("out", out))
    request = _check.Request(
        _path("model", model),
        Path.cwd(),
        _path("out", out),
        [targets] if isinstance(targets, str) else targets,
        inputs,
        _shapes(shape),
        outputs if outputs is None or isinstance(outputs, Mapping) else _path("outputs", outputs),
        arithmetic,
        dump_names,
        dump_layout and dump_layout.lower(),
        seed,
        None if source is None else _path("source", source),
        baseline,
        _waived(waive),
    )
    return _check.check(request)


def lint(model: File, *, shape: Shapes = None, against: File | None = None) -> LintResult:
    """Every problem of a model, and what it has lost `against` the one that it was converted from."""
    opened = open_model(_path("model", model), None, _shapes(shape), seed=0, any_shape=True)
    graph, problems, notes = opened.model.graph, opened.problems, opened.model.notes
    if not opened.errors and (unknown_ops := dict.fromkeys(node.label for node in unjudged(graph))):
        notes.append(f"Not checked, since difftest does not know these quantized operators: {', '.join(unknown_ops)}.")
    notes += [f"Not checked: {part}." for part in opened.model.left_out]
    if against is not None:
        source = open_model(
            _path("against", against), None, {}, 0, [graph.tensors[name].shape for name in graph.inputs], True
        )
        if "timvx" in (opened.model.format, source.model.format):
            raise UsageError("--against compares model files: a log holds neither weights nor activations")
        if not any(any(wiring_problems(each.model.graph)) for each in (opened, source)):
            lost, note = losses(opened.model, source.model)
            problems, notes = sorted([*problems, *lost], key=lambda problem: problem.severity), [*notes, note]
        elif not opened.errors:
            raise UsageError(f"{against} is invalid: {source.errors[0]}")
    return LintResult(len(graph.nodes), problems, notes)


def verify(
    model: File,
    *,
    float_model: File | None = None,
    inputs: UserTensors | None = None,
    shape: Shapes = None,
    target: str | None = None,
    whole_model: bool = False,
    tolerance: float = 5,
    seed: int = 0,
    waive: Sequence[str] = (),
) -> Verification:
    """Compare each quantized layer with its float twin."""
    if not 0 <= tolerance < math.inf:
        raise UsageError(f"the tolerance is a number of steps from 0 up, not {tolerance}")
    twin = None if float_model is None else _path("float_model", float_model)
    path, waived = _path("model", model), _waived(waive)
    return _verify.verify(path, twin, inputs, _shapes(shape), target, whole_model, tolerance, seed, waived)


def lower(
    model: File,
    *,
    target: str | None = None,
    dump: File | None = None,
    inputs: UserTensors | None = None,
    shape: Shapes = None,
    seed: int = 0,
) -> Lowered:
    """What an emulator compiles a model to."""
    return _lowering.lower(
        _path("model", model), target, inputs, _shapes(shape), None if dump is None else _path("dump", dump), seed
    )


def _path(argument: str, value: object) -> Path:
    if not isinstance(value, str | PathLike):
        raise UsageError(f"{argument} takes the path of a file or folder, not {type(value).__name__}: save it first")
    return Path(value)


def _waived(names: Sequence[str]) -> frozenset[str]:
    return frozenset(name.lower() for name in ([names] if isinstance(names, str) else names))


def _shapes(shape: Shapes) -> dict[str | None, Shape]:
    given = {} if shape is None else {**shape} if isinstance(shape, Mapping) else {None: shape}
    if any(length < 1 for lengths in given.values() for length in lengths):
        raise UsageError("a shape's dimensions are 1 or more")
    return {name: tuple(lengths) for name, lengths in given.items()}
