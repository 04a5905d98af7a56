"""Kernels that compute as LiteRT's 8-bit reference kernels do, where that gives other bits than the plain kernels."""

import math
from collections.abc import Callable

import numpy as np

from difftest.formats import PORTABLE
from difftest.graph import Array, Tensor
from difftest.npu import activation
from difftest.npu.fixed_point import high_multiply, quantize_multiplier, rescale, rounding_shift, saturate
from difftest.npu.program import Kernel, Lowering, Register
from difftest.npu.steps import Accumulate, Reduce, Rescale, Table
from difftest.ops import reduction
from difftest.ops.evaluate import apply_pointwise
from difftest.ops.window import nhwc

_F = np.float32


def _tabled(entries: Callable[[Lowering, Array, Tensor, Tensor], Array]) -> Kernel:
    """Make a lookup-table kernel. `entries` gives the output for every input, both less their zero points."""

    def kernel(lowering: Lowering, y: Tensor, x: Tensor) -> None:
        lowest, highest = x.type.range
        with np.errstate(all="ignore"):
            steps = entries(lowering, np.arange(lowest, highest + 1) - x.zero_point, x, y)
        table = np.clip(np.nan_to_num(steps), -(2**16), 2**16).astype(np.int64)
        lowering.store(lowering.emit(Table(table, lowest), x.name), y)

    return kernel


def _in_float32(lowering: Lowering, centred: Array, x: Tensor, y: Tensor) -> Array:
    """Compute a table's entries in float32, and round ties away from zero."""
    real = (_F(x.scale) * centred.astype(_F)).astype(np.float64)
    if lowering.node.op == "logistic":
        value = _F(1) / (_F(1) + np.exp(-real).astype(_F))
    else:
        value = apply_pointwise(lowering.node, real).astype(_F)
    result = value * (_F(1) / _F(y.scale))
    return np.trunc(result.astype(np.float64) + np.copysign(0.5, result))


def _hard_swish(lowering: Lowering, centred: Array, x: Tensor, y: Tensor) -> Array:
    """Compute hard_swish's table in 16 bits: x times a gate, which is x / 3 clamped to [-1, 1] and moved to [0, 1]."""

    def short(ratio: np.float32) -> tuple[int, int]:
        multiplier, shift = quantize_multiplier(ratio, 32)
        return min(2**15 - 1, (int(multiplier) + 2**15) >> 16), int(shift)

    def times(a: Array, b: int) -> Array:
        return (a * b + 2**14) >> 15

    def shifted(a: Array, bits: int) -> Array:
        return np.clip(a << bits, -(2**15), 2**15 - 1)

    value = centred << 7
    fine = _F(x.scale) / _F(128)  # the scale of `value`
    output, output_shift = short(fine / _F(y.scale))
    gain, gain_shift = short(fine / (_F(3) / _F(32768)))
    gate = times(shifted(value, max(0, gain_shift - 1)), gain)
    gate = shifted(gate, 1) if gain_shift > 0 else rounding_shift(gate, -gain_shift)
    product = ((gate + 2**15) >> 1) * times(value, output)
    return rounding_shift(np.sign(product) * (np.abs(product) >> 15), max(0, -output_shift)) << max(0, output_shift)


def _inverse_root(value: int) -> tuple[int, int]:
    """Compute 1 / sqrt(value) as (multiplier, shift), by five Newton steps in Q3.28."""
    if value <= 1:
        return 2**31 - 1, 0
    pairs = (31 - value.bit_length()) // 2 - 1
    a, x = np.array(value << 2 * pairs >> 1), np.array(1 << 28)
    for _ in range(5):
        cube = saturate(high_multiply(high_multiply(x, x), x) << 6)
        x = saturate((high_multiply(x, 3 << 27) - high_multiply(rounding_shift(a, 1), cube)) << 3)
    multiplier, shift = int(high_multiply(x, round(math.sqrt(0.5) * 2**31))), pairs - 11
    return multiplier << max(0, shift), min(0, shift)


