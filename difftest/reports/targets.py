"""What `targets` prints."""

from collections.abc import Iterable

from rich.console import Console

from difftest.adapters.target import Target
from difftest.reports.terminal import Text, table


def print_targets(console: Console, targets: Iterable[Target]) -> None:
    rows = table("target", "format", "version", "status")
    for target in targets:
        if missing := target.missing():
            version, status = "", Text(f"missing: {missing}", "yellow")
        else:
            version, status = target.installed_version(), Text(_readiness(target))
        rows.add_row(Text(target.name), target.format, Text(version), status)
    console.print(rows)


def _readiness(target: Target) -> str:
    """Say when a target that lacks nothing runs, and which file defines it if that is the user's."""
    text = "ready" if target.runs_by_default else "runs when named"
    if target.source:
        return f"{text} ({target.source})"
    return f"{text}, and is installed then" if target.definition.version else text
