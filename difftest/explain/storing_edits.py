"""Edits of how a node stores its result: rounding, overflow, and the output's parameters."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from difftest.explain.overflows import OVERFLOWS, Overflow, saturated, wrapped
from difftest.explain.simulate import Edit, Stage, Step
from difftest.graph import DTYPES, Array, Quantization, Tensor
from difftest.ops.evaluate import limits_of
from difftest.ops.operator import Invalid, require

_NOISE = 1e-6

_VECTOR_LANES = (4, 8, 16, 32, 64)


def first_scale_only(tensor: Tensor) -> Tensor:
    if tensor.quantization is None:
        raise Invalid("has no scales")
    return replace(tensor, quantization=Quantization(tensor.quantization.scale[:1], tensor.quantization.zero_point[:1]))


def with_parameters_of(tensor: Tensor, other: Tensor) -> Tensor:
    require(other.quantization is not None and other.quantization.axis is None, "needs one scale")
    return replace(tensor, quantization=other.quantization)


def adjusting(text: str, stage: Stage) -> Edit:
    return Edit(text, lambda step: replace(step, adjust=stage))


def _rounding(text: str, stage: Stage) -> Edit:
    return Edit(text, lambda step: replace(step, round=stage))


def _fitting(text: str, stage: Stage) -> Edit:
    return Edit(text, lambda step: replace(step, fit=stage))


def _overflowing(text: str, stage: Stage) -> Edit:
    """An integer kernel clamps to its activation's limits last, so its result can overflow before that."""

    def fit(step: Step, steps: Array) -> Array:
        return np.clip(stage(step, steps), *_stored_limits(step))

    return Edit(text, lambda step: replace(step.without_limits(), fit=fit))


def _stored_limits(step: Step) -> tuple[Array, Array]:
    y = step.output
    ends = [y.clamp(np.rint(y.steps(np.array(end)))) for end in limits_of(step.node) or (-np.inf, np.inf)]
    return np.minimum(*ends), np.maximum(*ends)


ZERO = replace(adjusting("computed zero, whatever its inputs", lambda _, real: np.zeros_like(real)), is_blunt=True)


def constant_edits(step: Step) -> Iterator[Edit]:
    """An end of the output's type everywhere."""
    if step.output.quantization:
        for end, word in enumerate(("lowest", "highest")):
            edit = _fitting(f"stored its type's {word} value, whatever its inputs", partial(_everywhere, end))
            yield replace(edit, is_blunt=True)


def _everywhere(end: int, step: Step, steps: Array) -> Array:
    return np.full_like(steps, step.output.type.range[end])


def tail_edits(step: Step) -> Iterator[Edit]:
    """A loop over whole vectors that forgets the rest."""
    for lanes in _VECTOR_LANES:
        if step.output.quantization and step.output.shape and step.output.shape[-1] > lanes:
            text = f"stored 0 past the last multiple of {lanes} along its last axis"
            yield Edit(text, partial(_without_tail, lanes))


