"""Edits of padding, and of where a node's windows lie."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod

import numpy as np

from difftest.explain.simulate import Edit, Step
from difftest.graph import Array
from difftest.ops.conv import weight_axis
from difftest.ops.operator import require
from difftest.ops.pool import divisors
from difftest.ops.window import Window, channels_back, channels_last, nhwc


def padding_edits(step: Step) -> Iterator[Edit]:
    """Padding with another value than real zero, and windows that start elsewhere."""
    node, x = step.node, step.inputs[0]
    if not ("pads" in node.attrs or "padding" in node.attrs):
        return
    if x.quantization and x.quantization.axis is None:
        if node.op == "max_pool_2d":
            yield _padded_with(
                "padded with zero, which can be the maximum", lambda step: int(step.inputs[0].zero_point)
            )
        yield _padded_with("padded with stored 0, not with the zero point", lambda step: 0)
        yield _padded_with("padded with the lowest value of its type", lambda step: step.inputs[0].type.lowest)
    if "padding" in node.attrs:
        if max(node.attrs.get("dilation", (1,))) > 1 and node.op != "transpose_conv":
            yield Edit("read adjacent taps, whatever its dilation", _with_adjacent_taps)
        yield Edit("swapped its padding before and after the image", _with_padding_swapped)
        for shift in ((1, 0), (0, 1), (1, 1), (-1, 0), (0, -1), (-1, -1)):
            yield _shifted(shift)


def _padded_with(text: str, stored: Callable[[Step], int]) -> Edit:
    def compute(step: Step) -> Array:
        (x, *others), attrs = step.reals, step.node.attrs
        value = step.inputs[0].real(np.array(stored(step)))
        if "pads" in attrs:
            return step.meaning(x - value, *others) + value
        if step.node.op == "transpose_conv":  # each weight that meets no input then meets the padding
            reached = step.meaning(np.ones_like(x[:1]), others[0])
            return step.meaning(x, *others) + value * (_sums_by_channel(step, others[0]) - reached)
        kernel, image = _kernel_of(step), channels_last(attrs, x)
        margins = Window.over(attrs, image.shape[2:4], kernel).margins(image.shape[2:4])
        padded = np.pad(image, [(0, 0), (0, 0), *margins, (0, 0)], constant_values=value)
        unpadded = replace(step, node=step.node.with_attrs(padding="valid"))
        result = unpadded.meaning(channels_back(attrs, padded), *others)
        if step.node.op == "average_pool_2d":  # the padding adds to the sum, and not to the count
            return result * prod(kernel) / channels_back(attrs, divisors(attrs, image.shape[2:4])[None])
        return result

    return Edit(text, lambda step: replace(step, compute=compute))


def _sums_by_channel(step: Step, weights: Array) -> Array:
    sums = np.moveaxis(weights[0], weight_axis(step.node), 0).sum((1, 2, 3))
    require(len(sums) == nhwc(step.node.attrs, step.output.shape)[3], "has groups")
    return channels_back(step.node.attrs, sums.reshape(1, 1, 1, 1, -1))


def _shifted(shift: tuple[int, int]) -> Edit:
    def compute(step: Step) -> Array:
        x, *others = step.reals
        axes = (3, 4) if step.node.attrs["channels_first"] else (2, 3)
        padded = np.pad(x, [(1, 1) if axis in axes else (0, 0) for axis in range(x.ndim)])
        for axis, by in zip(axes, shift):
            padded = padded.take(np.arange(x.shape[axis]) + 1 + by, axis)
        return step.meaning(padded, *others)

    places = [name for name, by in zip(("row", "column"), shift) if by]
    text = f"started its windows one {' and one '.join(places)} {'later' if sum(shift) > 0 else 'earlier'}"
    return Edit(text, lambda step: replace(step, compute=compute))


def _kernel_of(step: Step) -> tuple[int, ...]:
    attrs = step.node.attrs
    return attrs["kernel"] if "kernel" in attrs else nhwc(attrs, step.inputs[1].shape)[1:3]


def _with_adjacent_taps(step: Step) -> Step:
    """The windows start where they should, and the padding stays."""
    attrs = step.node.attrs
    window = Window.over(attrs, nhwc(attrs, step.inputs[0].shape)[1:3], _kernel_of(step))
    adjacent = step.node.with_attrs(dilation=(1, 1), padding=(*window.before, *window.after))

    def compute(edited: Step) -> Array:
        result = channels_last(attrs, step.compute(replace(edited, node=adjacent)))
        return channels_back(attrs, result[:, :, : window.output[0], : window.output[1]])

    return replace(step, compute=compute)


def _with_padding_swapped(step: Step) -> Step:
    attrs = step.node.attrs
    require(step.node.op != "transpose_conv", "pads its output")
    window = Window.over(attrs, nhwc(attrs, step.inputs[0].shape)[1:3], _kernel_of(step))
    return replace(step, node=step.node.with_attrs(padding=(*window.after, *window.before)))
