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
from difftest.results.status import Kind


@dataclass(frozen=True, eq=False)
class RunResult:
    """There is a verdict when the target ran. A `layered` one rests on the target's own intermediate values.

    `before` are the cases that its worker ran just before. It was `watched` if the runtime was asked for its kernels.
    """

    prepared: PreparedCase
    outcome: Outcome
    verdict: Verdict | None = None
    layered: bool = False
    before: tuple[Preceding, ...] = ()
    watched: bool = False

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
        """The kind of failure, if it is one."""
        if self.verdict:
            return Kind.MISMATCH if self.verdict.violations else None
        return self.outcome.status if isinstance(self.outcome.status, Kind) else None

    @cached_property
    def title(self) -> str:
        return title_of(self.outcome)

    def fails_like(self, other: "RunResult") -> bool:
        return self.kind == other.kind and self.title == other.title

    @cached_property
    def errors(self) -> WrongValues | None:
        return None if self.layered else WrongValues.of(self.case, self.verdict, self.outcome.outputs)

    @property
    def habit(self) -> str:
        """One that would explain a wrong element, if some habit would explain each."""
        return self.errors.kinds[0] if self.errors and self.excess <= 1 else ""

    @property
    def excess(self) -> float:
        return max((violation.excess for violation in self.verdict.violations), default=0) if self.verdict else 0


@dataclass(frozen=True)
class CaseResult:
    """`alarm` is the failed trial. `layers` is the layer check, if there was one.

    `reason` is a title to count by, and `refusal` the target's own words. `excused` are the shortcuts that it needed.
    `down` is set if the device gave no answer.
    """

    status: str
    reason: str = ""
    failure: RunResult | None = None
    layers: RunResult | None = None
    refusal: str = ""
    kernels: tuple[str, ...] = ()
    on_cpu: tuple[str, ...] = ()
    excused: tuple[UsedShortcut, ...] = ()
    down: bool = False
