"""Edits of how a node reads its operands: their scales, zero points, types and layouts."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, permutations, product

import numpy as np

from difftest.edit.encodings import at_accumulator_scale
from difftest.explain.overflows import OVERFLOWS, Overflow, wrapped
from difftest.explain.simulate import Edit, Step
from difftest.explain.storing_edits import first_scale_only, with_parameters_of
from difftest.graph import Array, Tensor
from difftest.ops import operator_of
from difftest.ops.operator import Invalid, require

_MOST_ORDERS = 24
_NARROW_BIASES = (32, 24, 16, 12, 8)


def operand_edits(step: Step) -> Iterator[Edit]:
    operator = operator_of(step.node)
    if operator.has_weights and len(step.inputs) == 3:
        yield _of_tensor("took its bias's scale to be the input's times the weights'", 2, _at_accumulator_scale)
        yield Edit("used only the first scale of its weights", _with_first_multiplier)
        for bits, (words, overflow) in product(_NARROW_BIASES, OVERFLOWS.items()):
            yield Edit(words.format(what="its bias", bits=bits), partial(_with_narrow_bias, overflow, bits))
    for position, x in enumerate(step.inputs):
        role = _role(step, position)
        if x.quantization:
            yield from _parameter_edits(step, position, role)
            yield from _type_edits(x, position, role)
        yield from _layout_edits(step, position, role)
        if len(step.inputs) > 1:
            yield replace(_of_reals(f"took its {role} for zero", position, np.zeros_like), is_blunt=True)
    if len(step.inputs) == 2 and operator.broadcasts:
        yield Edit("swapped its inputs", lambda step: replace(step, inputs=step.inputs[::-1], values=step.values[::-1]))


def _role(step: Step, position: int) -> str:
    """What to call an operand."""
    if operator_of(step.node).has_weights:
        return ("input", "weights", "bias")[position]
    if len(step.inputs) == 1:
        return "input"
    return ("first input", "second input")[position] if position < 2 else f"input {position}"


def _of_tensor(text: str, position: int, change: Callable[[Step, Tensor], Tensor]) -> Edit:
    """An edit that reads an operand's stored values with other parameters."""
    return Edit(text, lambda step: step.with_input(position, change(step, step.inputs[position])))


def _of_stored(text: str, position: int, change: Callable[[Tensor, Array], Array]) -> Edit:
    """An edit of an operand's stored values."""
    return Edit(
        text, lambda step: step.with_input(position, values=change(step.inputs[position], step.values[position]))
    )


def _of_reals(text: str, position: int, change: Callable[[Array], Array]) -> Edit:
    """An edit of an operand's real values. It may change their shape."""

    def apply(step: Step) -> Step:
        real = change(step.reals[position])
        return step.with_input(position, Tensor(step.inputs[position].name, "float64", real.shape[1:]), real)

    return Edit(text, apply)


def _at_accumulator_scale(step: Step, bias: Tensor) -> Tensor:
    quantized = replace(bias, quantization=bias.quantization or step.inputs[0].quantization)
    if (changed := at_accumulator_scale(step.inputs[0], step.inputs[1], quantized)) is None:
        raise Invalid("the accumulator has no scale")
    return changed


def _with_first_multiplier(step: Step) -> Step:
    """An integer kernel adds the bias to the sum, so that is rescaled wrongly too."""
    require(all(x.quantization and x.quantization.axis is not None for x in step.inputs[1:]), "needs several scales")
    return step.with_input(1, first_scale_only(step.inputs[1])).with_input(2, first_scale_only(step.inputs[2]))


def _with_narrow_bias(overflow: Overflow, bits: int, step: Step) -> Step:
    """The bias is rounded to the accumulator's steps, and held in too few bits."""
    bias = _at_accumulator_scale(step, step.inputs[2])
    return step.with_input(2, bias, overflow(np.rint(bias.steps(step.reals[2])), bits))


def _parameter_edits(step: Step, position: int, role: str) -> Iterator[Edit]:
    x = step.inputs[position]
    assert x.quantization
    if min(x.quantization.scale) < 0:
        yield _of_reals(f"ignored the sign of the scale of its {role}", position, np.negative)
    if any(x.quantization.zero_point):
        yield _of_stored(f"ignored the zero point of its {role}", position, lambda x, values: values + x.zero_point)
    if x.quantization.axis is not None:
        yield _of_tensor(f"used only the first scale of its {role}", position, lambda _, x: first_scale_only(x))
        for axis in range(len(x.shape)):
            if axis != x.quantization.axis and not x.quantization.block:
                text = f"applied the scales of its {role} along axis {axis}"
                yield _of_tensor(text, position, partial(_with_scales_along, axis))
    if operator_of(step.node).sums_products:
        return
    for other in range(len(step.inputs)):
        if other != position:
            text = f"read its {role} with the scale and zero point of its {_role(step, other)}"
            yield _of_tensor(text, position, partial(_like_input, other))
    text = f"read its {role} with the scale and zero point of its output"
    yield _of_tensor(text, position, lambda step, x: with_parameters_of(x, step.output))


