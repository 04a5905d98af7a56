"""What a run has done so far. Each job keeps one, and their sum is the run's."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from difftest.graph.validity import Problem
from difftest.results.finding import Finding, Signature

STATUSES = ("passed", "failed", "unsupported", "undecided")


@dataclass(frozen=True)
class Coverage:
    """What `check` established on one target. An edge is a tensor between two nodes, which an optimizer could fuse.

    `wrong` holds (node, operator, symptom) in execution order, and `loose` what was not judged tightly.
    `grows_from` is the first node that differs from exact rounding, and `difference` the largest at the outputs.
    """

    status: str
    nodes: int
    opaque: int = 0
    tight_nodes: int = 0
    edges: int = 0
    tight_edges: int = 0
    wrong: list[tuple[str, str, str]] = field(default_factory=list)
    loose: list[str] = field(default_factory=list)
    reason: str = ""
    grows_from: str | None = None
    difference: float = 0
    captured: bool = False
    invalid: bool = False
    notes: list[str] = field(default_factory=list)


@dataclass
class TargetTally:
    """`counts` is by status. "unconfirmed" is the part of "undecided" whose alarm did not come back when rerun.

    "invalid" counts the cases with a planted defect, whatever their status. `features` is the number of distinct ones
    in the cases that the target accepted, and `kernels` counts the watched cases by what it ran.
    """

    version: str = ""
    counts: Counter[str] = field(default_factory=Counter)
    declined: Counter[str] = field(default_factory=Counter)
    error: str | None = None
    coverage: Coverage | None = None
    features: int = 0
    kernels: Counter[str] = field(default_factory=Counter)

    def record(self, coverage: Coverage) -> None:
        self.coverage = coverage
        self.counts[coverage.status] += 1

    @property
    def judged(self) -> int:
        return self.counts["passed"] + self.counts["failed"]


@dataclass
class Tally:
    """`harness_errors` counts tracebacks of difftest's own code."""

    targets: dict[str, TargetTally]
    cases: int = 0
    nodes: int = 0
    hits: Counter[Signature] = field(default_factory=Counter)
    filed: dict[Signature, Finding] = field(default_factory=dict)
    harness_errors: Counter[str] = field(default_factory=Counter)

    @staticmethod
    def empty(targets: Iterable[str]) -> "Tally":
        return Tally({name: TargetTally() for name in targets})

    def add(self, other: "Tally") -> None:
        self.cases += other.cases
        self.nodes += other.nodes
        self.hits.update(other.hits)
        self.filed.update(other.filed)
        self.harness_errors.update(other.harness_errors)
        for name, theirs in other.targets.items():
            ours = self.targets[name]
            ours.version, ours.error = ours.version or theirs.version, ours.error or theirs.error
            ours.counts.update(theirs.counts)
            ours.declined.update(theirs.declined)

    @property
    def findings(self) -> list[Finding]:
        """Signatures that reduced to the same folder are one finding. Wrong results come first, invalid cases last."""
        merged: dict[str, Finding] = {}
        for signature, finding in self.filed.items():
            earlier = merged[finding.path].hits if finding.path in merged else 0
            merged[finding.path] = replace(finding, hits=earlier + self.hits[signature])
        rank = {"mismatch": 0, "crash": 1}
        return sorted(merged.values(), key=lambda f: (bool(f.defect), rank.get(f.kind, 2), f.target, f.id))


@dataclass(frozen=True)
class Summary:
    """`required` are the targets that the user named."""

    tally: Tally
    seconds: float
    required: tuple[str, ...] = ()
    seed: int | None = None
    interrupted: bool = False
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        return self.tally.findings

    @property
    def targets(self) -> dict[str, TargetTally]:
        return self.tally.targets

    @property
    def invalid(self) -> bool:
        return any(problem.severity == "error" for problem in self.problems)

    @property
    def exit_code(self) -> int:
        targets = self.tally.targets
        if self.invalid:
            return 2
        if self.tally.harness_errors or any(targets[name].error for name in self.required):
            return 3
        if not any(target.judged for target in targets.values()):
            return 3
        return 1 if self.tally.filed or any(target.counts["failed"] for target in targets.values()) else 0
