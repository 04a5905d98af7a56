"""Compares targets with each other where difftest has no bounds: on unknown operators, and on a float file."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from difftest.execution.prepared import PreparedCase
from difftest.execution.references import ReferenceTargets
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.graph import Values
from difftest.oracle.difference import are_within, near, nudged_cases
from difftest.oracle.verdict import Bounds, Violation
from difftest.results.status import Status

RANDOM_OPERATORS = re.compile("random|bernoulli|multinomial|dropout|sampling", re.IGNORECASE)
"""Operators on which two right runtimes differ."""

MOST_FUSED = 8
"""Over more nodes than this, legal rounding can add up to any difference."""


@dataclass(frozen=True)
class Difference:
    """A clear difference between two targets on one case.

    The outputs in `result` lie outside the `bounds` around the `expected` ones, which the `other` target gave.
    """

    result: RunResult
    other: str
    expected: Values
    bounds: dict[str, Bounds]

    @property
    def is_local(self) -> bool:
        """Whether it lies in so few nodes that legal rounding cannot have added up to it."""
        return len(self.result.case.graph.nodes) <= MOST_FUSED


def allowed_around(prepared: PreparedCase, outputs: Values, tester: Tester) -> dict[str, Bounds]:
    """Return the range of values that do not clearly differ from `outputs`.

    The `tester` that gave them also runs on slightly changed inputs, to show how sensitive the model is.
    """
    cases = nudged_cases(prepared.case, prepared.parameters)
    return near(prepared.case.graph, outputs, (tester.run(prepared.like(case)).outcome.outputs for case in cases))


def is_like_exposed(tester: Tester, exposed: RunResult, outputs: Values, names: Collection[str]) -> bool:
    """Whether a model's `outputs` are near what the target gave for these `names` with inner tensors exposed."""
    shown = {name: values for name, values in exposed.outcome.outputs.items() if name in names}
    if are_within(near(exposed.case.graph, shown), outputs):
        return True
    return are_within(allowed_around(exposed.prepared, shown, tester), outputs)


def compare(tester: Tester, result: RunResult, references: ReferenceTargets) -> tuple[bool, Difference | None]:
    """Compare a run with the reference targets. Return whether any of them ran the case, and a clear difference.

    Once another runtime agrees, no further one is asked. Agreement within one runtime proves less: it shares kernels.
    A difference from ONNX's evaluator does not count if a second runtime sides with the target.
    """
    prepared, actual, compared = result.prepared, result.outcome.outputs, False
    if result.outcome.status != Status.RAN or any(
        RANDOM_OPERATORS.search(node.label) for node in prepared.case.graph.nodes
    ):
        return False, None
    for other in references.others(tester.target):
        if not (expected := references.outputs(other, prepared)):
            continue
        compared = True
        if not are_within(near(prepared.case.graph, expected), actual):
            bounds = allowed_around(prepared, expected, other)
            if not are_within(bounds, actual):
                votes = (references.outputs(arbiter, prepared) for arbiter in references.arbiters(tester.target, other))
                if any(vote and are_within(near(prepared.case.graph, vote), actual) for vote in votes):
                    return True, None
                return True, Difference(result, other.target.name, expected, bounds)
        if other.target.package != tester.target.package:
            break
    return compared, None


def worst_element(difference: Difference) -> Violation | None:
    """The element that is farthest from the other target's. None if the outputs differ in type or shape."""
    actual, found = difference.result.outcome.outputs, []
    if not actual.keys() >= difference.bounds.keys():
        return None
    for name, allowed in difference.bounds.items():
        outside = ~allowed.admit(actual[name])
        with np.errstate(invalid="ignore"):
            gaps = np.nan_to_num(np.abs(actual[name].astype(np.float64) - difference.expected[name]), nan=np.inf)
        if outside.any():
            sample, *index = map(int, np.unravel_index(np.where(outside, gaps, 0).argmax(), gaps.shape))
            found.append(Violation(name, sample, tuple(index), float(gaps[(sample, *index)]), int(outside.sum())))
    return max(found, key=lambda violation: violation.excess)


def both_values(target: str, difference: Difference) -> str:
    """Say in words what each of the two targets gives where they differ most."""
    if (worst := worst_element(difference)) is None:
        return f"{target} gives an output of another type or shape than {difference.other} does"
    ours, theirs = (
        values[worst.tensor][(worst.sample, *worst.index)]
        for values in (difference.result.outcome.outputs, difference.expected)
    )
    return f"at {list(worst.index)}, {target} gives {ours!s} and {difference.other} gives {theirs!s}"