def _like_input(other: int, step: Step, x: Tensor) -> Tensor:
    return with_parameters_of(x, step.inputs[other])


def _with_scales_along(axis: int, step: Step, x: Tensor) -> Tensor:
    if x.quantization is None:
        raise Invalid("has no scales")
    scales, zero_points = (
        np.resize(x.quantization.scale, x.shape[axis]),
        np.resize(x.quantization.zero_point, x.shape[axis]),
    )
    return replace(x, quantization=replace(x.quantization.holding(scales, zero_points), axis=axis))


def _type_edits(x: Tensor, position: int, role: str) -> Iterator[Edit]:
    bits = x.type.bits
    if bits <= 32:
        yield _of_stored(f"read its {bits}-bit {role} as {2 * bits}-bit values", position, _read_in_pairs)
    if bits > 16:
        return
    text = f"read its {role} as {'unsigned' if x.type.is_signed else 'signed'}"
    yield _of_stored(text, position, lambda x, values: wrapped(values, bits, not x.type.is_signed))
    yield _of_stored(f"lost the lowest bit of its {role}", position, lambda x, values: values - values % 2)
    yield _of_stored(f"read its {role} one step too low", position, lambda x, values: x.clamp(values - 1))
    yield _of_stored(f"read its {role} one step too high", position, lambda x, values: x.clamp(values + 1))
    for signed, name in ((False, f"uint{bits}"), (True, f"int{bits}")):
        text = f"subtracted the zero point from its {role} in {name}, where that wraps around"
        yield _of_stored(text, position, partial(_wrapping_subtraction, signed))


def _wrapping_subtraction(signed: bool, x: Tensor, values: Array) -> Array:
    return wrapped(values - x.zero_point, x.type.bits, signed) + x.zero_point


def _read_in_pairs(x: Tensor, values: Array) -> Array:
    """Each two values make one of twice the width, the first its low half. Memory beyond them is taken for zero."""
    flat = values.reshape(len(values), -1)
    padded, base = np.pad(flat, ((0, 0), (0, flat.shape[1]))), 2.0**x.type.bits
    return (padded[:, ::2] % base + base * padded[:, 1::2]).reshape(values.shape)


def _layout_edits(step: Step, position: int, role: str) -> Iterator[Edit]:
    shape, rank = step.inputs[position].shape, len(step.output.shape)
    long_axes = [axis for axis, length in enumerate(shape) if length > 1]
    if operator_of(step.node).broadcasts and len(long_axes) == 1 and shape != step.output.shape:
        for axis in range(rank):
            yield _of_reals(f"broadcast its {role} along axis {axis}", position, partial(_along, axis, rank))
    for axis in long_axes:
        yield _of_reals(f"read only index 0 along axis {axis} of its {role}", position, partial(_first_index, axis))
    if role == "weights" and len(shape) == 4:
        spatial = (3, 4) if step.node.attrs["channels_first"] else (2, 3)
        yield _of_reals("flipped its kernel", position, partial(np.flip, axis=spatial))
    for axis in long_axes:
        yield _of_reals(f"read its {role} backwards along axis {axis}", position, partial(np.flip, axis=axis + 1))
    for order in islice(permutations(long_axes), 1, _MOST_ORDERS):
        axes = list(range(len(shape)))
        for place, axis in zip(long_axes, order):
            axes[place] = axis
        yield _of_reals(f"read its {role} with the axes in the order {axes}", position, partial(_permuted, axes))


def _along(axis: int, rank: int, real: Array) -> Array:
    require(sum(length > 1 for length in real.shape[1:]) <= 1, "is no vector")
    return real.reshape(len(real), *(-1 if each == axis else 1 for each in range(rank)))


def _first_index(axis: int, real: Array) -> Array:
    return np.broadcast_to(real.take([0], axis + 1), real.shape)


def _permuted(axes: list[int], real: Array) -> Array:
    return real.transpose(0, *(axis + 1 for axis in axes)).reshape(real.shape)
