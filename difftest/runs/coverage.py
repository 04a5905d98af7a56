"""What `check` established of one model: on each target, and between targets."""

from dataclasses import dataclass, field

from difftest.oracle.verdict import UsedShortcut
from difftest.results.status import Status


@dataclass(frozen=True)
class Disagreement:
    """A node on which a target and an `other` one clearly differ, on equal inputs. `values` gives both results."""

    node: str
    op: str
    other: str
    values: str


@dataclass(frozen=True)
class Untouched:
    """What a target did with the user's own bytes.

    `result` is "ran", "declined", "down" or a kind of failure. It is "not given" if the target reads another format,
    and "not run" if difftest knows that it cannot take the file's types.
    """

    result: str
    detail: str = ""


@dataclass(frozen=True)
class Coverage:
    """What `check` established on one target. An edge is a tensor between two nodes, which an optimizer could fuse.

    `wrong` holds (node, operator, symptom) in execution order, and `loose` what was not judged tightly.
    `grows_from` is the first node that differs from exact rounding, and `difference` the largest at the outputs.
    `layers` has that difference for each quantized tensor, with its operator.

    Three fields count opaque nodes by operator: `unjudged` the quantized ones, which keep the target from passing,
    `waived` those that the user let go, and `unjudged_float` the rest. So many were `compared` with another target.

    If the verdict is on a copy of the model, `copy` describes it. If every failure is that of a `variant` that
    difftest made, that describes it. `settings` says where the runtime's own defaults give something else.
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
    layers: list[tuple[str, str, float]] = field(default_factory=list)
    captured: bool = False
    invalid: bool = False
    notes: list[str] = field(default_factory=list)
    untouched: Untouched | None = None
    weight_layers: int = 0
    judged_weight_layers: int = 0
    unjudged: dict[str, int] = field(default_factory=dict)
    waived: dict[str, int] = field(default_factory=dict)
    unjudged_float: dict[str, int] = field(default_factory=dict)
    compared: int = 0
    disagreements: list[Disagreement] = field(default_factory=list)
    copy: str = ""
    variant: str = ""
    settings: list[str] = field(default_factory=list)
    shortcuts: list[UsedShortcut] = field(default_factory=list)

    @property
    def ran_the_file(self) -> bool:
        return self.untouched is not None and self.untouched.result == Status.RAN
