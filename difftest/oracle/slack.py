"""Slack rules: each function bounds one legal error of integer kernels, in output steps.

M stands for a rescale multiplier, and U for the relative error of float32.
"""

import math
from typing import Any

import numpy as np

from difftest.npu.activation import table_gap, table_knots
from difftest.npu.hardware import Hardware
from difftest.ops import conv
from difftest.ops.evaluate import apply_pointwise
from difftest.ops.window import nhwc
from difftest.oracle.site import Rule, Site, U


def _second_rounding(multiplier: Any) -> Any:
    """The error of rounding twice in a rescale by `multiplier`.

    With M = m 2^-shift and m in [0.5, 1), x m is rounded before the shift rounds again, which costs 2^-(shift + 1).
    M of 0.5 or more needs no shift. Kernels may compute M in float32, so at a power of two the larger slack holds.
    """
    exponent = np.minimum(np.frexp(multiplier * (1 + 4 * U))[1], -1)
    is_shifted = (multiplier * (1 - 4 * U) < 0.5) & (multiplier > 0)
    return np.ldexp(0.5, exponent) * is_shifted


def double_rounding(site: Site) -> Any:
    """The error of a rescale that rounds the product and then the shift, for the worst of the node's multipliers."""
    slack = 0.0
    for multiplier in site.multipliers:
        slack = np.maximum(slack, _second_rounding(multiplier))
    return slack


def shifted_add(site: Site) -> Any:
    """The error of a fixed-point add or sub.

    Both operands are shifted up by 20 bits, or 15 if they have 16, then rescaled to twice the larger scale. In units
    of that scale, shifted down again, each operand's two roundings cost up to 0.75, and the sum's first one up to 1.
    That makes 2.5, and this allows 3.
    """
    return 3 * (2.0**-14 if site.is_wide else 2.0**-19) * max(site.multipliers)


def shifted_difference(site: Site) -> Any:
    """The error of a fixed-point squared_difference.

    It shifts its operands up by only 7 bits, or none if they have 16, so their difference is off by 1.5 shifted units.
    """
    step = max(float(np.max(tensor.step)) for tensor in site.inputs)
    unit = 2 * step / (1 if site.is_wide else 128)
    error = 1.5 * unit
    return (2 * np.sqrt(site.size) * error + error**2) / site.output.step + _second_rounding(unit**2 / site.output.step)


def summed_powers(site: Site) -> Any:
    """The error of an integer softmax's sum, which is at least 1: each of its n powers is first rounded to 2^-19."""
    return (site.steps if site.node.op == "softmax" else 1 / site.output.step) * site.count * 2.0**-20


def tabled_logarithm(site: Site) -> Any:
    """The error of log_softmax's logarithm, which comes from a table or a short series and is good to 2^-12."""
    return 2.0**-12 / site.output.step


def folded_count(site: Site) -> Any:
    """The error of a mean that folds 1 / n into its multiplier, which then rounds twice."""
    counts = (site.count, 2 ** math.floor(math.log2(site.count)))
    return max(_second_rounding(site.multipliers[0] / count) for count in counts)


def rounded_offset(site: Site) -> Any:
    """LiteRT's optimized mean over an image rescales the zero point by itself, and rounds that too."""
    x = site.inputs[0]
    if len(x.shape) == 4 and len(site.node.attrs["axes"]) == 2 and not x.same_encoding(site.output):
        return 0.5
    return 0.0


def two_stage_hard_swish(site: Site) -> Any:
    """LiteRT's hard_swish holds its input in 16 bits, shifted up by 7, through two rounded multiplications."""
    return site.multipliers[0] / 64 + 1 / 128


def twenty_bit_root(site: Site) -> Any:
    """The integer rsqrt rounds 1 / sqrt(stored input) to 20 fraction bits, twice, before it rescales."""
    return site.steps * np.sqrt(site.reach(0) / site.inputs[0].step) * 2.0**-20


