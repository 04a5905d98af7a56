"""How one shortcut of an optimizer changes a value. `shortcuts.py` finds the places where each may be taken."""

from dataclasses import dataclass

import numpy as np

from difftest.oracle.intervals import Interval
from difftest.oracle.site import U


@dataclass(frozen=True)
class Shortcut:
    """The node `reader` may see `tensor` changed. If it is the tensor's writer, its result changes, before activation.

    `kind` names the shortcut for users. The changes apply in the order of the fields:

    - `unrounded`: the tensor is clamped, but not rounded.
    - `gain` and `offset`: its real value x becomes gain x + offset.
    - `grid`: it is rounded to a multiple of this step, or of one step for each index along its last axis.
    - `blur`: it moves by up to this real amount, either way.

    A `limited` shortcut is legal only as far as the next rounded or judged tensor stays as near to the model as written
    as tight bounds are wide: one step for 8 bits.
    """

    kind: str
    tensor: str
    reader: str
    unrounded: bool = False
    gain: float = 1.0
    offset: float = 0.0
    grid: tuple[float, ...] = ()
    blur: float = 0.0
    limited: bool = False

    def moved(self, value: Interval) -> Interval:
        """Apply every change but `unrounded`, for which the caller has the values."""
        lo, hi = (self.gain * end + self.offset for end in value)
        if self.grid:
            step = np.array(self.grid)
            half = 0.5 + 8 * U * (1 + np.maximum(-lo, hi) / step)  # float32 may break a near tie either way
            lo, hi = np.ceil(lo / step - half) * step, np.floor(hi / step + half) * step
        return lo - self.blur, hi + self.blur
