"""Turns what a target did with a case into experience, and experience into the worth of the next case."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass

from difftest.features import features
from difftest.formats.defects import defect_of
from difftest.fuzzing.feedback import BLAME, Feedback, keep_first
from difftest.graph import Case
from difftest.results.status import Kind
from difftest.store.finding import Signature

_LEAST_DECLINED, _LEAST_FAILING = 0.01, 0.05
"""Nothing is ever given up: blame can be wrong, and one bug can stand in front of another."""

_CHANCES = 8


@dataclass(frozen=True)
class Lesson:
    """`refusal` is the target's own text, if it declined. `cause` and its smallest `witness` are given if it failed."""

    number: int
    case: Case
    features: Set[str]
    refusal: str | None = None
    cause: Signature | None = None
    witness: Case | None = None
    kernels: Collection[str] = ()


def learn(lesson: Lesson, known: Feedback, *into: Feedback) -> None:
    """Blame goes by what is `known`, so that a feature which explains earlier trouble takes it off the others."""
    suspected, declined, failed = Counter[str](), Counter[str](), Counter[str]()
    for group in _named(lesson) if lesson.refusal is not None else ():
        if suspects := [f for f in group if f not in known.accepted]:
            suspected.update(_shared(suspects, known.suspected, known))
        else:
            declined.update(_shared(group, known.declined, known))
    if lesson.cause and lesson.witness:
        _, witness = known.causes.get(lesson.cause, (0, lesson.witness))  # the first one was reduced furthest
        witness = witness if set(witness.graph.ops) <= lesson.features else lesson.witness
        failed.update(_shared(features(witness.graph) & lesson.features, known.failed, known, general=0.3))
    new_kernels = [kernel for kernel in lesson.kernels if kernel not in known.reached]
    # An error, or the refusal of an invalid case, may have come before the target looked at the rest.
    gave_values = lesson.cause is None or lesson.cause.kind == Kind.MISMATCH
    ran = lesson.refusal is None and gave_values and not defect_of(lesson.case.graph)
    is_new = lesson.cause not in known.causes
    for experience in into:
        experience.seen.update(lesson.features)
        experience.accepted.update(lesson.features if ran else ())
        if suspected or declined or failed or lesson.kernels:
            experience.add(
                Feedback(suspected=suspected, declined=declined, failed=failed, kernels=Counter(lesson.kernels))
            )
        for kernel in new_kernels:
            keep_first(experience.reached, kernel, (lesson.number, lesson.case))
        if lesson.cause and lesson.witness and is_new:
            keep_first(experience.causes, lesson.cause, (lesson.number, lesson.witness))


def _named(lesson: Lesson) -> list[Collection[str]]:
    """The features of each operator that the refusal names, or else all."""
    named = set(re.findall(r"\w+", (lesson.refusal or "").lower())).intersection(lesson.case.graph.ops)
    return [[f for f in lesson.features if f.partition(":")[0] == op] for op in sorted(named)] or [lesson.features]


def _shared(candidates: Collection[str], earlier: Counter[str], known: Feedback, general: float = 8) -> dict[str, int]:
    """`general` weighs a lone operator or trait against a trait of one operator. A bug is narrow, a refusal broad."""
    weights = {
        f: (0.05 if ">" in f else 1 if ":" in f else general) * (earlier[f] / BLAME + 0.2) / (known.seen[f] + 2)
        for f in sorted(candidates)
    }
    total = sum(weights.values())
    return {f: units for f, weight in weights.items() if (units := round(BLAME * weight / total))}


def appeal(found: Set[str], known: Feedback, shun_failures: bool = True) -> float:
    """The share of the cases with these features that should be kept.

    A trait that fails in some operators gets a few chances in each other one before its blame counts there.
    """

    def rate(blame: Counter[str], among: Iterable[str], prior: int = 1) -> float:
        return sum(blame[f] / (known.seen[f] + prior) for f in sorted(among)) / BLAME

    suspects = (f for f in found & known.suspected.keys() if f not in known.accepted)
    refusal = 6 * (rate(known.suspected, suspects, 0) + rate(known.declined, found & known.declined.keys()))
    failing = found & known.failed.keys() if shun_failures else set()
    if failing:
        failing -= {f.partition(":")[2] for f in found if known.seen[f] < _CHANCES}
    return min(
        max(_LEAST_DECLINED, 1 / (1 + refusal**3)),
        max(_LEAST_FAILING, 1 / (1 + (4 * rate(known.failed, failing, _CHANCES)) ** 2)),
    )


def novelty(case: Case, found: Set[str], known: Feedback) -> float:
    """Features that the target has rarely met, for the time that it will take."""
    rarity = sum((1 if ">" in f else 4) * 1000 // (1 + known.seen[f]) for f in found)
    return rarity * appeal(found, known) / (3 + len(case.graph.nodes))
