"""What `lint`, `verify`, `lower`, `selftest` and `targets probe` give."""

from dataclasses import dataclass, field
from typing import Any

from difftest.graph.validity import Problem


@dataclass(frozen=True)
class LintResult:
    nodes: int
    problems: list[Problem]
    notes: list[str]

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    @property
    def exit_code(self) -> int:
        return 1 if self.errors else 0


@dataclass(frozen=True)
class LayerError:
    """Errors are in steps of `tensor`. `sqnr_db` is None where there is no error, or no signal.

    `saturated` is the share of elements whose float value lies outside the tensor's range.
    """

    node: str
    op: str
    tensor: str
    max_error: float
    mean_error: float
    sqnr_db: float | None
    saturated: float


@dataclass(frozen=True)
class Verification:
    """`layers` are worst first. `not_verified` are the nodes that are opaque, give floats, or have no twin.

    `undecided` names the quantized ones among them, and parts of the file that were not read. They keep it from 0.
    """

    layers: list[LayerError]
    not_verified: list[str]
    tolerance: float
    whole_model: bool
    notes: list[str]
    undecided: list[str] = field(default_factory=list)

    @property
    def over_tolerance(self) -> list[LayerError]:
        return [layer for layer in self.layers if layer.max_error > self.tolerance]

    @property
    def exit_code(self) -> int:
        return 1 if self.over_tolerance else 0 if self.is_complete else 3

    @property
    def is_complete(self) -> bool:
        return bool(self.layers) and not self.undecided


@dataclass(frozen=True)
class Lowered:
    """`problems` are the verify stage's: a warning is a node that falls back to the CPU."""

    problems: list[Problem]
    listing: list[str]
    error: str | None = None

    @property
    def exit_code(self) -> int:
        return 1 if self.error else 0


@dataclass(frozen=True)
class Hunt:
    """One run of `selftest`. `ops` are those of what it found, if anything."""

    fault: str | None
    seconds: float
    cases: int
    ops: list[str] | None
    judged: bool

    @property
    def passed(self) -> bool:
        return self.judged and (self.ops is None if self.fault is None else self.ops is not None and len(self.ops) <= 2)


PROBED_UP_TO = {"max_kernel": 64, "max_stride": 16, "max_dimension": 65536}


@dataclass
class Probed:
    """`operators` and `rounding` are in words, by operator. `hardware` has the keys of a profile that are known."""

    target: str
    version: str
    operators: dict[str, str] = field(default_factory=dict)
    rounding: dict[str, str] = field(default_factory=dict)
    hardware: dict[str, Any] = field(default_factory=dict)
