"""`assert_legal`, for people who run `@given(cases())` on their own runtime, in their own test suite."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from difftest.adapters.outcome import outcome_of
from difftest.adapters.selection import capturing
from difftest.artifacts.describe import listing
from difftest.graph import Array, Case
from difftest.oracle.judge import Judge
from difftest.oracle.verdict import Verdict
from difftest.results.errors import UsageError
from difftest.results.status import Status

Outputs = Mapping[str, ArrayLike] | Sequence[ArrayLike]


def assert_legal(case: Case, outputs: Outputs, *, arithmetic: str | None = None) -> bool:
    """Raise AssertionError unless some legal rounding of the case gives these outputs.

    `outputs` are by name, or in the graph's order. Each has a leading axis with one entry for each of the case's
    samples. `arithmetic` is that of the runtime, as for `check --arithmetic`. The default is the widest.

    Return whether the bounds were tight enough to call it a pass. If not, a small error could have gone unnoticed, and
    `hypothesis.assume` can discard the case.
    """
    __tracebackhide__ = True
    outcome = outcome_of(case, _by_sample(case, outputs))
    if outcome.status != Status.RAN:
        raise AssertionError(f"{outcome.message}\n\n{listing(case)}")
    verdict = Judge(case, capturing(Path.cwd(), arithmetic, "onnx").arithmetic()).whole(outcome.outputs)
    if verdict.violations:
        sample = case.sample(verdict.violations[0].sample)
        raise AssertionError(f"{_worst_elements(verdict, outcome.outputs)}\n\n{listing(sample)}")
    return verdict.tight


def _by_sample(case: Case, outputs: Outputs) -> list[Array]:
    """All outputs of the first sample, then those of the next, and so on."""
    names = case.graph.outputs
    if isinstance(outputs, Mapping):
        if missing := [name for name in names if name not in outputs]:
            raise UsageError(f"the outputs lack {', '.join(map(repr, missing))}")
        outputs = [outputs[name] for name in names]
    if len(outputs) != len(names):
        raise UsageError(f"the case has {len(names)} output(s), not {len(outputs)}: give a list, or a dict by name")
    arrays = [np.asarray(values) for values in outputs]
    for name, array in zip(names, arrays):
        if array.shape[:1] != (case.samples,):
            raise UsageError(
                f"{name!r} needs a leading axis of {case.samples} samples, and has shape {list(array.shape)}"
            )
    return [array[sample, ...] for sample in range(case.samples) for array in arrays]


def _worst_elements(verdict: Verdict, outputs: Mapping[str, Array]) -> str:
    lines = []
    for violation in verdict.violations:
        actual, legal = outputs[violation.tensor], verdict.bounds[violation.tensor]
        place = (violation.sample, *violation.index)
        lowest, highest = (np.broadcast_to(end, actual.shape)[place] for end in (legal.lo, legal.hi))
        lines.append(
            f"{violation.tensor}{list(violation.index)} is {actual[place]!s} in sample {violation.sample}, and only "
            f"{lowest:.8g} to {highest:.8g} is legal. Wrong elements: {violation.count} of {actual.size}."
        )
    return "\n".join(lines)
