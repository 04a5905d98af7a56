"""How to read a runtime's errors. tests/adapters/messages/ has a real message for each pattern."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from difftest.graph import Graph


@dataclass(frozen=True, kw_only=True)
class ErrorRules:
    """What a runtime's errors mean, beyond the refusals in `Definition.declines`. Patterns are regular expressions."""

    declines_if: Mapping[str, Callable[[Graph], bool]] = field(default_factory=dict)
    """Errors that name no reason. Each is a refusal only of a graph that passes its test."""

    never_declines: tuple[str, ...] = ()
    """Errors that are findings, even if they also hold the words of a refusal."""

    reason_is_printed: bool = False
    """Whether the runtime prints its reason, and raises only a general error."""

    printed_after_reason: tuple[str, ...] = ()
    """The lines in which its callers then pass the failure on."""

    printed_reason_may_decline: bool = True
    """Whether a printed reason can be a refusal."""

    text_names_the_cause: bool = False
    """Whether two errors with the same text are one finding, whatever their graphs."""

    shared_checks: tuple[str, ...] = ()
    """Plain texts of checks that all operators call. All errors that hold one of them are one finding."""

    target_errors: tuple[str, ...] = ()
    """For an emulated target, the exceptions that are findings. Any other is a fault in difftest's own emulator."""
