"""What a target did with a case, and what the oracle made of it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from difftest.graph import Array, Values


class Kind(StrEnum):
    MISMATCH = "mismatch"
    COMPILE_ERROR = "compile-error"
    RUN_ERROR = "run-error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    ACCEPTED_INVALID = "accepted-invalid"
    DISAGREEMENT = "disagreement"


Status = Kind | Literal["ran", "unsupported", "down", "refused"]


@dataclass(frozen=True)
class Outcome:
    """`outputs` when the status is "ran". "down" is a device that could not be reached, and is never a finding.

    "refused" is the right answer to an invalid case. `kernels` says what the runtime ran, if it was asked and can tell.
    `notes` are what a reader of the result must know: nodes that fell back to the CPU, and assumptions. `on_cpu` are
    those nodes' operators. `board_log` is what a board's `log_command` printed after a failure.

    `unredacted_titles` are the former titles of a failure, made before its texts were redacted. They may hold secrets.
    """

    status: Status
    outputs: Values = field(default_factory=dict)
    message: str = ""
    stage: str = "run"
    log: str = ""
    kernels: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    on_cpu: tuple[str, ...] = ()
    board_log: str = ""
    unredacted_titles: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Bounds:
    """The smallest and largest legal stored value of each element."""

    lo: Array
    hi: Array

    def admit(self, actual: Array) -> Array:
        """Where nothing is known, even NaN is legal."""
        return ((actual >= self.lo) & (actual <= self.hi)) | (self.hi == float("inf"))


@dataclass(frozen=True)
class Violation:
    """A wrong tensor, with its worst element. `excess` is how far that lies outside its bounds."""

    tensor: str
    sample: int
    index: tuple[int, ...]
    excess: float
    count: int


@dataclass(frozen=True)
class Excused:
    """An optimizer's shortcut that a judged tensor needed to be legal.

    `shortcut` names its kind in plain words. `distance` is how far the tensor's worst element lies outside the bounds
    of the model as written, in stored units. Where several kinds were needed together, each has that whole distance.
    """

    shortcut: str
    tensor: str
    distance: float


@dataclass(frozen=True)
class Verdict:
    """`violations` are in execution order. Without any, only a `tight` verdict is a pass."""

    bounds: dict[str, Bounds]
    violations: list[Violation]
    tight: bool
    excused: tuple[Excused, ...] = ()
