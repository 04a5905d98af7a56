"""The ways in which work stops without a verdict."""

from collections.abc import Collection
from difflib import get_close_matches


class UsageError(Exception):
    """Bad usage or unreadable input. The message names the cause."""


class Unsupported(Exception):
    """A format or target cannot express the graph with the same meaning."""


class TargetUnavailable(Exception):
    """A target could not start, or its device stays down."""


class Stopped(Exception):
    """The time is up, or the user interrupted."""


def unknown(what: str, name: str, known: Collection[str]) -> str:
    """The message for a mistyped name."""
    close = get_close_matches(name.lower(), known, n=1)
    return (
        f"unknown {what} {name!r}. "
        + (f"Did you mean {close[0]!r}? " if close else "")
        + f"Known: {', '.join(list(known)[:64])}{' ...' * (len(known) > 64)}"
    )
