"""What a job and the parent say to each other. The job gets the plan, and then waits for an answer to each message."""

from dataclasses import dataclass
from typing import Any

from difftest.fuzzing.progress import CaseRange
from difftest.runs.stats import RunStats
from difftest.store.finding import Signature


@dataclass(frozen=True)
class Report:
    """What a job has done and learnt since its last report, and what is `left` of its stretch.

    `lessons` are pickled, since the parent mostly passes them on.
    """

    stats: RunStats
    lessons: bytes
    left: CaseRange | None
    last: bool = False


@dataclass(frozen=True)
class Order:
    """The answer to a report, unless the job is to end. It reports again after `seconds`.

    The run has `elapsed` so long. `released` are claims that a lost job did not file.
    """

    stretch: CaseRange
    lessons: list[bytes]
    elapsed: float
    seconds: float
    released: list[Signature]


@dataclass(frozen=True)
class Call:
    """Of a method of the desk."""

    method: str
    arguments: tuple[Any, ...]
