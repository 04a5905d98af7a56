"""The ways in which work stops without a verdict. Stored repro.py files import these from here."""

from collections.abc import Collection
from difflib import get_close_matches

_MOST_LISTED = 64


class UsageError(Exception):
    """Bad usage or unreadable input. The message names the cause."""


class Unsupported(Exception):
    """A format or target cannot express the graph with the same meaning."""


class TargetUnavailable(Exception):
    """A target could not start, or its device stays down."""


class Stopped(Exception):
    """The time is up, or the user interrupted."""


def unknown(what: str, name: str, known: Collection[str]) -> str:
    """Return the message for a mistyped name, with a suggestion and the names that are known."""
    close = get_close_matches(name.lower(), known, n=1)
    suggestion = f"Did you mean {close[0]!r}? " if close else ""
    more = " ..." if len(known) > _MOST_LISTED else ""
    return f"unknown {what} {name!r}. {suggestion}Known: {', '.join(list(known)[:_MOST_LISTED])}{more}"