def ten_bit_coordinates(site: Site) -> Any:
    """LiteRT's integer resize keeps 10 fraction bits of in / out, and the error grows along the output."""
    attrs, error = site.node.attrs, 0.0
    for length, size in zip(nhwc(attrs, site.inputs[0].shape)[1:3], attrs["size"]):
        ratio = (length - 1) / (size - 1) if attrs["coordinates"] == "align_corners" and size > 1 else length / size
        error += abs(round(1024 * ratio) / 1024 - ratio) * size + 1 / 2048
    lo, hi = site.operands[0]
    return error * float(hi.max() - lo.min()) / site.output.step


def eleven_bit_weights(site: Site) -> Any:
    """The error of a bilinear resize whose weights are rounded to 11 bits, on each of two axes."""
    return site.peak(0) / 2048 / site.output.step


def eight_bit_multiplier(site: Site) -> Any:
    """XNNPACK's requantize and leaky_relu keep 8 fraction bits of M."""
    error = max(abs(round(256 * m) / 256 - m) + 4 * U * m for m in site.multipliers)
    return error * site.reach(0) / site.inputs[0].step


def twenty_bit_multipliers(site: Site) -> Any:
    """XNNPACK's add keeps 20 bits of the larger of its two multipliers."""
    return site.inputs[0].type.span * 2.0**-20 * max(site.multipliers)


def sixteen_bit_requantization(site: Site) -> Any:
    """XNNPACK's uint8 kernels for Cortex-A53 and A55 (rndnu16) round the accumulator to 16 bits before they multiply.

    With M = m 2^e and m in [0.5, 1), acc 2^e is rounded first, which costs m / 2 unless e >= 0. Then m is cut to 15
    bits, which costs 2^-15 of the result. Kernels compute M in float32, so at a power of two the larger slack holds.
    """
    if site.inputs[0].dtype != "uint8" or _has_depthwise_kernel(site):
        return 0.0
    first_rounding: Any = 0.0
    for noise in (1 - 4 * U, 1 + 4 * U):
        mantissa, exponent = np.frexp(site.multipliers[0] * noise)
        first_rounding = np.maximum(first_rounding, np.where(exponent < 0, mantissa / 2, 0))
    return first_rounding + (site.steps + 1) * 2.0**-15


def _has_depthwise_kernel(site: Site) -> bool:
    """Whether XNNPACK runs the node by a depthwise kernel, and not as a grouped convolution.

    It has one for up to 25 weights and one output for each input channel.
    """
    if site.node.op != "depthwise_conv_2d":
        return False
    x, weights = site.inputs[:2]
    channels_in, channels_out = (nhwc(site.node.attrs, tensor.shape)[3] for tensor in (x, site.output))
    return channels_in == channels_out and conv.reduction_length(site.node, weights.shape) <= 25


def sixteen_bit_powers(site: Site) -> Any:
    """LiteRT's optimized 8-bit softmax on aarch64 (SoftmaxInt8LUT) takes round(65535 exp(x - max)) from a table.

    Each of a row's n powers is then off by up to d = 0.5 / 65535, and a probability p by d (1 + n p) / Z, where 1 / Z
    is the row's largest probability. The division by their sum, which is 65535 or more, rounds twice.
    """
    if site.is_wide or site.output.dtype not in ("int8", "uint8"):
        return 0.0
    largest = site.size.max(axis=site.node.attrs["axis"] + 1, keepdims=True)
    table = 0.5 / 65535 * (1 + site.count * site.size) * largest / site.output.step
    return table + _second_rounding(1 / (65535 * site.output.step))


def short_multiplier(bits: int) -> Rule:
    """Make the rule for a multiplier with `bits` significant bits, the sign included.

    It is off by at most 2^-(bits - 1) of itself.
    """

    def rule(site: Site) -> Any:
        operands = site.peak(0) + site.peak(-1)
        terms = {"add": operands, "sub": operands, "log_softmax": operands, "squared_difference": 2 * operands**2}
        return (site.size + terms.get(site.node.op, 0.0)) / site.output.step * 2.0 ** (1 - bits)

    return rule


