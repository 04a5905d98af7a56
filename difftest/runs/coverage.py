"""What `check` established of one model: on each target, and between targets."""

from dataclasses import dataclass, field
from typing import ClassVar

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
    """What a target did with the user's model file, byte for byte as it was given.

    `result` is Status.RAN, Status.DOWN, a Kind of failure, or one of the three words below.
    """

    DECLINED: ClassVar = "declined"
    """The target says that it does not support the model."""

    NOT_GIVEN: ClassVar = "not given"
    """The target reads another format, or there is no model file."""

    NOT_RUN: ClassVar = "not run"
    """difftest knows that the target cannot take the file's types."""

    result: str
    detail: str = ""


@dataclass(frozen=True)
class Coverage:
    """What `check` established about one model on one target.

    A check is tight if its bounds are narrow enough to catch a wrong result. An edge is a tensor between two nodes,
    which an optimizer could fuse. A node is opaque if difftest does not know its operator.
    """

    status: Status
    nodes: int
    opaque: int = 0
    tight_nodes: int = 0
    edges: int = 0
    tight_edges: int = 0

    wrong: list[tuple[str, str, str]] = field(default_factory=list)
    """The node, operator and symptom of each wrong result, in execution order."""

    loose: list[str] = field(default_factory=list)
    """What was not judged tightly."""

    reason: str = ""

    grows_from: str | None = None
    """The first node whose result differs from exact rounding."""

    difference: float = 0
    """The largest difference from exact rounding at the outputs."""

    layers: list[tuple[str, str, float]] = field(default_factory=list)
    """The name, operator and largest difference from exact rounding of each quantized tensor."""

    captured: bool = False
    """The user gave the outputs, and no runtime was run."""

    invalid: bool = False
    """The case is invalid on purpose, so the verdict only says how the target took that."""

    notes: list[str] = field(default_factory=list)
    untouched: Untouched | None = None
    weight_layers: int = 0
    judged_weight_layers: int = 0

    unjudged: dict[str, int] = field(default_factory=dict)
    """Quantized opaque nodes, by operator. They keep the target from passing."""

    waived: dict[str, int] = field(default_factory=dict)
    """Quantized opaque nodes that the user allowed to go unjudged, by operator."""

    unjudged_float: dict[str, int] = field(default_factory=dict)
    """The other opaque nodes, by operator."""

    compared: int = 0
    """How many opaque nodes were compared with another target."""

    disagreements: list[Disagreement] = field(default_factory=list)

    copy: str = ""
    """Describes the copy of the model that the verdict is on, if it is not on the model itself."""

    variant: str = ""
    """Describes the variant that difftest made of the model, if all failures are that variant's."""

    settings: list[str] = field(default_factory=list)
    """Notes on where the runtime's own default settings give another result."""

    shortcuts: list[UsedShortcut] = field(default_factory=list)

    @property
    def was_given_the_file(self) -> bool:
        """Whether the user's file is in the target's own format."""
        return self.untouched is not None and self.untouched.result != Untouched.NOT_GIVEN

    @property
    def ran_the_file(self) -> bool:
        """Whether the target gave outputs for the user's file as it is."""
        return self.untouched is not None and self.untouched.result == Status.RAN
