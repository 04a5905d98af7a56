"""Describes how an optimizer's shortcut changes a value. Each runtime's rules find where one may be taken."""

from dataclasses import dataclass

import numpy as np

from difftest.oracle.intervals import Interval
from difftest.oracle.site import U


@dataclass(frozen=True)
class Shortcut:
    """A legal rewrite by an optimizer, after which one node sees one tensor changed.

    The changes apply in the order of the fields.
    """

    kind: str
    """Names the shortcut for users."""
    tensor: str
    reader: str
    """The node that sees the change. If it is the tensor's writer, its result changes, before any activation."""
    unrounded: bool = False
    """The tensor is clamped, but not rounded."""
    gain: float = 1.0
    offset: float = 0.0
    """The real value x becomes gain * x + offset."""
    grid: tuple[float, ...] = ()
    """The value is rounded to a multiple of this step, or of one step for each index along its last axis."""
    blur: float = 0.0
    """The value moves by up to this real amount, either way."""
    limited: bool = False
    """The shortcut is legal only as far as the next rounded or judged tensor stays near the model as written.

    Near means within the width of tight bounds: one step for 8 bits.
    """

    def moved(self, value: Interval) -> Interval:
        """Apply every change but `unrounded`, for which the caller has the values."""
        lo, hi = (self.gain * end + self.offset for end in value)
        if self.grid:
            step = np.array(self.grid)
            half = 0.5 + 8 * U * (1 + np.maximum(-lo, hi) / step)  # float32 may break a near tie either way
            lo, hi = np.ceil(lo / step - half) * step, np.floor(hi / step + half) * step
        return lo - self.blur, hi + self.blur
