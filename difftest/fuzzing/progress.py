"""What a fuzzing run was asked, and how far it has come."""

from typing import NamedTuple

import msgspec

from difftest.runs.summary import Moment


class Options(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The options that make a run what it is, as the user gave them. `shard` is (I, N), and I counts from 1."""

    targets: tuple[str, ...] = ()
    seconds: float | None = None
    cases: int | None = None
    seed: int | None = None
    profile: str | None = None
    size: tuple[int, int] | None = None
    ops: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    around: str | None = None
    baseline: str | None = None
    no_feedback: bool = False
    no_reduce: bool = False
    shard: tuple[int, int] | None = None


class CaseRange(NamedTuple):
    """The cases of a run from `start` up to `stop`. So many targets have been `offered` the first."""

    start: int
    stop: int
    offered: int = 0


class Position(msgspec.Struct):
    """All cases before `next` are done, except those that are `left`."""

    next: int = 0
    left: list[CaseRange] = []
    seconds: float = 0
    timeline: list[Moment] = []
