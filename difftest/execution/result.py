"""What came of running a case on a target."""

from dataclasses import dataclass
from functools import cached_property

from difftest.adapters.outcome import Outcome
from difftest.adapters.titles import title_of
from difftest.execution.history import Preceding
from difftest.execution.prepared import PreparedCase
from difftest.graph import Case
from difftest.oracle.patterns import WrongValues
from difftest.oracle.verdict import UsedShortcut, Verdict
from difftest.results.status import Kind, Status


@dataclass(frozen=True, eq=False)
class RunResult:
    """One run of a case: what the target did, and what the oracle made of that."""

    prepared: PreparedCase
    outcome: Outcome

    verdict: Verdict | None = None
    """None if the target gave no outputs, or they are not judged yet."""

    layered: bool = False
    """Whether the verdict rests on the target's own values for the inner tensors."""

    before: tuple[Preceding, ...] = ()
    """The cases that the same worker ran just before."""

    watched: bool = False
    """Whether the runtime was asked which kernels it ran."""

    @property
    def case(self) -> Case:
        return self.prepared.case

    @property
    def failing_case(self) -> Case:
        """The case without the samples after the one that is wrong."""
        count = self.verdict.violations[0].sample + 1 if self.verdict and self.kind else self.case.samples
        return Case(self.case.graph, {name: values[:count] for name, values in self.case.inputs.items()})

    @property
    def kind(self) -> Kind | None:
        """The kind of failure, or None if the run is no failure."""
        if self.verdict:
            return Kind.MISMATCH if self.verdict.violations else None
        return self.outcome.status if isinstance(self.outcome.status, Kind) else None

    @cached_property
    def title(self) -> str:
        """The error message without what varies from case to case. It is empty for wrong values."""
        return title_of(self.outcome)

    def fails_like(self, other: "RunResult") -> bool:
        return self.kind == other.kind and self.title == other.title

    @cached_property
    def wrong_values(self) -> WrongValues | None:
        """The wrong elements of the first wrong tensor. None if there are none, and for a layered verdict."""
        return None if self.layered else WrongValues.of(self.case, self.verdict, self.outcome.outputs)

    @property
    def error_pattern(self) -> str:
        """A systematic error, such as truncating, that may explain values which are at most a step off. Or else ""."""
        return self.wrong_values.kinds[0] if self.wrong_values and self.excess <= 1 else ""

    @property
    def excess(self) -> float:
        """How far the worst element lies outside its bounds."""
        return max((violation.excess for violation in self.verdict.violations), default=0) if self.verdict else 0


@dataclass(frozen=True)
class CaseResult:
    """Whether a target passed a case. That may have taken two runs: one of the model as it is, and one by layers."""

    status: Status

    reason: str = ""
    """Why it was unsupported or undecided, in a form by which such cases can be counted."""

    failure: RunResult | None = None
    """The run that failed."""

    layers: RunResult | None = None
    """After a failure, the run with the inner tensors as outputs, if there was one."""

    refusal: str = ""
    """The target's own words, if it declined the case."""

    kernels: tuple[str, ...] = ()
    """What the runtime ran, if it was asked."""

    on_cpu: tuple[str, ...] = ()
    """The operators that fell back from the device to the CPU."""

    excused: tuple[UsedShortcut, ...] = ()
    """The optimizer's shortcuts without which the outputs would not be legal."""

    down: bool = False
    """Whether it is undecided because the device gave no answer."""
