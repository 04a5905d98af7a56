"""What a stored case did when it was run again, in the terms that a corpus entry records."""

from dataclasses import dataclass, field

from difftest.results.status import Kind

PASS = "pass"


RESULTS = (PASS, *map(str, Kind), "unsupported", "undecided")


@dataclass(frozen=True)
class Observation:
    """`result` is one of RESULTS. `error` is the scrubbed text of a failure, and `detail` is for people.

    `unknown_ops` are the operators that difftest could not judge in a case that ran and showed nothing wrong.
    `titles` are all the texts under which this failure may have been stored.
    """

    result: str
    version: str
    error: str = ""
    detail: str = ""
    unknown_ops: tuple[str, ...] = ()
    titles: tuple[str, ...] = field(default=(), repr=False)

    @property
    def failed(self) -> bool:
        return self.result in tuple(Kind)

    def shows(self, result: str, error: str | None) -> bool:
        return self.result == result and error in (None, self.error, *self.titles)

    def is_rid_of(self, failure: str | None) -> bool:
        """Whether this kind of failure is gone. A case that runs to its end no longer crashes, even without a pass."""
        if self.unknown_ops:
            return failure in (Kind.CRASH, Kind.TIMEOUT, Kind.COMPILE_ERROR, Kind.RUN_ERROR, Kind.DISAGREEMENT)
        if self.result == Kind.ACCEPTED_INVALID:
            return failure in (Kind.CRASH, Kind.TIMEOUT)
        return self.result == PASS

    def __str__(self) -> str:
        if self.unknown_ops:
            return f"{self.result}: it runs, but difftest cannot judge {', '.join(self.unknown_ops)}"
        return f"{self.result}: {self.detail}" if self.detail else self.result
