"""Faults that can be planted in a lowered program, to prove that the rest of difftest finds them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from difftest.graph import Array
from difftest.npu.fixed_point import wrap
from difftest.npu.program import Instruction
from difftest.npu.steps import (
    Accumulate,
    ArgMax,
    Clamp,
    Copy,
    Elementwise,
    Gather,
    Load,
    Pad,
    Reduce,
    Rescale,
    Step,
    Table,
)


@dataclass(frozen=True)
class Fault:
    """A mistake that is planted in every step of one kind."""

    effect: str
    """What goes wrong, in words for users."""
    step: type
    """The class of the steps that it affects."""
    rewrite: Callable[[Any], Step] | None = None
    """Changes the step's settings."""
    before: Callable[..., Sequence[Array]] | None = None
    """Changes the step's operands."""
    after: Callable[[Array], Array] | None = None
    """Changes the step's result."""
    ops: Collection[str] = ()
    """If any are given, it affects only these operators."""
    name: str | None = None
    """If given, it affects only the steps with this name."""

    def affects(self, instruction: Instruction) -> bool:
        """Whether the fault applies to this instruction."""
        step = instruction.step
        named = self.name in (None, getattr(step, "name", None))
        return type(step) is self.step and named and (not self.ops or instruction.node.op in self.ops)


@dataclass(frozen=True)
class Faulty:
    """A step whose operands or result a fault changes."""

    step: Step
    fault: Fault

    def run(self, *operands: Array) -> Array:
        result = self.step.run(*(self.fault.before(*operands) if self.fault.before else operands))
        return self.fault.after(result) if self.fault.after else result


def planted(instructions: Sequence[Instruction], names: Sequence[str]) -> tuple[Instruction, ...]:
    """Plant the named faults in every instruction that they affect."""

    def with_faults(instruction: Instruction) -> Instruction:
        step = instruction.step
        faults = [FAULTS[name] for name in names if FAULTS[name].affects(instruction)]
        for fault in faults:
            if fault.rewrite:
                step = fault.rewrite(step)
        for fault in faults:
            if fault.before or fault.after:
                step = Faulty(step, fault)
        return replace(instruction, step=step)

    return tuple(map(with_faults, instructions) if names else instructions)


def _setting(**fields: Any) -> Callable[[Any], Step]:
    """Make a `rewrite` that gives a step these settings."""
    return lambda step: replace(step, **fields)


