"""Faults that can be planted in a lowered program, to prove that the rest of difftest finds them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from difftest.npu.steps import Accumulate, Clamp, Pad, Rescale, Step


@dataclass(frozen=True)
class Fault:
    """`rewrite` is applied to every step of the type `step`."""

    step: type
    rewrite: Callable[[Any], Step]


FAULTS = {
    "truncate": Fault(Rescale, lambda step: replace(step, rounding="truncate")),
    "clamp-off-by-one": Fault(Clamp, lambda step: replace(step, highest=step.highest - 1)),
    "pad-with-zero": Fault(Pad, lambda step: replace(step, value=0)),
    "channel-0-scale": Fault(
        Rescale, lambda step: replace(step, multiplier=step.multiplier.flat[0], shift=step.shift.flat[0])
    ),
    "accumulator-16-bit": Fault(Accumulate, lambda step: replace(step, bits=16)),
}
