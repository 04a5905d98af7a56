"""The result of `difftest file`: what was done with each bug."""

from dataclasses import dataclass
from enum import StrEnum


class Verb(StrEnum):
    """What was done with a bug. In a dry run the first two say what would have been done."""

    FILED = "filed"
    COMMENTED = "commented"

    KNOWN = "known"
    """It was filed before, and there is nothing new to say."""

    SKIPPED = "skipped"
    FAILED = "failed"


@dataclass(frozen=True)
class Action:
    """What was done with a `bug`. The finding `id` stood for it. `detail` is the issue's address, or a reason."""

    id: str
    verb: Verb
    detail: str
    bug: str = ""
