"""The messages between a job and the manager.

The manager first sends the Plan. From then on the job sends a request and waits for the answer, one at a time. In place
of any answer it may get `Stopped`, if the manager cannot write its files.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from difftest.fuzzing.run_state import CaseRange
from difftest.graph import Case
from difftest.runs.stats import RunStats
from difftest.store.clues import Clues
from difftest.store.finding import Finding, Signature
from difftest.store.findings import StoredFinding

Answer = TypeVar("Answer")


class Request(Generic[Answer]):
    """A message from a job. The type parameter is that of the manager's answer."""


@dataclass(frozen=True)
class Assignment:
    """The manager's answer to a report: what the job does next."""

    cases: CaseRange

    feedback: list[bytes]
    """What the job must know before it draws these cases, and has not been sent yet. Pickled FeedbackByTarget."""

    elapsed: float
    """The seconds that the run has taken so far. Machines do not share a clock."""

    report_after: float
    """The seconds until the job's next report."""

    released: list[Signature]
    """Failures that were claimed and never filed. The job claims them anew when it meets them."""


@dataclass(frozen=True)
class Report(Request[Assignment | None]):
    """What a job has done since its last report. The answer is None if the job is to end."""

    stats: RunStats

    feedback: bytes
    """What it has learnt, as a pickled FeedbackByTarget. The manager mostly passes it on unread."""

    left: CaseRange | None
    """The part of its assignment that it has not done yet."""

    is_last: bool = False


@dataclass(frozen=True)
class Claim(Request[Signature | None]):
    """Asks for the right to file a failure. See FindingRegistry.claim."""

    signature: Signature
    provisional: bool


@dataclass(frozen=True)
class Release(Request[None]):
    """Gives up a claim without having filed the failure."""

    signature: Signature


@dataclass(frozen=True)
class FindEarlier(Request[list[StoredFinding]]):
    """Asks for the stored findings with this id. See FindingRegistry.earlier."""

    id: str


@dataclass(frozen=True)
class WriteFinding(Request[Finding | None]):
    """Asks the manager to write a finding's folder. See FindingRegistry.write."""

    finding: Finding
    case: Case
    files: Mapping[str, bytes]
    examined: Collection[str] | None


@dataclass(frozen=True)
class PublishClues(Request[None]):
    """Gives the clues of a failure that the job has filed. See FindingRegistry.publish."""

    signature: Signature
    clues: Clues


@dataclass(frozen=True)
class FetchClues(Request[dict[Signature, Clues | None]]):
    """Asks for the clues of the run's failures on a target. See FindingRegistry.clues."""

    target: str


RegistryRequest = Claim | Release | FindEarlier | WriteFinding | PublishClues | FetchClues
JobMessage = Report | RegistryRequest
