"""Learns from what a target did with each case, and scores new cases by what was learnt.

A refusal or a failure does not say which of the case's features caused it. So `learn` shares penalty points among them,
and gives most to those that went badly before. Over many cases the points gather on the real cause.
`acceptance_probability` then makes cases with such features rare, so that the target's time goes to new ground.

A feature has one of three forms: a lone operator or property (`conv_2d`, `16-bit`), a property of one operator
(`conv_2d:16-bit`), or a pair of neighbours (`pad>conv_2d`).
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass

from difftest.features import features
from difftest.formats.defects import defect_of
from difftest.fuzzing.feedback import PENALTY_POINTS, Example, Feedback, keep_first
from difftest.graph import Case
from difftest.results.status import Kind
from difftest.store.finding import Signature

_MIN_PROBABILITY_IF_REFUSED = 0.01
_MIN_PROBABILITY_IF_FAILING = 0.05
"""No kind of case is ever given up: a penalty can be misplaced, and one bug can hide another."""

_GRACE_CASES = 8
"""The number of cases that a feature needs before failures count fully against it."""

_LONE_WEIGHT_IN_REFUSAL = 8
_LONE_WEIGHT_IN_FAILURE = 0.3
"""The weight of a lone feature in sharing out penalty points, where a property of one operator has weight 1.

A target mostly refuses a whole operator or type, while a bug mostly needs a certain property in a certain operator.
"""

_PAIR_WEIGHT = 0.05
"""The weight of a pair of neighbours, on the same scale."""


@dataclass(frozen=True)
class TestedCase:
    """What one target did with one case."""

    number: int
    """The case's number in the run."""
    case: Case
    features: Set[str]
    refusal: str | None = None
    """The target's own message, if it declined the case."""
    cause: Signature | None = None
    """The failure's signature, if the target failed."""
    reduced: Case | None = None
    """The smallest case that was found to fail in the same way, if the target failed."""
    kernels: Collection[str] = ()
    """The kernels that the runtime ran, if it was asked for them."""


def learn(tested: TestedCase, known: Feedback, *into: Feedback) -> None:
    """Record an observation in each of the feedback states `into`.

    `known` decides how penalty points are shared, so that a feature which explains earlier trouble takes the points off
    the others. It changes only if it is also one of `into`.
    """
    suspected, declined = _refusal_penalties(tested, known)
    failed = _failure_penalties(tested, known)
    new_kernels = [kernel for kernel in tested.kernels if kernel not in known.reached]
    is_new_cause = tested.cause not in known.causes
    was_accepted = _was_accepted(tested)
    for feedback in into:
        feedback.seen.update(tested.features)
        if was_accepted:
            feedback.accepted.update(tested.features)
        if suspected or declined or failed or tested.kernels:
            feedback.suspected.update(suspected)
            feedback.declined.update(declined)
            feedback.failed.update(failed)
            feedback.kernels.update(tested.kernels)
        for kernel in new_kernels:
            keep_first(feedback.reached, kernel, Example(tested.number, tested.case))
        if tested.cause and tested.reduced and is_new_cause:
            keep_first(feedback.causes, tested.cause, Example(tested.number, tested.reduced))


def _was_accepted(tested: TestedCase) -> bool:
    """Whether the target computed values for a valid case, which shows that it supports all of the case's features.

    An error, or the refusal of an invalid case, may have come before the target looked at the rest.
    """
    gave_values = tested.cause is None or tested.cause.kind == Kind.MISMATCH
    return tested.refusal is None and gave_values and not defect_of(tested.case.graph)


def _refusal_penalties(tested: TestedCase, known: Feedback) -> tuple[Counter[str], Counter[str]]:
    """The points that a refusal adds to `Feedback.suspected` and to `Feedback.declined`."""
    suspected, declined = Counter[str](), Counter[str]()
    if tested.refusal is None:
        return suspected, declined
    for group in _refused_features(tested, tested.refusal):
        if never_accepted := [feature for feature in group if feature not in known.accepted]:
            suspected.update(_share_points(never_accepted, known.suspected, known.seen, _LONE_WEIGHT_IN_REFUSAL))
        else:
            declined.update(_share_points(group, known.declined, known.seen, _LONE_WEIGHT_IN_REFUSAL))
    return suspected, declined


