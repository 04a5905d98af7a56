"""What a stored case did when it was run again, in the terms that a corpus entry records."""

from dataclasses import dataclass, field

from difftest.results.status import Kind, Status
from difftest.store.wrong_values import RecordedValues, WrongOutputs

Result = Status | Kind
"""What a stored case gives: a pass, a kind of failure, `unsupported` or `undecided`."""


def word_for(result: Result) -> str:
    """The word that is stored and printed for a result. It is the result's own value, except that a pass is "pass"."""
    return "pass" if result == Status.PASSED else str(result)


_EXPECTABLE: tuple[Result, ...] = (Status.PASSED, *Kind, Status.UNSUPPORTED, Status.UNDECIDED)

RESULTS: dict[str, Result] = {word_for(each): each for each in _EXPECTABLE}
"""Each result that an entry can expect, by its word."""


@dataclass(frozen=True)
class Observation:
    """What one stored case gave on one target."""

    result: Result
    version: str

    error: str = ""
    """The text of a failure, scrubbed of names and numbers."""

    detail: str = ""
    """More about the result, for people to read."""

    unknown_ops: tuple[str, ...] = ()
    """The operators that difftest could not judge, in a case that ran and showed nothing wrong."""

    titles: tuple[str, ...] = field(default=(), repr=False)
    """All the error texts under which this failure may have been stored, by this release or an earlier one."""

    wrong: WrongOutputs | None = field(default=None, repr=False)
    """The outputs, if the failure is that some of their values are wrong."""

    values: RecordedValues | None = None
    """The part of them that an entry is to record. Working that out takes a second run."""

    @property
    def word(self) -> str:
        """The result as it is stored and printed."""
        return word_for(self.result)

    @property
    def failed(self) -> bool:
        return self.result in tuple(Kind)

    def shows(self, result: Result, error: str | None) -> bool:
        """Whether the case gave this result with this error text. Without an `error`, any text will do."""
        return self.result == result and error in (None, self.error, *self.titles)

    def is_rid_of(self, failure: Result | None) -> bool:
        """Whether this kind of failure is gone. A case that runs to its end no longer crashes, even without a pass."""
        if self.unknown_ops:
            return failure in (Kind.CRASH, Kind.TIMEOUT, Kind.COMPILE_ERROR, Kind.RUN_ERROR, Kind.DISAGREEMENT)
        if self.result == Kind.ACCEPTED_INVALID:
            return failure in (Kind.CRASH, Kind.TIMEOUT)
        return self.result == Status.PASSED

    def __str__(self) -> str:
        if self.unknown_ops:
            return f"{self.word}: it runs, but difftest cannot judge {', '.join(self.unknown_ops)}"
        return f"{self.word}: {self.detail}" if self.detail else self.word
