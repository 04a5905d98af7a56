"""What a fuzzing run is asked to do."""

import os
from dataclasses import dataclass
from pathlib import Path

import psutil

from difftest.campaign.selection import Selected

ALLOWANCE = 20.0
"""The most seconds that the details of one finding get. Only slow compilers use them up."""


@dataclass(frozen=True)
class Plan:
    """It has either `cases`, or `seconds` from `started` on the monotonic clock."""

    targets: list[Selected]
    required: tuple[str, ...]
    seed: int
    cases: int | None
    seconds: float | None
    started: float
    jobs: int
    size: tuple[int, int]
    ops: tuple[str, ...]
    dtypes: tuple[str, ...]
    reduce: bool
    out: Path

    @property
    def deadline(self) -> float:
        """A little before the time is up, to leave room for writing and closing."""
        return float("inf") if self.seconds is None else self.started + self.seconds - min(0.5, self.seconds / 10)

    @property
    def allowance(self) -> float | None:
        return min(ALLOWANCE, (self.seconds or float("inf")) / 20) if self.reduce else None

    @property
    def portable(self) -> float:
        """The share of cases that obey TFLite's rules. The rest are drawn only if some target reads ONNX."""
        return 0.8 if any(choice.target.format == "onnx" for choice in self.targets) else 1.0


def default_jobs(targets: list[Selected]) -> int:
    """One per core that this process may use, unless their workers, about 150 MB each, would not fit in memory."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, psutil.virtual_memory().available // ((len(targets) + 1) * (150 << 20))))
