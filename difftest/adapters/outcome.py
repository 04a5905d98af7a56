"""What a target did with a case, and what the oracle made of it."""

from dataclasses import dataclass, field

from difftest.graph import Values
from difftest.results.status import Kind, Status


@dataclass(frozen=True)
class Outcome:
    """`outputs` when the status is "ran". "down" is a device that could not be reached, and is never a finding.

    "refused" is the right answer to an invalid case. `kernels` says what the runtime ran, if it was asked and can tell.
    `notes` are what a reader of the result must know: nodes that fell back to the CPU, and assumptions. `on_cpu` are
    those nodes' operators. `board_log` is what a board's `log_command` printed after a failure.

    `unredacted_titles` are the former titles of a failure, made before its texts were redacted. They may hold secrets.
    """

    status: Status | Kind
    outputs: Values = field(default_factory=dict)
    message: str = ""
    stage: str = "run"
    log: str = ""
    kernels: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    on_cpu: tuple[str, ...] = ()
    board_log: str = ""
    unredacted_titles: tuple[str, ...] = field(default=(), repr=False)
