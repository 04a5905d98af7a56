"""The wrong values that a corpus entry records, by which it notices when a known bug starts to behave differently."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from difftest.graph import Values

MOST_RECORDED = 16


class RecordedValues(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Some wrong elements of one output, as a processor gave them."""

    cpu: str
    tensor: str

    count: int
    """How many of the tensor's elements were wrong. It is 0 if that varied from run to run."""

    at: list[Annotated[int, Meta(ge=0)]]
    """Positions in the flattened values of all samples. Elements that varied from run to run are left out."""

    got: list[int | float]

    def __post_init__(self) -> None:
        if len(self.at) != len(self.got):
            raise ValueError("`at` and `got` must have the same length")


@dataclass(frozen=True, eq=False)
class WrongOutputs:
    """What a failing run gave. `wrong` has the flat positions of the wrong elements of the first wrong `tensor`."""

    cpu: str
    outputs: Values
    tensor: str
    wrong: list[int]

    excess: float
    """How far the worst of them lies outside its bounds."""

    def record(self, rerun: "WrongOutputs | None") -> RecordedValues:
        """Pick elements from all over the tensor. Only what a `rerun` in a fresh worker gave too is kept."""
        if rerun is None or rerun.tensor != self.tensor:
            return RecordedValues(self.cpu, self.tensor, 0, [], [])
        ours, theirs = self.outputs[self.tensor].ravel(), rerun.outputs[self.tensor].ravel()
        steady = [at for at in self.wrong if np.array_equal(ours[at], theirs[at], equal_nan=True)]
        picked = steady[:: -(-len(steady) // MOST_RECORDED) or 1]
        count = len(self.wrong) if steady == self.wrong == rerun.wrong else 0
        return RecordedValues(self.cpu, self.tensor, count, picked, ours[picked].tolist())

    def difference_from(self, recorded: RecordedValues) -> str:
        """Say how these values differ from the recorded ones, or return "" if they do not.

        A large error may move by the kernel's own rounding: one step, or a 32nd of its size.
        """
        if not recorded.at and not recorded.count:
            return ""
        if self.tensor != recorded.tensor:
            return f"{self.tensor!r} is wrong, where {recorded.tensor!r} was"
        values = self.outputs[self.tensor].ravel()
        tolerance = self.excess / 32 if np.isfinite(self.excess) else 0
        if values.dtype.kind != "f" and self.excess > 2:
            tolerance = max(tolerance, 1)
        for at, then in zip(recorded.at, recorded.got):
            if at >= len(values):
                return f"{self.tensor!r} has no element {at}"
            if not np.isclose(float(values[at]), then, rtol=0, atol=tolerance, equal_nan=True):
                return f"element {at} of {self.tensor!r} is {values[at]!s}, and was {then:.9g}"
        if recorded.count and abs(len(self.wrong) - recorded.count) > recorded.count / 10:
            return f"{len(self.wrong)} elements of {self.tensor!r} are wrong, and {recorded.count} were"
        return ""