def _refused_features(tested: TestedCase, message: str) -> list[Collection[str]]:
    """One group of features for each operator that a refusal's message names. If it names none, one group of all."""
    named = set(re.findall(r"\w+", message.lower())).intersection(tested.case.graph.ops)
    if not named:
        return [tested.features]
    return [[feature for feature in tested.features if feature.partition(":")[0] == op] for op in sorted(named)]


def _failure_penalties(tested: TestedCase, known: Feedback) -> dict[str, int]:
    """The points that a failure adds to `Feedback.failed`. They go to the features that survived its reduction."""
    if not (tested.cause and tested.reduced):
        return {}
    reduced = tested.reduced
    # The first case of a cause was reduced furthest, so it is the better guide if it has no operators of its own.
    first = known.causes.get(tested.cause)
    if first and set(first.case.graph.ops) <= tested.features:
        reduced = first.case
    surviving = features(reduced.graph) & tested.features
    return _share_points(surviving, known.failed, known.seen, _LONE_WEIGHT_IN_FAILURE)


def _share_points(
    candidates: Collection[str], earlier: Counter[str], seen: Counter[str], lone_weight: float
) -> dict[str, int]:
    """Share `PENALTY_POINTS` among features, by their form and by their `earlier` points for each case `seen`."""
    weights = {}
    for feature in sorted(candidates):
        weight = lone_weight
        if ">" in feature:
            weight = _PAIR_WEIGHT
        elif ":" in feature:
            weight = 1
        weights[feature] = weight * (earlier[feature] / PENALTY_POINTS + 0.2) / (seen[feature] + 2)
    total = sum(weights.values())
    return {
        feature: points for feature, weight in weights.items() if (points := round(PENALTY_POINTS * weight / total))
    }


def acceptance_probability(case_features: Set[str], known: Feedback, avoid_failures: bool = True) -> float:
    """The probability with which a drawn case that has these features is kept, rather than drawn again.

    With the estimated chances r that the target refuses the case and f that it fails, this is the smaller of
    1 / (1 + (6r)^3) and 1 / (1 + (4f)^2). Each of the two has a floor above zero.
    """
    refusal = _refusal_rate(case_features, known)
    failure = _failure_rate(case_features, known) if avoid_failures else 0.0
    return min(
        max(_MIN_PROBABILITY_IF_REFUSED, 1 / (1 + (6 * refusal) ** 3)),
        max(_MIN_PROBABILITY_IF_FAILING, 1 / (1 + (4 * failure) ** 2)),
    )


def _refusal_rate(case_features: Set[str], known: Feedback) -> float:
    """An estimate of the chance that the target refuses a case with these features."""
    suspects = (feature for feature in case_features & known.suspected.keys() if feature not in known.accepted)
    suspected = _rate(suspects, known.suspected, known.seen, prior_cases=0)
    return suspected + _rate(case_features & known.declined.keys(), known.declined, known.seen, prior_cases=1)


def _failure_rate(case_features: Set[str], known: Feedback) -> float:
    """An estimate of the chance that a case with these features fails in a way that the run has already seen.

    A property that fails in some operators gets `_GRACE_CASES` in each other one before its points count there.
    """
    failing = case_features & known.failed.keys()
    if failing:
        failing -= {feature.partition(":")[2] for feature in case_features if known.seen[feature] < _GRACE_CASES}
    return _rate(failing, known.failed, known.seen, prior_cases=_GRACE_CASES)


def _rate(among: Iterable[str], points: Counter[str], seen: Counter[str], prior_cases: int) -> float:
    """The sum of these features' bad outcomes per case, as if each had also been in `prior_cases` that went well."""
    return sum(points[feature] / (seen[feature] + prior_cases) for feature in sorted(among)) / PENALTY_POINTS


def novelty(case: Case, case_features: Set[str], known: Feedback) -> float:
    """A score for choosing among candidates: how rarely the target has met the case's features, per unit of run time.

    A pair of neighbours counts a quarter as much as another feature. Run time is taken to grow as 3 + nodes.
    """
    rarity = sum((1 if ">" in feature else 4) * 1000 // (1 + known.seen[feature]) for feature in case_features)
    return rarity * acceptance_probability(case_features, known) / (3 + len(case.graph.nodes))
