"""Parses the values of options."""

import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from difftest.results.errors import UsageError, unknown

if TYPE_CHECKING:
    from difftest.store.finding import Rank

MAX_NODES = 100
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def duration(text: str) -> float:
    """Parse --time, such as 90s or 1h30m, into seconds."""
    part = r"(\d+(?:\.\d+)?) *(min|[smh]|$) *"
    spelled = text.strip().lower()
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, spelled))
    if not re.fullmatch(f"(?:{part})+", spelled) or seconds <= 0:
        raise UsageError(f"--time takes a duration such as 90s, 5m or 1h30m, not {text!r}")
    return seconds


def size_range(text: str) -> tuple[int, int]:
    """Parse --size, N or N-M, into the lowest and the highest number of nodes."""
    match = re.fullmatch(r" *(\d+) *(?:- *(\d+) *)?", text)
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]) <= MAX_NODES:
        raise UsageError(f"--size takes a number of nodes from 1 to {MAX_NODES}, or a range such as 2-6, not {text!r}")
    return int(match[1]), int(match[2] or match[1])


def shard(text: str) -> tuple[int, int]:
    """Parse --shard I/N."""
    match = re.fullmatch(r" *(\d{1,4}) */ *(\d{1,4}) *", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard takes I/N, where I goes from 1 to N, such as 2/8, not {text!r}")
    return int(match[1]), int(match[2])


def names(option: str, values: Sequence[str] | None) -> tuple[str, ...]:
    """Return the distinct names in an option that takes a list with commas, and may be repeated."""
    stripped = [name.strip() for value in values or () for name in value.split(",")]
    found = tuple(dict.fromkeys(name for name in stripped if name))
    if values and not found:
        raise UsageError(f"{option} is empty. Give names with commas between them, or leave it out")
    return found


def shapes(values: Sequence[str] | None) -> tuple[int, ...] | dict[str, tuple[int, ...]] | None:
    """Parse --shape into one shape, or into shapes by input name. Return None if it was not given."""
    given = {}
    for value in values or ():
        name, _, lengths = value.rpartition("=")
        if not re.fullmatch(r"[\[( ]*\d+( *[x,X] *\d+)*[\]), ]*", lengths) or (not name and len(values or ()) > 1):
            raise UsageError(
                f"--shape takes 1x3x224x224, or NAME=1x3x224x224 for each of several inputs, not {value!r}"
            )
        given[name] = tuple(map(int, re.findall(r"\d+", lengths)))
    return given.get("", given) or None


def known(option: str, values: Sequence[str] | None, what: str, choices: Collection[str]) -> tuple[str, ...]:
    """Return the option's names in lower case, and refuse any that is not in `choices`. `what` is their noun."""
    chosen = tuple(name.lower() for name in names(option, values))
    for name in chosen:
        if name not in choices:
            raise UsageError(unknown(what, name, choices))
    return chosen


def rank(text: str | None) -> "Rank | None":
    """Parse --fail-on. It takes a rank's short name, or the words by which reports call it."""
    from difftest.store.finding import RANKS, Rank

    if text is None:
        return None
    short = ("wrong-result", "crash", "extreme", "error", "disputed", "invalid-input", "intermittent")
    spelled = re.sub(r"[\s_]+", "-", text.strip().lower())
    for each in Rank:
        if spelled in (short[each], RANKS[each].replace(" ", "-")):
            return each
    raise UsageError(unknown("rank", text, short))
