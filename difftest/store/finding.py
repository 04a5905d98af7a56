"""A failure worth reporting, and what makes two failures the same."""

import hashlib
import math
import re
from typing import Annotated

import msgspec

from difftest.features import EXTREMES
from difftest.results.status import Kind, Standing

MOST_PRECEDING, PRECEDING_FOLDER = 64, "before"


RANKS = (
    "wrong result",
    "crash or hang",
    "wrong result on extreme parameters",
    "error",
    "disputed",
    "invalid input",
    "intermittent",
)
"""The classes of findings, gravest first, except that intermittent ones are listed right after crashes and hangs."""

_LISTING_ORDER = (0, 1, 6, 2, 3, 4, 5)

INTERMITTENT = "intermittent"
"""Stands for the operators and needs in the signature of an intermittent failure, which may strike any case."""

_MOST_REPLAYED_CASES = 2000


class Rate(msgspec.Struct, frozen=True):
    """How often an intermittent failure came, when its case was run after the preceding cases that are kept."""

    failures: Annotated[int, msgspec.Meta(ge=1)]
    runs: Annotated[int, msgspec.Meta(ge=1)]

    def replays(self, preceding: int, samples: int = 1) -> int:
        """How many replays miss a failure of this rate less than once in 1,000 times, within a limit on the work.

        Where only one of the case's `samples` is judged, the failure is so many times rarer.
        """
        wanted = math.ceil(7 * samples * self.runs / self.failures)
        return min(wanted, _MOST_REPLAYED_CASES // (1 + preceding))


class Signature(msgspec.Struct, frozen=True):
    """What makes two failures the same. A finding's id is a digest of it."""

    target: str
    kind: Kind

    title: str
    """The error's text without what varies from case to case, or a cause in words."""

    ops: tuple[str, ...]
    """The operators of the case. It is empty where the title or the `guilty` pass names the cause."""

    needs: tuple[str, ...] = ()
    """The options, spellings, types and extremes without which the failure goes away."""

    error_pattern: str = msgspec.field(default="", name="habit")
    """A systematic error that any operator can have, such as truncating."""

    guilty: str = ""
    """The label of the optimizer pass without which the failure goes away."""

    differs: bool = False
    """Whether only one of a target and its baseline has the failure. It is not part of the id."""

    in_full: bool = False
    """Whether the case was fully minimized before it was identified. It is not part of the id."""

    @property
    def id(self) -> str:
        identity = self.target, self.kind, self.title, self.ops, self.needs, self.error_pattern, self.guilty
        digest = hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:8]
        where = self.guilty.rpartition(" ")[2] or "-".join(self.ops[:3])
        words = "+".join(filter(None, (where, *self.needs[:2], self.error_pattern.partition(" ")[0])))[:120]
        return "-".join((re.sub(r"[^\w.+-]", "_", self.target)[:48], self.kind, words, digest)).replace("--", "-")

    def explains(self, other: "Signature") -> bool:
        """Whether `other`, from a case that was not reduced, may be a repeat of this one."""
        ours, theirs = ((s.target, s.kind, s.title, s.error_pattern, s.differs) for s in (self, other))
        return ours == theirs and set(self.ops) <= set(other.ops) and set(self.needs) <= set(other.needs)


class Diagnosis(msgspec.Struct, kw_only=True):
    """Each of the settings in `vanishes` is enough to make the case legal. It failed in `reproduced` of `runs`.

    `others` and `instruction_sets` say what it gives elsewhere. `arithmetic` works out one wrong element.
    """

    vanishes: list[str] = []
    patterns: list[str] = []
    others: dict[str, str] = {}
    instruction_sets: dict[str, str] = {}
    reproduced: int = 1
    runs: int = 1
    arithmetic: str = ""


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """`node` is the one whose output is wrong. `origin` says where the case came from.

    `defect` says what was planted, if the case is invalid on purpose. A `private` case may hold a user's weights.
    `also_in` are other operators whose failures came down to this one, and `cpus` those that it was seen on.
    `standing` belongs to one run: "new", "known" to the corpus, or against a baseline "unchanged" or "fixed".
    Only an intermittent finding has a `rate`. `former` is an error's signature with the title that older findings have.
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
    private: bool = True
    diagnosis: Diagnosis | None = None
    also_in: list[str] = []
    cpus: list[str] = []
    standing: Standing = Standing.NEW
    rate: Rate | None = None
    former: Signature | None = None

    @property
    def rank(self) -> int:
        """An index into RANKS."""
        if self.rate:
            return RANKS.index(INTERMITTENT)
        if self.defect or "negative-scale" in self.needs:
            return 5 if self.defect else 4
        if self.kind == Kind.DISAGREEMENT:
            return RANKS.index("disputed")
        if self.kind == Kind.MISMATCH:
            return 0 if EXTREMES.isdisjoint(self.needs) else 2
        return 1 if self.kind in (Kind.CRASH, Kind.TIMEOUT) else 3

    @property
    def order(self) -> tuple[int, str, str]:
        return _LISTING_ORDER.index(self.rank), self.target, self.id


class Mention(msgspec.Struct):
    """A finding that a run met, without anything of its model."""

    id: str
    standing: Standing
    target: str = ""
    kind: str = ""
    version: str = ""

    @staticmethod
    def of(finding: Finding, standing: Standing) -> "Mention":
        return Mention(finding.id, standing, finding.target, finding.kind, finding.version)