def truncation(site: Site) -> Any:
    """The error of dropping the fraction: half a step more than rounding. Only a hardware profile can declare it."""
    return 0.5


def interpolated_table(hardware: Hardware) -> Rule:
    """Make the rule for a table with fewer entries than inputs: the error of its straight lines and rounded ends."""

    def rule(site: Site) -> Any:
        x = site.inputs[0]
        if np.ndim(x.scale) or np.ndim(site.output.scale):  # no one table fits several scales, so the CPU runs it
            return 0.0
        if not (gap := table_gap(x, hardware)):
            return 0.0
        exact = table_knots(site.node, x, site.output, 0)
        knots = exact[:: 1 << gap]
        error = np.abs(exact - np.interp(np.arange(len(exact)) / (1 << gap), np.arange(len(knots)), knots))
        lo, hi = (np.rint(x.clamp(x.steps(end))).astype(int) - x.type.lowest for end in site.operands[0])
        beyond = np.maximum(site.steps - 2**17, 0)  # entries stop there
        return 0.5 + beyond + np.where(hi - lo > 1, error.max(), np.maximum(error[lo], error[hi]))

    return rule


def wide_only(rule: Rule) -> Rule:
    """Restrict a rule to nodes with 16-bit inputs."""
    return lambda site: rule(site) if site.is_wide else 0.0


def wide_sigmoid_table(site: Site) -> Any:
    """LiteRT's 16-bit logistic and tanh round their input to 12 fraction bits, then interpolate a 256-entry table."""
    return 6.0 if site.node.op == "logistic" else 12.0


def snapped_scale(site: Site) -> Any:
    """LiteRT's 16-bit logistic and tanh take an input scale within 0.07% of 2^-12 or 2^-11 for that power of two.

    The result moves by that share of x f'(x), which stays below 0.23 for logistic and 0.45 for tanh.
    """
    off = min(abs(math.log2(float(np.max(site.inputs[0].step))) + bits) for bits in (11, 12))
    if off >= 1e-3:
        return 0.0
    sensitivity = 0.23 if site.node.op == "logistic" else 0.45
    return (2**off - 1) * sensitivity / site.output.step


def wide_softmax_table(site: Site) -> Any:
    """LiteRT's 16-bit softmax takes exp from a table that has 15 bits and stops at -10.

    That costs a probability p in a row of n up to 4 p + 2 (1 + n p) / Z, where the sum Z is at least 1.
    """
    return 4 * site.size + 2 * (1 + site.count * site.size)


def wide_interpolated_table(site: Site) -> Any:
    """LiteRT's 16-bit exp, gelu and rsqrt interpolate between 513 rounded values, 128 input steps apart.

    A knot is shifted by half its segment's error, lies up to one input step off, and is then clamped. So an element
    gets twice the straight line's largest error over its own and the neighbouring segments, a step of slope, and 1.
    """
    x, y = site.inputs[0], site.output
    real = apply_pointwise(site.node, x.real(np.arange(-32768, 32769, 16)))
    free = np.clip(np.nan_to_num(y.steps(real), nan=np.inf), -(2**20), 2**20)
    lines = (np.abs(c - np.interp(np.arange(len(c)) / 8, np.arange(513), c[::8])) for c in (free, y.clamp(free)))
    bend = np.maximum(*lines)[:-1].reshape(512, 8).max(axis=1)
    error = np.pad(2 * bend + np.abs(np.diff(free[::8])) / 128, 1, "edge")
    error = np.maximum.reduce([error[:-2], error[1:-1], error[2:]]) + 1
    lo, hi = (np.clip((x.steps(end) + 32768) // 128, 0, 511).astype(int) for end in site.operands[0])
    overshoot = np.maximum(site.steps - 32767, 0)  # the table holds clamped values, so its error counts from there
    return overshoot + np.where(hi - lo > 2, error.max(), np.maximum(error[lo], error[hi]))
