"""What a stored case does today."""

from collections import Counter
from dataclasses import dataclass, field

from difftest.results.finding import Finding
from difftest.results.outcome import Kind

PASS = "pass"
RESULTS = (PASS, *map(str, Kind), "unsupported", "undecided")
STATES = ("passing", "known", "fixed", "regressed", "skipped")


@dataclass(frozen=True)
class Observation:
    """`result` is one of RESULTS. `error` is the scrubbed text of a failure, and `detail` is for people.

    `unknown_ops` are the operators that difftest could not judge in a case that ran and showed nothing wrong.
    `titles` are all the texts under which this failure may have been stored.
    """

    result: str
    version: str
    error: str = ""
    detail: str = ""
    unknown_ops: tuple[str, ...] = ()
    titles: tuple[str, ...] = field(default=(), repr=False)

    @property
    def failed(self) -> bool:
        return self.result in tuple(Kind)

    def shows(self, result: str, error: str | None) -> bool:
        return self.result == result and error in (None, self.error, *self.titles)

    def is_rid_of(self, failure: str | None) -> bool:
        """Whether this kind of failure is gone. A case that runs to its end no longer crashes, even without a pass."""
        if self.unknown_ops:
            return failure in (Kind.CRASH, Kind.TIMEOUT, Kind.COMPILE_ERROR, Kind.RUN_ERROR, Kind.DISAGREEMENT)
        if self.result == Kind.ACCEPTED_INVALID:
            return failure in (Kind.CRASH, Kind.TIMEOUT)
        return self.result == PASS

    def __str__(self) -> str:
        if self.unknown_ops:
            return f"{self.result}: it runs, but difftest cannot judge {', '.join(self.unknown_ops)}"
        return f"{self.result}: {self.detail}" if self.detail else self.result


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


@dataclass(frozen=True)
class Bisection:
    """`tried` is in the order of the releases. Those between two of the four named ones could not be judged."""

    target: str
    releases: int
    tried: dict[str, str]
    last_good: str | None = None
    first_bad: str | None = None
    last_bad: str | None = None
    first_fixed: str | None = None
