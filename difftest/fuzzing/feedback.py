"""What a run has learnt about a target. Adding is commutative, so the order in which jobs report does not matter."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TypeVar

from difftest.graph import Case
from difftest.store.finding import Signature

BLAME = 1000
"""So many whole units are shared out among the features of a case that went badly. Floats would not add up exactly."""

Seed = tuple[int, Case]
"""A case worth varying, with the number of the case that it came from."""

COUNTERS = ("seen", "accepted", "suspected", "declined", "failed", "kernels")

_Key = TypeVar("_Key")


@dataclass
class Feedback:
    """`seen` and `accepted` count cases by feature. The next three hold blame.

    A feature is `suspected` of a refusal while no case with it was accepted. `declined` is for the other refusals.
    `kernels` counts the watched cases by what the runtime ran, and `reached` holds the first case for each.
    """

    seen: Counter[str] = field(default_factory=Counter)
    accepted: Counter[str] = field(default_factory=Counter)
    suspected: Counter[str] = field(default_factory=Counter)
    declined: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    kernels: Counter[str] = field(default_factory=Counter)
    reached: dict[str, Seed] = field(default_factory=dict)
    causes: dict[Signature, Seed] = field(default_factory=dict)

    def add(self, other: "Feedback") -> None:
        for name in COUNTERS:
            getattr(self, name).update(getattr(other, name))
        for kernel, seed in other.reached.items():
            keep_first(self.reached, kernel, seed)
        for signature, seed in other.causes.items():
            keep_first(self.causes, signature, seed)


Lessons = dict[str, Feedback]
"""By target."""


def keep_first(seeds: dict[_Key, Seed], key: _Key, seed: Seed) -> None:
    if key not in seeds or seed[0] < seeds[key][0]:
        seeds[key] = seed
