"""A failure worth reporting, and what makes two failures the same."""

import hashlib
import re
from dataclasses import dataclass

import msgspec

from difftest.results.outcome import Kind


@dataclass(frozen=True)
class Signature:
    """`title` is the scrubbed error text. `ops` is empty where that text alone names the cause.

    `needs` are the options, spellings, types and extremes without which the failure goes away.
    """

    target: str
    kind: Kind
    title: str
    ops: tuple[str, ...]
    needs: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        digest = hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:8]
        words = "+".join(filter(None, ("-".join(self.ops[:3]), *self.needs[:2])))[:120]
        return "-".join((re.sub(r"[^\w.+-]", "_", self.target)[:48], self.kind, words, digest)).replace("--", "-")

    def explains(self, other: "Signature") -> bool:
        """Whether `other`, from a case that was not reduced, may be a repeat of this one."""
        same = (self.target, self.kind, self.title) == (other.target, other.kind, other.title)
        return same and set(self.ops) <= set(other.ops) and set(self.needs) <= set(other.needs)


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """`node` is the one whose output is wrong. `origin` says where the case came from.

    `defect` says what was planted, if the case is invalid on purpose.
    """

    id: str
    target: str
    kind: Kind
    ops: list[str]
    max_error: int | float | None
    hits: int = 1
    reduced: bool
    path: str = ""
    node: str | None
    message: str
    title: str
    stage: str
    version: str
    platform: str
    origin: str
    notes: list[str]
    needs: list[str] = []
    defect: str | None = None
