"""A finding, which is a failure worth reporting, and the signature that tells whether two failures are the same."""

import hashlib
import math
import re
from enum import IntEnum
from typing import Annotated

import msgspec

from difftest.features import EXTREMES
from difftest.results.status import Kind, Standing
from difftest.store.clues import Clues

MOST_PRECEDING = 64
"""The most cases that an intermittent finding keeps of those that its worker ran before the failure."""

PRECEDING_FOLDER = "before"
"""Where in the finding's folder those cases are."""


class Rank(IntEnum):
    """The classes of findings. Each is the index of its name in RANKS."""

    WRONG_RESULT = 0
    CRASH_OR_HANG = 1
    WRONG_ON_EXTREMES = 2
    ERROR = 3
    DISPUTED = 4
    INVALID_INPUT = 5
    INTERMITTENT = 6

    @property
    def gravity(self) -> int:
        """A sort key that puts the gravest rank first."""
        return _GRAVEST_FIRST.index(self)

    def reaches(self, least: "Rank | None") -> bool:
        """Whether it is at least as grave as that rank. Without one, every rank is."""
        return least is None or self.gravity <= least.gravity


RANKS = (
    "wrong result",
    "crash or hang",
    "wrong result on extreme parameters",
    "error",
    "disputed",
    "invalid input",
    "intermittent",
)
"""The name of each Rank, as it is printed and stored."""

_GRAVEST_FIRST = (
    Rank.WRONG_RESULT,
    Rank.CRASH_OR_HANG,
    Rank.INTERMITTENT,
    Rank.WRONG_ON_EXTREMES,
    Rank.ERROR,
    Rank.DISPUTED,
    Rank.INVALID_INPUT,
)

INTERMITTENT = "intermittent"
"""Takes the place of the operators and `needs` in the signature of an intermittent failure, which any case may meet."""

_MOST_REPLAYED_CASES = 2000
"""A limit on the work of replaying an intermittent finding. The preceding cases count too."""


class Rate(msgspec.Struct, frozen=True):
    """How often an intermittent failure came: in `failures` of `runs` of its case, each after the preceding cases."""

    failures: Annotated[int, msgspec.Meta(ge=1)]
    runs: Annotated[int, msgspec.Meta(ge=1)]

    def replays(self, preceding: int, samples: int = 1) -> int:
        """The number of replays that miss a failure of this rate less than once in 1,000 times, if the limit allows.

        If only one of the case's `samples` is judged, the failure is that many times rarer.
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
    """The operators of the case. It is empty where the title names the cause."""

    needs: tuple[str, ...] = ()
    """The options, spellings, types and extremes without which the failure goes away."""

    error_pattern: str = msgspec.field(default="", name="habit")
    """A systematic error that any operator can have, such as truncating."""

    guilty: str = ""
    """An optimizer pass that stands for the operators. Only the signatures of older checkpoints have one."""

    differs: bool = False
    """Whether only one of a target and its baseline has the failure. It is not part of the id."""

    in_full: bool = False
    """Whether the case was fully minimized before it was identified. It is not part of the id."""

    beyond: int = 0
    """How many findings with the same signature do not account for the failure. It is not part of the id."""

    @property
    def id(self) -> str:
        """The finding's id and folder name: TARGET-KIND-WORDS-DIGEST. The words only help people to tell it apart."""
        identity = self.target, self.kind, self.title, self.ops, self.needs, self.error_pattern, self.guilty
        digest = hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:8]
        where = self.guilty.rpartition(" ")[2] or "-".join(self.ops[:3])
        words = "+".join(filter(None, (where, *self.needs[:2], self.error_pattern.partition(" ")[0])))[:120]
        target = re.sub(r"[^\w.+-]", "_", self.target)[:48]
        return "-".join((target, self.kind, words, digest)).replace("--", "-")

    def explains(self, other: "Signature") -> bool:
        """Whether `other`, from a case that was not reduced, may be a repeat of this one."""
        ours, theirs = ((s.target, s.kind, s.title, s.error_pattern, s.differs) for s in (self, other))
        return ours == theirs and set(self.ops) <= set(other.ops) and set(self.needs) <= set(other.needs)


