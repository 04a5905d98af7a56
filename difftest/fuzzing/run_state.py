"""What a fuzzing run was asked to do, and how far it has come. A checkpoint stores both."""

from typing import NamedTuple

import msgspec

from difftest.runs.summary import Moment


class Options(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The options of `fuzz` that define a run, as the user gave them. `--resume` finds a run by these.

    `shard` is (I, N) for the Ith of N shards, and I counts from 1.
    """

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
    """The cases of a run from index `start` up to, but not including, `stop`.

    The case at `start` may be partly done: `offered` is the number of targets that have had it.
    """

    start: int
    stop: int
    offered: int = 0


class Position(msgspec.Struct):
    """How far a run has come. All cases before index `next` are done, except those in the ranges that are `left`."""

    next: int = 0
    left: list[CaseRange] = []
    seconds: float = 0
    timeline: list[Moment] = []
