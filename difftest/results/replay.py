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
    """`result` is one of RESULTS. `error` is the scrubbed text of a failure, and `detail` is for people."""

    result: str
    version: str
    error: str = ""
    detail: str = ""

    @property
    def failed(self) -> bool:
        return self.result in tuple(Kind)

    def shows(self, result: str, error: str | None) -> bool:
        return self.result == result and error in (None, self.error)

    def is_rid_of(self, failure: str | None) -> bool:
        """Whether this kind of failure is gone. An invalid case that runs to its end no longer crashes or hangs."""
        if self.result == Kind.ACCEPTED_INVALID:
            return failure in (Kind.CRASH, Kind.TIMEOUT)
        return self.result == PASS

    def __str__(self) -> str:
        return f"{self.result}: {self.detail}" if self.detail else self.result


@dataclass(frozen=True)
class Replayed:
    """One entry on one target. `state` is one of STATES. A regression that is a failure has a `finding`."""

    entry: str
    target: str
    state: str
    expected: str | None
    observed: Observation
    ticket: str = ""
    finding: Finding | None = None


@dataclass
class CorpusRun:
    """`damaged` says what is wrong with entries, and `unavailable` why targets did not run.

    `left_out` are targets that are not installed, where the user allowed that.
    """

    cases: int = 0
    nodes: int = 0
    rows: list[Replayed] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    unavailable: dict[str, str] = field(default_factory=dict)
    harness_errors: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    seconds: float = 0

    @property
    def states(self) -> Counter[str]:
        return Counter(row.state for row in self.rows)

    def exit_code(self, strict: bool = False) -> int:
        if self.damaged:
            return 2
        if self.harness_errors or self.unavailable or all(row.state == "skipped" for row in self.rows):
            return 3
        return int(bool(self.states["regressed"] or (strict and self.states["fixed"])))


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
