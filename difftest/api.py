"""`check`, `lint`, `verify` and `lower` from Python. They take what the commands take, and docs/api.md has examples.

Bad input raises UsageError, and a named target that cannot be set up raises TargetUnavailable.
"""

import math
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from difftest.commands import lint as _lint
from difftest.commands import lower as _lower
from difftest.commands import verify as _verify
from difftest.commands.check import command as _check
from difftest.commands.check.request import CheckRequest
from difftest.commands.lint import LintResult
from difftest.commands.lower import Lowered
from difftest.commands.verify import Verification
from difftest.formats.tensors import LAYOUTS
from difftest.graph import Array, Shape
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
        from difftest.commands.batch.check import check_batch

        if targets or inputs or shape or outputs is not None or source or baseline or dump_layout or waive:
            raise UsageError(f"{model} is a batch, which holds its inputs and outputs. Only --arithmetic goes with it")
        return check_batch(_path("model", model), Path.cwd(), arithmetic, _path("out", out))
    request = CheckRequest(
        path=_path("model", model),
        workspace=Path.cwd(),
        out=_path("out", out),
        targets=[targets] if isinstance(targets, str) else targets,
        inputs=inputs,
        shapes=_shapes(shape),
        outputs=outputs if isinstance(outputs, Mapping) else _optional_path("outputs", outputs),
        arithmetic=arithmetic,
        dump_names=dump_names,
        dump_layout=dump_layout and dump_layout.lower(),
        seed=seed,
        source=_optional_path("source", source),
        baseline=baseline,
        waived=_waived(waive),
    )
    return _check.check(request)


def lint(model: File, *, shape: Shapes = None, against: File | None = None) -> LintResult:
    """List every problem of a model. With `against`, the model that it was converted from, also what it has lost."""
    return _lint.lint(_path("model", model), _shapes(shape), _optional_path("against", against))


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
    """Compare each quantized layer with the same layer in float."""
    if not 0 <= tolerance < math.inf:
        raise UsageError(f"the tolerance is a number of steps from 0 up, not {tolerance}")
    return _verify.verify(
        _path("model", model),
        float_path=_optional_path("float_model", float_model),
        inputs=inputs,
        shapes=_shapes(shape),
        target=target,
        whole_model=whole_model,
        tolerance=tolerance,
        seed=seed,
        waived=_waived(waive),
    )


def lower(
    model: File,
    *,
    target: str | None = None,
    dump: File | None = None,
    inputs: UserTensors | None = None,
    shape: Shapes = None,
    seed: int = 0,
) -> Lowered:
    """Return what an emulator compiles a model to."""
    return _lower.lower(_path("model", model), target, inputs, _shapes(shape), _optional_path("dump", dump), seed)


def _path(argument: str, value: object) -> Path:
    if not isinstance(value, str | PathLike):
        raise UsageError(f"{argument} takes the path of a file or folder, not {type(value).__name__}: save it first")
    return Path(value)


def _optional_path(argument: str, value: object) -> Path | None:
    return None if value is None else _path(argument, value)


def _waived(names: Sequence[str]) -> frozenset[str]:
    return frozenset(name.lower() for name in ([names] if isinstance(names, str) else names))


def _shapes(shape: Shapes) -> dict[str | None, Shape]:
    """Return the shapes by input name. A shape without a name has the key None."""
    if shape is None:
        return {}
    given = {**shape} if isinstance(shape, Mapping) else {None: shape}
    if any(length < 1 for lengths in given.values() for length in lengths):
        raise UsageError("a shape's dimensions are 1 or more")
    return {name: tuple(lengths) for name, lengths in given.items()}