def _without_tail(lanes: int, step: Step) -> Step:
    length = step.output.shape[-1]
    is_done = np.arange(length) < (length // lanes * lanes or length)
    return replace(step, fit=lambda edited, steps: step.fit(edited, steps) * is_done)


def rounding_edits(step: Step) -> Iterator[Edit]:
    """They come in variants: an inexact multiplier may put a whole number of steps just below itself, or above."""
    if not step.output.quantization:
        return
    for noise in (1 + _NOISE, 1 - _NOISE):
        yield _rounding("rounded its result down", partial(_cut, np.floor, noise))
        yield _rounding("truncated its result toward zero", partial(_cut, np.trunc, noise))
        yield _rounding("truncated its result after adding the zero point", partial(_truncated_with_zero_point, noise))
        yield _rounding("rounded its result up", partial(_cut, np.ceil, noise))
    yield _rounding("rounded its result down", lambda _, steps: np.floor(steps + _NOISE))


def _cut(cut: Callable[[Array], Array], noise: float, step: Step, steps: Array) -> Array:
    return cut(steps * noise)


def _truncated_with_zero_point(noise: float, step: Step, steps: Array) -> Array:
    return np.trunc((steps + step.output.zero_point) * noise) - step.output.zero_point


def overflow_edits(step: Step) -> Iterator[Edit]:
    """What becomes of a result that does not fit the output's type."""
    y = step.output
    if not y.quantization:
        return
    yield _overflowing("let its result wrap around, where it should be clamped", _wrapped_in_own_type)
    for dtype in ("int8", "uint8"):
        if dtype != y.dtype:
            yield _fitting(f"clamped its result to the range of {dtype}", partial(_clamped_as, dtype))
    yield _fitting(f"clamped its result to {y.type.bits} bits before adding the zero point", _clamped_early)
    for bits, (words, overflow) in product((32, 16), OVERFLOWS.items()):
        if bits > y.type.bits:
            text = words.format(what="its result", bits=bits)
            yield _overflowing(text, partial(_overflowed, overflow, bits))
            if overflow is not wrapped:
                text += ", and let that wrap around as it added the zero point"
                yield _overflowing(text, partial(_overflowed_twice, overflow, bits))
    for bits in range(y.type.bits + 1, min(y.type.bits + 5, 16)):  # a register with a few guard bits
        yield _overflowing(f"let its result wrap around at {bits} bits", partial(_overflowed, wrapped, bits))
    yield _fitting("stopped a step short of its upper limit", partial(_clamped_short, 0, 1))
    yield _fitting("stopped a step short of its lower limit", partial(_clamped_short, 1, 0))


def _wrapped_in_own_type(step: Step, steps: Array) -> Array:
    return wrapped(steps + step.output.zero_point, step.output.type.bits, step.output.type.is_signed)


def _clamped_as(dtype: str, step: Step, steps: Array) -> Array:
    return step.output.clamp(DTYPES[dtype].clamp(steps + step.output.zero_point))


def _clamped_early(step: Step, steps: Array) -> Array:
    return step.output.clamp(saturated(steps, step.output.type.bits) + step.output.zero_point)


def _overflowed(overflow: Overflow, bits: int, step: Step, steps: Array) -> Array:
    return step.output.clamp(overflow(steps + step.output.zero_point, bits))


def _overflowed_twice(overflow: Overflow, bits: int, step: Step, steps: Array) -> Array:
    return step.output.clamp(wrapped(overflow(steps, bits) + step.output.zero_point, bits))


def _clamped_short(bottom_margin: int, top_margin: int, step: Step, steps: Array) -> Array:
    y = step.output
    lowest, highest = _stored_limits(step)
    return np.clip(steps + y.zero_point, lowest + bottom_margin, highest - top_margin)


def inner_tensor_edits(step: Step) -> Iterator[Edit]:
    """For a result that only other nodes read. A runtime may then keep it in a wider type."""
    if not step.output.quantization:
        return
    text = f"did not clamp its {step.output.type.bits}-bit result"
    unclamped = _fitting(text, lambda step, steps: steps + step.output.zero_point)
    unrounded = _rounding("did not round its result", lambda _, steps: steps)
    yield from (unclamped, unclamped.and_also(unrounded), unrounded)


def output_edits(step: Step) -> Iterator[Edit]:
    """Other parameters for the output."""
    quantization = step.output.quantization
    if not quantization:
        return
    if any(quantization.zero_point):
        yield _fitting("did not add its output's zero point", lambda step, steps: step.output.clamp(steps))
    if quantization.axis is not None:
        text = "used only the first scale of its output"
        yield Edit(text, lambda step: replace(step, output=first_scale_only(step.output)))
    text = "did not rescale its result, but kept its input's scale and zero point"
    yield Edit(text, lambda step: replace(step, output=with_parameters_of(step.output, step.inputs[0])))