class Explanation(msgspec.Struct, frozen=True):
    """A small change to the graph that predicts the target's wrong values, also on fresh inputs and siblings."""

    text: str
    """Completes "The target behaves as if ...", as in "softmax had beta = 1.0 (not 0.125)"."""

    siblings: int
    """The number of failing siblings whose values it has predicted."""

    predictions: list[str] = []
    """The case's first wrong elements, each with its exact value, the predicted one and the target's."""


class Diagnosis(msgspec.Struct, kw_only=True):
    """What further experiments with a finding's case have shown."""

    vanishes: list[str] = []
    """Settings of the runtime, each of which is enough to make the failure go away."""

    patterns: list[str] = []
    """Regularities in the wrong values, in words."""

    others: dict[str, str] = {}
    """What the case gives on other targets, by target."""

    instruction_sets: dict[str, str] = {}
    """What the case gives when the runtime is limited to an instruction set, by the set's name."""

    reproduced: int = 1
    """In how many of the `runs` the case failed."""

    runs: int = 1

    arithmetic: str = ""
    """One wrong element, worked out step by step."""

    explanation: Explanation | None = None

    stack: list[str] = []
    """For a crash, the runtime's native frames, the innermost first."""


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """One case that fails on one target, as finding.json and the --json output describe it."""

    id: str
    target: str
    kind: Kind
    ops: list[str]
    max_error: int | float | None

    hits: int = 1
    """How many failures came down to this finding."""

    reduced: bool
    path: str = ""

    node: str | None
    """The node whose output is wrong."""

    message: str

    title: str
    """The error's text, scrubbed of names and numbers."""

    stage: str
    version: str
    platform: str

    origin: str
    """Where the case came from, in words."""

    notes: list[str]

    needs: list[str] = []
    """The required features: those without which the failure goes away."""

    defect: str | None = None
    """What was planted in the case, if it is invalid on purpose."""

    private: bool = True
    """Whether the case may hold a user's weights."""

    diagnosis: Diagnosis | None = None

    also_in: list[str] = []
    """Other operators whose failures came down to this one."""

    cpus: list[str] = []
    """The CPUs that it was seen on."""

    standing: Standing = Standing.NEW
    """Whether it is news in the run that reports it."""

    bug: str = ""
    """The id of its bug."""

    former_bugs: list[str] = []
    """The ids of bugs that it was under, and that have turned out to be this one."""

    evidence: str = ""
    """Why it is under that bug. It is empty for the bug's first finding."""

    entry: str | None = None
    """The corpus entry that this run has tied it to. It is "" for none, and None if the run did not look."""

    change: str = ""
    """How that entry's own case differs from what the entry records. Empty if it does not."""

    clues: Clues | None = None
    """None in a finding that an earlier release wrote, until `difftest bugs` examines it."""

    rate: Rate | None = None
    """How often it fails, if it is intermittent."""

    former: Signature | None = None
    """For an error, its signature with the coarser title that earlier releases gave it."""

    @property
    def rank(self) -> Rank:
        if self.rate:
            return Rank.INTERMITTENT
        if self.defect:
            return Rank.INVALID_INPUT
        if "negative-scale" in self.needs or self.kind == Kind.DISAGREEMENT:
            return Rank.DISPUTED
        if self.kind == Kind.MISMATCH:
            return Rank.WRONG_RESULT if EXTREMES.isdisjoint(self.needs) else Rank.WRONG_ON_EXTREMES
        if self.kind in (Kind.CRASH, Kind.TIMEOUT):
            return Rank.CRASH_OR_HANG
        return Rank.ERROR

    @property
    def order(self) -> tuple[int, str, str]:
        """A sort key that puts the gravest findings first."""
        return self.rank.gravity, self.target, self.id


class Mention(msgspec.Struct):
    """A reference to a finding in the record of a run. It holds nothing of the finding's model.

    `kind` is the value of a Kind. It and the other texts are empty if the record lacks them.
    """

    id: str
    standing: Standing
    target: str = ""
    kind: str = ""
    version: str = ""
    bug: str = ""
    entry: str | None = None

    @staticmethod
    def of(finding: Finding, standing: Standing) -> "Mention":
        return Mention(finding.id, standing, finding.target, finding.kind, finding.version, finding.bug, finding.entry)