def _without_tail(y: Array) -> Array:
    """Zero the channels past the last multiple of 16, if there are more than 16."""
    channels = y.shape[-1] if y.ndim else 0
    return y * (np.arange(channels) < channels // 16 * 16) if channels > 16 else y


_POOLS = ("average_pool_2d", "max_pool_2d")
_CONVOLUTIONS = ("conv_2d", "depthwise_conv_2d")

FAULTS = {
    "truncate": Fault("Rescaling rounds down", Rescale, _setting(rounding="truncate")),
    "channel-0-scale": Fault(
        "Every channel is rescaled with channel 0's multiplier",
        Rescale,
        lambda step: replace(step, multiplier=step.multiplier.flat[0], shift=step.shift.flat[0]),
    ),
    "multiplier-8-bit": Fault(
        "A product's multiplier keeps only its top 8 bits",
        Rescale,
        lambda step: replace(step, multiplier=step.multiplier >> 24 << 24),
        ops=["mul"],
    ),
    "no-left-shift": Fault(
        "A multiplier of 1 or more loses its shift",
        Rescale,
        lambda step: replace(step, shift=np.minimum(step.shift, 0)),
    ),
    "clamp-off-by-one": Fault(
        "The upper clamp is one too low", Clamp, lambda step: replace(step, highest=step.highest - 1)
    ),
    "activation-dropped": Fault(
        "transpose_conv ignores its fused activation",
        Clamp,
        lambda step: replace(step, lowest=step.span[0], highest=step.span[1]),
        ops=["transpose_conv"],
    ),
    "wrap-around": Fault(
        "A sum or difference wraps at 9 bits before its clamp", Clamp, before=lambda x: [wrap(x, 9)], ops=["add", "sub"]
    ),
    "vector-tail": Fault(
        "An activation leaves out the channels past the last multiple of 16",
        Clamp,
        after=_without_tail,
        ops=["relu", "relu6", "clip"],
    ),
    "pad-with-zero": Fault("Padding is stored 0, not the zero point", Pad, _setting(value=0)),
    "pads-swapped": Fault(
        "A pool's odd element of padding goes before the image",
        Pad,
        lambda step: replace(step, pads=tuple(pair[::-1] for pair in step.pads)),
        ops=_POOLS,
    ),
    "accumulator-16-bit": Fault("Sums of products wrap at 16 bits", Accumulate, _setting(bits=16)),
    "bias-12-bit": Fault(
        "A bias is read as 12 bits", Accumulate, before=lambda x, w, b: (x, w, wrap(b, 12)), ops=["fully_connected"]
    ),
    "weights-7-bit": Fault(
        "Depthwise weights lose their lowest bit",
        Accumulate,
        before=lambda x, w, b: (x, w & -2, b),
        ops=["depthwise_conv_2d"],
    ),
    "sum-16-bit": Fault("A reduction's sum wraps at 16 bits", Reduce, after=lambda y: wrap(y, 16), ops=["sum", "mean"]),
    "dilation-ignored": Fault(
        "A kernel's taps are adjacent, whatever the dilation", Gather, _setting(taps_apart=(1, 1))
    ),
    "first-batch-only": Fault(
        "A convolution reads the first image of a batch for all",
        Gather,
        before=lambda x: [np.broadcast_to(x[:1], x.shape)],
        ops=_CONVOLUTIONS,
    ),
    "kernel-not-flipped": Fault("transpose_conv does not flip its kernel", Copy, _setting(run=np.asarray), name="flip"),
    "int8-clip-on-int32": Fault(
        "The int32 sums of softmax's Newton steps are clipped to int8",
        Elementwise,
        after=lambda y: np.clip(y, -128, 127),
        ops=["softmax"],
        name="add",
    ),
    "average-floors": Fault(
        "An average pool rounds down",
        Elementwise,
        before=lambda x, count: (x - x % count, count),
        name="rounding_divide",
    ),
    "average-counts-padding": Fault(
        "An average pool divides by the whole window at the borders",
        Elementwise,
        before=lambda x, count: (x, count.max()),
        name="rounding_divide",
    ),
    "broadcast-swaps-operands": Fault(
        "A sub whose first operand is the smaller gives b - a",
        Elementwise,
        before=lambda a, b: (b, a) if a.size < b.size else (a, b),
        ops=["sub"],
        name="sub",
    ),
    "slope-ignored": Fault(
        "prelu and leaky_relu pass negative values as they are",
        Elementwise,
        before=lambda x, negative, other: (x, other + 0 * negative, other),
        name="select_by_sign",
    ),
    "table-off-by-one": Fault(
        "A table is read one entry too low",
        Table,
        lambda step: replace(step, entries=np.concatenate([step.entries[:1], step.entries[:-1]])),
        ops=["logistic", "tanh", "hard_swish", "gelu", "exp"],
    ),
    "arg-max-takes-last": Fault("arg_max gives the last of equal maxima", ArgMax, _setting(last=True)),
    "copy-below-minimum": Fault(
        "A small tensor is copied at its own size, below the minimum, and never arrives",
        Load,
        lambda step: replace(step, length=step.size) if step.size < step.minimum else step,
    ),
    "copy-unaligned": Fault(
        "A copy's length is not rounded up to the alignment, so its last bytes never arrive",
        Load,
        lambda step: replace(step, length=max(step.size, step.minimum)),
    ),
}
