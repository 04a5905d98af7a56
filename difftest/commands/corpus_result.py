"""The result of `difftest corpus run`, and its exit code."""

from collections import Counter
from dataclasses import dataclass, field

from difftest.store.finding import Finding
from difftest.store.observation import Observation

STATES = ("passing", "known", "fixed", "regressed", "skipped")


@dataclass(frozen=True)
class Replayed:
    """One entry on one target. `state` is one of STATES. A regression that is a failure has a `finding`.

    `unconfirmed` is a failure that came once, and not again in a fresh worker. A known failure
    `has_former_title` if the entry holds its error in the coarser form of older entries.
    """

    entry: str
    target: str
    state: str
    expected: str | None
    observed: Observation
    ticket: str = ""
    finding: Finding | None = None
    unconfirmed: Observation | None = None
    has_former_title: bool = False

    @property
    def lacks_verdict(self) -> bool:
        """Whether it was not judged, although the entry does not record that as expected."""
        return self.state == "skipped" and self.expected not in ("unsupported", "undecided")


@dataclass
class CorpusRun:
    """`damaged` says what is wrong with entries, and `unavailable` why targets did not run.

    `left_out` are targets that are not installed, where the user allowed that. `named` are those of --targets.
    """

    cases: int = 0
    nodes: int = 0
    rows: list[Replayed] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    unavailable: dict[str, str] = field(default_factory=dict)
    harness_errors: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    seconds: float = 0
    named: tuple[str, ...] = ()

    @property
    def states(self) -> Counter[str]:
        return Counter(row.state for row in self.rows)

    @property
    def idle_targets(self) -> list[str]:
        """The named targets that gave no verdict on any entry."""
        judging = {row.target for row in self.rows if row.state != "skipped"}
        return [name for name in self.named if name not in judging and name not in (*self.left_out, *self.unavailable)]

    def exit_code(self, strict: bool = False) -> int:
        if self.damaged:
            return 2
        if self.harness_errors or self.unavailable:
            return 3
        if self.states["regressed"] or (strict and self.states["fixed"]):
            return 1
        judged_nothing = self.cases > 0 and all(row.state == "skipped" for row in self.rows)
        return 3 if judged_nothing or self.idle_targets or any(row.lacks_verdict for row in self.rows) else 0
