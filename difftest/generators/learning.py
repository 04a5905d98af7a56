"""Turns what a target did with a case into experience, and experience into the worth of the next case."""

import re
from collections import Counter
from collections.abc import Collection, Set
from dataclasses import dataclass

from difftest.features import features
from difftest.graph import Case
from difftest.results.experience import BLAME, Experience, keep_first
from difftest.results.finding import Signature

_LEAST_DECLINED, _LEAST_FAILING = 0.01, 0.05
"""Nothing is ever given up: blame can be wrong, and one bug can stand in front of another."""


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


def learn(lesson: Lesson, known: Experience, *into: Experience) -> None:
    """Blame goes by what is `known`, so that a feature which explains earlier trouble takes it off the others."""
    counter, blame = "failed", dict[str, int]()
    if lesson.refusal is not None:
        suspects = _named(lesson, [f for f in lesson.features if f not in known.accepted])
        counter = "suspected" if suspects else "declined"
        blame = _shared(suspects or _named(lesson, lesson.features), getattr(known, counter), known)
    elif lesson.cause and lesson.witness:
        _, witness = known.causes.get(lesson.cause, (0, lesson.witness))
        blame = _shared(features(witness.graph) & lesson.features, known.failed, known)
    new_kernels = [kernel for kernel in lesson.kernels if kernel not in known.reached]
    is_new = lesson.cause not in known.causes
    for experience in into:
        experience.seen.update(lesson.features)
        experience.accepted.update(lesson.features if lesson.refusal is None else ())
        getattr(experience, counter).update(blame)
        experience.kernels.update(lesson.kernels)
        for kernel in new_kernels:
            keep_first(experience.reached, kernel, (lesson.number, lesson.case))
        if lesson.cause and lesson.witness and is_new:
            keep_first(experience.causes, lesson.cause, (lesson.number, lesson.witness))


def _named(lesson: Lesson, candidates: Collection[str]) -> list[str]:
    """Those about the operators that the refusal names, if it names any."""
    words = set(re.findall(r"\w+", (lesson.refusal or "").lower())).intersection(lesson.case.graph.ops)
    return [f for f in candidates if not words or f.partition(":")[0] in words]


def _shared(candidates: Collection[str], earlier: Counter[str], known: Experience) -> dict[str, int]:
    """Of two explanations the more general is the likelier."""
    weights = {
        f: (0.1 if ">" in f else 1 if ":" in f else 3) * (earlier[f] / BLAME + 0.2) / (known.seen[f] + 2)
        for f in sorted(candidates)
    }
    total = sum(weights.values())
    return {f: units for f, weight in weights.items() if (units := round(BLAME * weight / total))}


def appeal(found: Set[str], known: Experience, shun_failures: bool = True) -> float:
    """The share of the cases with these features that should be kept."""

    def rate(blame: Counter[str]) -> float:
        return sum(blame[f] / (known.seen[f] + 1) for f in sorted(found & blame.keys())) / BLAME

    suspicion = sum(known.suspected[f] for f in found & known.suspected.keys() if f not in known.accepted) / BLAME
    declined = max(_LEAST_DECLINED, 1 / (1 + (4 * suspicion + 6 * rate(known.declined)) ** 2))
    return declined * max(_LEAST_FAILING, 1 / (1 + (5 * rate(known.failed) * shun_failures) ** 2))


def novelty(case: Case, found: Set[str], known: Experience) -> float:
    """Features that the target has rarely met, for the time that it will take."""
    return sum((4 if ">" not in f else 1) * 1000 // (1 + known.seen[f]) for f in found) / (3 + len(case.graph.nodes))
