"""The building blocks of terminal output. All text goes through `Text`, so none of it is read as markup."""

import textwrap
from collections.abc import Iterable
from typing import Any

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text as RichText

from difftest.results.status import STATUSES, Status
from difftest.results.text import printable

MOST_LISTED = 4
"""How many items of a list are named. The rest are only counted."""

STYLES = {Status.PASSED: "green", Status.FAILED: "bold red", "error": "bold red", "warning": "yellow"}
"""The colours of a target's status, and of a problem's severity."""

_UNWRAPPED_COLUMNS = ("target", "findings", "bugs", *STATUSES)
"""On a narrow terminal these columns keep their width, and the others shrink."""


class Text(RichText):
    """Styled text that shows control characters rather than obeying them, since names come from users' files."""

    def __init__(self, text: str = "", style: Any = "", **options: Any) -> None:
        super().__init__(printable(text), style, **options)

    def append(self, text: Any, style: Any = None) -> "Text":
        super().append(printable(text) if isinstance(text, str) else text, style)
        return self


def console(stderr: bool = False) -> Console:
    """Return the console to print on. Output that goes to a file or a pipe gets wide lines."""
    screen = Console(stderr=stderr)
    return screen if screen.is_terminal else Console(stderr=stderr, width=200)


def show(console: Console, parts: Iterable[RenderableType]) -> None:
    """Print lines and tables. Long lines are left to the terminal to wrap, unless they ask to be cut."""
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, Text) and not part.no_wrap)


def table(*headers: str, numbers_from: int = 99) -> Table:
    """Return an empty table without borders. The columns from index `numbers_from` on are aligned right."""
    rows = Table(box=None, pad_edge=False, header_style="bold")
    for position, header in enumerate(headers):
        justify: Any = "right" if position >= numbers_from else "left"
        rows.add_column(header, justify=justify, no_wrap=header in _UNWRAPPED_COLUMNS)
    return rows


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 case" or "2,000 cases"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def first_few(names: list[str]) -> str:
    """List the first names, and count the rest."""
    text = ", ".join(names[:MOST_LISTED])
    if len(names) > MOST_LISTED:
        text += f" and {len(names) - MOST_LISTED} more"
    return text


def shortened(text: str, width: int) -> str:
    """Return the text on one line, cut after a word if it is longer than `width`."""
    return textwrap.shorten(text, width, placeholder=" ...")


def short_name(name: str) -> str:
    """Quote a node's or a tensor's name, and cut it if it is long.

    Converters join the names of all the layers that they fused. --json has them in full.
    """
    return repr(name if len(name) <= 70 else f"{name[:67]}...")
