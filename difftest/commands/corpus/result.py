"""The result of `difftest corpus run`, and its exit code."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

from difftest.bugs.bug import Bug
from difftest.results.status import Status
from difftest.store.finding import Finding
from difftest.store.observation import Observation, Result, word_for


class State(StrEnum):
    """How an entry's result on a target compares with what the entry expects."""

    PASSING = "passing"

    KNOWN = "known"
    """It fails as expected."""

    CHANGED = "changed"
    """It gives wrong values as expected, but others than those recorded."""

    FIXED = "fixed"
    """The expected failure is gone."""

    REGRESSED = "regressed"
    """It fails in a way that is not expected, or no longer gives the verdict that it did."""

    SKIPPED = "skipped"
    """It is unsupported or undecided, so there is no verdict."""


@dataclass(frozen=True)
class Replayed:
    """The result of running one entry on one target."""

    entry: str
    target: str
    state: State
    expected: Result | None
    """The result that the entry records for this target, if it records one."""

    observed: Observation
    ticket: str = ""
    finding: Finding | None = None
    """Describes the failure, if the entry has regressed to one."""

    unconfirmed: Observation | None = None
    """A failure that came once, and not again in a fresh worker."""

    has_former_title: bool = False
    """Whether the entry records this known failure with the less exact error text of older entries."""

    change: str = ""
    """How the wrong values differ from the recorded ones."""

    lacks_values: bool = False
    """Whether it is a known wrong result whose entry records no values, so that a change would go unnoticed."""

    @property
    def expected_word(self) -> str | None:
        return None if self.expected is None else word_for(self.expected)

    @property
    def has_changed(self) -> bool:
        return self.state in (State.CHANGED, State.FIXED, State.REGRESSED)

    @property
    def is_news(self) -> bool:
        """Whether `corpus accept` has something to record."""
        return self.has_changed or self.expected != self.observed.result or self.has_former_title or self.lacks_values

    @property
    def lacks_verdict(self) -> bool:
        """Whether it was not judged, although the entry does not record that as expected."""
        return self.state == State.SKIPPED and self.expected not in (Status.UNSUPPORTED, Status.UNDECIDED)


@dataclass
class CorpusRun:
    """The results of running entries on targets."""

    cases: int = 0
    nodes: int = 0
    rows: list[Replayed] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    """A message for each entry that cannot be read or run."""

    unavailable: dict[str, str] = field(default_factory=dict)
    """Why a target did not run, by its name."""

    harness_errors: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """The targets that are not installed, where --installed allows that."""

    seconds: float = 0
    named: tuple[str, ...] = ()
    """The targets of --targets."""

    bugs: list[Bug] = field(default_factory=list)

    @property
    def states(self) -> Counter[State]:
        return Counter(row.state for row in self.rows)

    @property
    def idle_targets(self) -> list[str]:
        """The named targets that ran, but gave no verdict on any entry."""
        judging = {row.target for row in self.rows if row.state != State.SKIPPED}
        return [name for name in self.named if name not in judging and name not in (*self.left_out, *self.unavailable)]

    def exit_code(self, strict: bool = False) -> int:
        """Return 2 for a damaged entry, 1 for a regression or a change, and 3 if something was not judged.

        With `strict`, a fixed entry gives 1 too.
        """
        if self.damaged:
            return 2
        if self.harness_errors or self.unavailable:
            return 3
        if self.states[State.REGRESSED] or self.states[State.CHANGED] or (strict and self.states[State.FIXED]):
            return 1
        judged_nothing = self.cases > 0 and all(row.state == State.SKIPPED for row in self.rows)
        return 3 if judged_nothing or self.idle_targets or any(row.lacks_verdict for row in self.rows) else 0
