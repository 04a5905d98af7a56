"""The state that steers the generator: what a run has learnt about one target so far.

`learning` fills it in and turns it into probabilities, and `guide` draws with those.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from difftest.graph import Case
from difftest.store.finding import Signature

PENALTY_POINTS = 1000
"""The points that one refusal or failure shares out among a case's features.

They are whole numbers, since a sum of floats would depend on the order in which jobs report.
"""

COUNTERS = ("seen", "accepted", "suspected", "declined", "failed", "kernels")
"""The fields of `Feedback` that are counters. A checkpoint stores them under these names."""

_Key = TypeVar("_Key")


class Example(NamedTuple):
    """A case that is worth varying, with the number of the drawn case that it came from."""

    number: int
    case: Case


@dataclass
class Feedback:
    """What a run has learnt about one target. A feature is one of the strings that `features.features` gives."""

    seen: Counter[str] = field(default_factory=Counter)
    """For each feature, how many cases with it the target was given."""
    accepted: Counter[str] = field(default_factory=Counter)
    """For each feature, how many valid cases with it the target computed values for, right or wrong."""
    suspected: Counter[str] = field(default_factory=Counter)
    """Penalty points from refusals, for features that were in no accepted case. They lapse once one is accepted."""
    declined: Counter[str] = field(default_factory=Counter)
    """Penalty points from the other refusals, in which the target had accepted each of the features before."""
    failed: Counter[str] = field(default_factory=Counter)
    """Penalty points from failures."""
    kernels: Counter[str] = field(default_factory=Counter)
    """For each of the runtime's kernels, how many of the watched cases ran it."""
    reached: dict[str, Example] = field(default_factory=dict)
    """For each kernel, the first case that ran it."""
    causes: dict[Signature, Example] = field(default_factory=dict)
    """For each distinct failure, the reduced form of the first case that showed it."""

    def add(self, other: "Feedback") -> None:
        """Merge `other` into this one. The result does not depend on the order in which jobs' reports are added."""
        for name in COUNTERS:
            getattr(self, name).update(getattr(other, name))
        for kernel, example in other.reached.items():
            keep_first(self.reached, kernel, example)
        for signature, example in other.causes.items():
            keep_first(self.causes, signature, example)


FeedbackByTarget = dict[str, Feedback]
"""The feedback of a whole run, by target name."""


def keep_first(examples: dict[_Key, Example], key: _Key, example: Example) -> None:
    """Store `example` under `key`, unless the one that is there has a lower or equal case number."""
    if key not in examples or example.number < examples[key].number:
        examples[key] = example
