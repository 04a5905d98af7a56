"""The words for what happened to a case. Every layer uses these, and so do the JSON output and the stored files."""

from enum import StrEnum


class Kind(StrEnum):
    """The ways in which a target can fail."""

    MISMATCH = "mismatch"
    COMPILE_ERROR = "compile-error"
    RUN_ERROR = "run-error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    ACCEPTED_INVALID = "accepted-invalid"
    DISAGREEMENT = "disagreement"


ERRORS = (Kind.COMPILE_ERROR, Kind.RUN_ERROR, Kind.CRASH)
"""The kinds of failure that come with the runtime's own words, or with a signal."""


class Status(StrEnum):
    """What became of a case on one target.

    A single run ends in one of the first four, or in a Kind of failure. Once judged, a case has one of STATUSES.
    """

    RAN = "ran"
    """The target gave outputs, which are not judged yet."""

    REJECTED_INVALID = "refused"
    """The target rejected a model that is invalid on purpose, which is the right answer."""

    DOWN = "down"
    """The device could not be reached. That is never a finding."""

    UNSUPPORTED = "unsupported"
    """The target, or its format, says that it does not implement something in the case."""

    PASSED = "passed"
    FAILED = "failed"

    UNDECIDED = "undecided"
    """Nothing was found wrong, but not everything could be judged. That is not a pass."""


STATUSES = (Status.PASSED, Status.FAILED, Status.UNSUPPORTED, Status.UNDECIDED)
"""The final statuses, by which a run counts its cases."""


class Standing(StrEnum):
    """Whether a finding is news in this run. The one that needs the most attention comes first."""

    NEW = "new"

    CHANGED = "changed"
    """The corpus expects it, but the entry's own case no longer gives the recorded values."""

    FIXED = "fixed"
    """Only the baseline has the failure."""

    KNOWN = "known"
    """The corpus expects it."""

    WONTFIX = "wontfix"
    INVALID = "invalid"
    """This and the one before are marks that a user has given its bug."""

    UNCHANGED = "unchanged"
    """The baseline has it too."""

    @property
    def fails_the_run(self) -> bool:
        return self in (Standing.NEW, Standing.CHANGED)


STANDINGS = tuple(Standing)

MOST_DOWN = 0.1
"""The share of a run, in cases or in time, for which a device may be down. Beyond it the run is not a pass."""
