"""What the oracle says about a run: the legal bounds, and the values that lie outside them."""

from dataclasses import dataclass

from difftest.graph import Array


@dataclass(frozen=True)
class Bounds:
    """The smallest and largest legal stored value of each element."""

    lo: Array
    hi: Array

    def admit(self, actual: Array) -> Array:
        """Where nothing is known, even NaN is legal."""
        return ((actual >= self.lo) & (actual <= self.hi)) | (self.hi == float("inf"))


@dataclass(frozen=True)
class Violation:
    """A wrong tensor, with its worst element. `excess` is how far that lies outside its bounds."""

    tensor: str
    sample: int
    index: tuple[int, ...]
    excess: float
    count: int


@dataclass(frozen=True)
class UsedShortcut:
    """An optimizer's shortcut that a judged tensor needed to be legal.

    `shortcut` names its kind in plain words. `distance` is how far the tensor's worst element lies outside the bounds
    of the model as written, in stored units. Where several kinds were needed together, each has that whole distance.
    """

    shortcut: str
    tensor: str
    distance: float


@dataclass(frozen=True)
class Verdict:
    """`violations` are in execution order. Without any, only a `tight` verdict is a pass."""

    bounds: dict[str, Bounds]
    violations: list[Violation]
    tight: bool
    excused: tuple[UsedShortcut, ...] = ()
