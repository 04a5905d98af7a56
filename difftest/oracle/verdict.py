"""What the oracle says about a run: the legal bounds, and the values that lie outside them."""

from dataclasses import dataclass

from difftest.graph import Array


@dataclass(frozen=True)
class Bounds:
    """The smallest and largest legal stored value of each element."""

    lo: Array
    hi: Array

    def admit(self, actual: Array) -> Array:
        """A mask of the elements of `actual` that are legal. Where nothing is known, even NaN is."""
        return ((actual >= self.lo) & (actual <= self.hi)) | (self.hi == float("inf"))


@dataclass(frozen=True)
class Violation:
    """A tensor with values outside its bounds. `sample` and `index` locate its worst element."""

    tensor: str
    sample: int
    index: tuple[int, ...]
    excess: float
    """How far that element lies outside its bounds, in stored units."""
    count: int
    """The number of wrong elements in that sample."""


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
    """The oracle's judgement of one run. It is a pass only if it has no violations and is `tight`."""

    bounds: dict[str, Bounds]
    violations: list[Violation]
    """The wrong tensors, in execution order."""
    tight: bool
    """Whether the bounds were narrow enough for a real error to show."""
    excused: tuple[UsedShortcut, ...] = ()
    """The shortcuts without which some tensor would have been wrong."""
