"""Edits of how an integer kernel sums and rescales: too few bits, and a lost or overflowing shift."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from difftest.explain.overflows import OVERFLOWS, Overflow, saturated, wrapped
from difftest.explain.simulate import Edit, Step
from difftest.explain.storing_edits import adjusting
from difftest.graph import Array
from difftest.ops import operator_of
from difftest.ops.evaluate import limits_of
from difftest.ops.operator import Rescaling, require

_NARROW_ACCUMULATORS = (32, 24, 20, 16)
_MOST_PRODUCTS = 1024


def accumulator_edits(step: Step) -> Iterator[Edit]:
    operator, op = operator_of(step.node), step.node.op
    if not all(x.quantization for x in step.inputs[:2]):
        return
    if operator.sums_products or op in ("sum", "mean"):
        for bits, (words, overflow) in product(_NARROW_ACCUMULATORS, OVERFLOWS.items()):
            yield adjusting(words.format(what="its sum", bits=bits), partial(_in_accumulator, overflow, bits))
    if operator.sums_products and op != "transpose_conv" and all(x.type.bits == 8 for x in step.inputs[:2]):
        for by_channel in (False, True):
            text = "added each two products in 16 bits, where that saturates"
            yield adjusting(text, partial(_with_saturating_pairs, by_channel))
    if operator.rescaling and step.output.quantization:
        yield adjusting("lost the left shift of a multiplier of 1 or more", _without_left_shift)
        text = "let its value wrap around at 32 bits as it rescaled that"
        yield Edit(text, lambda step: replace(step.without_limits(), adjust=_with_wrapping_shift, limit=_clamped))


def _unit(step: Step, rank: int) -> Array:
    """The real value of one step of the sum, shaped to broadcast over a result of this rank."""
    x, *weights = step.inputs[:2]
    require(np.ndim(x.scale) == 0, "needs one scale")
    if not weights:
        return np.array(x.scale / (np.prod(x.shape) / np.prod(step.output.shape) if step.node.op == "mean" else 1))
    unit = x.scale * np.ravel(weights[0].scale)
    channel_axis = 2 if step.node.attrs.get("channels_first") else rank - 1
    require(len(unit) in (1, (1, *step.output.shape)[channel_axis]), "needs one scale for each channel")
    return unit.reshape(-1, *[1] * (rank - 1 - channel_axis))


def _in_accumulator(overflow: Overflow, bits: int, step: Step, real: Array) -> Array:
    unit = _unit(step, real.ndim)
    return overflow(np.rint(real / unit), bits) * unit


def _with_saturating_pairs(by_channel: bool, step: Step, real: Array) -> Array:
    """As x86 without VNNI does, which multiplies unsigned values by signed ones. Other types are shifted by 128."""
    x, weights = step.inputs[:2]
    alpha = step.node.attrs.get("alpha", 1)
    if alpha != 1:
        step = replace(step, node=step.node.with_attrs(alpha=1.0))
    is_mixed = x.type.is_signed != weights.type.is_signed
    factors = step.values[1] - (0 if is_mixed or weights.type.is_signed else 128)
    offset = np.max(x.zero_point) + (128 if x.type.is_signed and not is_mixed else 0)
    centred, pairs = step.values[0] - x.zero_point, _order_of_products(step, by_channel) // 2
    require(2 * pairs.max() < _MOST_PRODUCTS, "has too many products")
    lost = np.zeros_like(real)
    for number in np.unique(pairs[factors.any(0)]):
        pair = factors * (pairs == number)
        total = step.meaning(centred, pair) + offset * _sum_of_weights(step, pair)
        lost += (saturated(total, 16) - total).reshape(-1, *real.shape[1:])
    return real + alpha * lost * _unit(step, real.ndim)


def _order_of_products(step: Step, by_channel: bool) -> Array:
    """For each weight, its place in the sums that it is part of. A convolution runs tap by tap, or `by_channel`."""
    shape, attrs = step.inputs[1].shape, step.node.attrs
    places = np.indices(shape)
    if len(shape) == 4 and "channels_first" in attrs:
        row, column, channel = (2, 3, 1) if attrs["channels_first"] else (1, 2, 3)
        tap = places[row] * shape[column] + places[column]
        if step.node.op == "depthwise_conv_2d":
            return tap
        if by_channel:
            return places[channel] * shape[row] * shape[column] + tap
        return tap * shape[channel] + places[channel]
    require(not by_channel, "has no taps")
    return places[-1] if operator_of(step.node).has_weights or attrs["transpose_b"] or len(shape) < 2 else places[-2]


def _sum_of_weights(step: Step, weights: Array) -> Array:
    """What an input of all ones gives, if any padding is ones too."""
    attrs = step.node.attrs
    if "padding" not in attrs:
        return step.meaning(np.ones((1, *step.inputs[0].shape)), weights)
    shape, axes = list(step.inputs[0].shape), (2, 3) if attrs["channels_first"] else (1, 2)
    for axis in axes:
        shape[axis] = step.inputs[1].shape[axis]
    one_window = replace(step, node=step.node.with_attrs(padding="valid", dilation=(1, 1)))
    return one_window.meaning(np.ones((1, *shape)), weights)


def _multiplier(step: Step) -> tuple[Array, Array]:
    """An integer kernel holds its multiplier as a fraction from 1/2 to 1, and a power of two."""
    if operator_of(step.node).rescaling is Rescaling.PRODUCT:
        unit = (
            _unit(step, 1 + len(step.output.shape))
            if operator_of(step.node).has_weights
            else np.prod([np.max(x.step) for x in step.inputs[:2]])
        )
    else:
        unit = np.max(step.inputs[0].step)
    return np.frexp(unit / step.output.scale)


def _clamped(step: Step, real: Array) -> Array:
    lowest, highest = limits_of(step.node) or (-np.inf, np.inf)
    return np.clip(real, lowest, highest)


def _without_left_shift(step: Step, real: Array) -> Array:
    return real / 2.0 ** np.maximum(_multiplier(step)[1], 0)


def _with_wrapping_shift(step: Step, real: Array) -> Array:
    """The left shift comes first, and then the multiplication by the fraction."""
    fraction, shift = _multiplier(step)
    unit = fraction * step.output.scale
    whole = np.rint(real / unit / 2.0**shift) * 2.0**shift
    return np.where((shift > 0) & (np.abs(whole) >= 2.0**31), wrapped(whole, 32) * unit, real)