def _rsqrt(lowering: Lowering, centred: Array, x: Tensor, y: Tensor) -> Array:
    """Compute rsqrt's table, with 20 fraction bits before the rescale. Inputs that are not positive saturate."""
    multipliers, shifts = np.array([_inverse_root(value) for value in centred.tolist()]).T
    roots = rescale(np.ones_like(centred), multipliers, shifts + 20, "double")
    multiplier, shift = quantize_multiplier(1.0 / float(np.sqrt(_F(x.scale)) * _F(y.scale)), 32)
    return np.where(centred > 0, rescale(roots, multiplier, np.maximum(shift - 20, -62), "double"), 2**16)


def _abs(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    size = lowering.apply("abs", lowering.centred(x))
    lowering.store(size if x.scale == y.scale else lowering.rescale(size, lowering.ratio(x.scale, 1, y)), y)


def _mean(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    """Emit a mean whose multiplier is quantized first, and only then divided by the count."""
    attrs = lowering.node.attrs
    count = reduction.count(attrs, x.shape)
    multiplier, shift = quantize_multiplier(x.scale / y.scale, lowering.hardware.multiplier_bits)
    bits = min(count.bit_length() - 1, 31 + int(shift))
    step = Rescale((multiplier << bits) // count, shift - bits, lowering.hardware.rounding_of("mean"))
    total = lowering.emit(Reduce(np.add, attrs["axes"], attrs["keep_dims"]), lowering.centred(x))
    lowering.store(lowering.emit(step, total), y)


def _log_softmax(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    """Emit a log_softmax in Q5.26, where anything below -16 saturates the output that TFLite prescribes.

    The logarithm is a table here, and a rational function in LiteRT.
    """
    if y.quantization != PORTABLE.fixed_parameters("log_softmax", y.dtype):
        return activation.KERNELS["log_softmax"](lowering, y, x)

    def table(real: Array, first: int, index: Register, gap: int = 0) -> Register:
        return lowering.emit(Table(np.rint(np.maximum(real, -16) * 2**26).astype(np.int64), first, gap), index)

    below_max, _, total = activation.powers(lowering, x)
    zeros, fraction = activation.normalized(lowering, total)
    whole = table((activation.SUM_INTEGER_BITS - np.arange(33)) * np.log(2), 0, zeros)
    logarithm = lowering.apply("add", whole, table(np.log1p(np.arange(4097) / 4096), 0, fraction, 19))
    result = lowering.apply("sub", table(np.arange(-255, 1) * x.scale, -255, below_max), logarithm)
    return lowering.store(lowering.apply("rounding_shift", result, lowering.constant(22)), y)


def _ten_bit_weights(mode: str, length: int, size: int) -> Array:
    """The weights of a linear resize, shaped (size, length), from a ratio with 10 fraction bits."""
    corners = int(mode == "align_corners" and size > 1)
    ratio = (1024 * (length - corners) + (size - corners) // 2) // (size - corners)
    positions = np.arange(size) * ratio
    if mode == "half_pixel" or (mode == "pytorch_half_pixel" and size > 1):
        positions += ratio // 2 - 512
    return np.maximum(0, 1024 - np.abs(np.clip(positions, 0, 1024 * (length - 1))[:, None] - 1024 * np.arange(length)))


def _bilinear(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    """Emit a bilinear resize of the stored values, so that a tie goes away from stored zero."""
    attrs, image = lowering.node.attrs, lowering.channels_last(x.name)
    for subscripts, length, size in zip(("nhwc,oh->nowc", "nhwc,ow->nhoc"), nhwc(attrs, x.shape)[1:3], attrs["size"]):
        weights = lowering.constant(_ten_bit_weights(attrs["coordinates"], length, size))
        image = lowering.emit(Accumulate(subscripts), image, weights, lowering.constant(0))
    if x.scale == y.scale:
        stored = lowering.apply("rounding_shift", image, lowering.constant(20))
        result = lowering.apply("sub", stored, lowering.constant(x.zero_point))
    else:
        result = lowering.rescale(
            lowering.apply("sub", image, lowering.constant(x.zero_point << 20)), x.scale / y.scale / 2**20
        )
    lowering.store(lowering.channels_back(result), y)


KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(("logistic", "tanh", "exp", "gelu"), _tabled(_in_float32)),
    "hard_swish": _tabled(_hard_swish),
    "rsqrt": _tabled(_rsqrt),
    "abs": _abs,
    "log_softmax": _log_softmax,
    "mean": _mean,
    "resize_bilinear": _bilinear,
}
