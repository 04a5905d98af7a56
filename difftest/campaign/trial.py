"""What came of running a case on a target."""

from dataclasses import dataclass
from functools import cached_property

from difftest.adapters.titles import title_of
from difftest.analysis.patterns import Errors
from difftest.campaign.subject import Subject
from difftest.graph import Case
from difftest.results.finding import Preceding
from difftest.results.outcome import Excused, Kind, Outcome, Verdict


@dataclass(frozen=True, eq=False)
class Trial:
    """There is a verdict when the target ran. A `layered` one rests on the target's own intermediate values.

    `before` are the cases that its worker ran just before. It was `watched` if the runtime was asked for its kernels.
    """

    subject: Subject
    outcome: Outcome
    verdict: Verdict | None = None
    layered: bool = False
    before: tuple[Preceding, ...] = ()
    watched: bool = False

    @property
    def case(self) -> Case:
        return self.subject.case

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

    def fails_like(self, other: "Trial") -> bool:
        return self.kind == other.kind and self.title == other.title

    @cached_property
    def errors(self) -> Errors | None:
        return None if self.layered else Errors.of(self.case, self.verdict, self.outcome.outputs)

    @property
    def habit(self) -> str:
        """One that would explain a wrong element, if some habit would explain each."""
        return self.errors.kinds[0] if self.errors and self.excess <= 1 else ""

    @property
    def excess(self) -> float:
        return max((violation.excess for violation in self.verdict.violations), default=0) if self.verdict else 0


@dataclass(frozen=True)
class Examination:
    """`alarm` is the failed trial. `layers` is the layer check, if there was one.

    `reason` is a title to count by, and `refusal` the target's own words. `excused` are the shortcuts that it needed.
    `down` is set if the device gave no answer.
    """

    status: str
    reason: str = ""
    alarm: Trial | None = None
    layers: Trial | None = None
    refusal: str = ""
    kernels: tuple[str, ...] = ()
    on_cpu: tuple[str, ...] = ()
    excused: tuple[Excused, ...] = ()
    down: bool = False
