"""Kernels on one tensor: a rescale, a table, or softmax's sequence of both."""

import numpy as np

from difftest.graph import Array, Node, Tensor
from difftest.npu.fixed_point import INT32_MAX, INT32_MIN, exponential, quantize_multiplier, rescale
from difftest.npu.hardware import Hardware
from difftest.npu.program import Kernel, Lowering, Register
from difftest.npu.steps import Offset, Reduce, Table
from difftest.ops import operators_where
from difftest.ops.evaluate import apply_pointwise

SUM_INTEGER_BITS = 12
"""Softmax adds its powers in a format with this many integer bits, which limits the length of a row."""

_ONLY_RESCALED = operators_where(lambda op: op.converts or op.clamps)

TABLES = frozenset(operators_where(lambda op: op.pointwise)) - {*_ONLY_RESCALED, "leaky_relu"}
"""The operators whose kernel is a lookup table. A new pointwise operator is one of them."""

NEVER_RESCALED = frozenset({*TABLES, "softmax", "average_pool_2d", "arg_max", "cast"})
"""The operators whose kernels have no step that depends on a profile's rounding."""


def _requantize(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    lowering.store(lowering.converted(x, y), y)


def _leaky_relu(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    alpha, centred = lowering.node.attrs["alpha"], lowering.centred(x)
    negative = lowering.rescale(centred, lowering.ratio(x.scale, abs(alpha), y))
    if alpha < 0:
        negative = lowering.apply("sub", lowering.constant(0), negative)
    lowering.store(lowering.apply("select_by_sign", centred, negative, lowering.converted(x, y)), y)


def table_knots(node: Node, x: Tensor, y: Tensor, gap: int) -> Array:
    """Compute a lookup table's entries: the node's exact results, in output steps and without the zero point.

    The inputs are the type's minimum and every 2^`gap` values from there, up to one past its range.
    """
    lowest, highest = x.type.range
    with np.errstate(all="ignore"):
        real = apply_pointwise(node, x.real(np.arange(lowest, highest + 2, 1 << gap)))
        return np.clip(np.nan_to_num(real / y.scale), -(2**17), 2**17)


def table_gap(x: Tensor, hardware: Hardware) -> int:
    """The base-2 logarithm of the distance between a table's entries. It is 0 if every input has its own."""
    return max(0, ((x.type.span + 1) // hardware.table_entries).bit_length() - 1)


def _table(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    """Look each input up in a table, which is computed when the graph is compiled."""
    gap = table_gap(x, lowering.hardware)
    steps = table_knots(lowering.node, x, y, gap)
    entries = np.trunc(steps + np.copysign(0.5, steps)).astype(np.int64)
    lowering.store(lowering.emit(Table(entries, x.type.lowest, gap), x.name), y)


def powers(lowering: Lowering, x: Tensor) -> tuple[Register, Register, Register]:
    """Emit softmax's first half. It gives x less its row's maximum, exp of that in Q0.31, and their sum in Q12.19."""
    axis = lowering.node.attrs["axis"]
    gain = lowering.node.attrs.get("beta", 1.0) * x.scale
    below = np.arange(-255, 1)
    if lowering.hardware.methods == "litert":  # in Q5.26, and 0 where that might overflow
        multiplier, shift = quantize_multiplier(min(gain * 2**26, 2**30 - 1), 32)
        series = exponential(rescale(below, multiplier, shift, "double"))
        entries = np.where(below >= -np.floor(31 * 2.0 ** (26 - shift)), series, 0)
    else:
        entries = np.minimum(np.rint(np.exp(below * gain) * 2**31), INT32_MAX).astype(np.int64)
    below_max = lowering.apply("sub", x.name, lowering.emit(Reduce(np.maximum, axis, keep=True), x.name))
    looked_up = lowering.emit(Table(entries, -255), below_max)
    terms = lowering.apply("rounding_shift", looked_up, lowering.constant(SUM_INTEGER_BITS))
    return below_max, looked_up, lowering.emit(Reduce(np.add, axis, keep=True), terms)


def normalized(lowering: Lowering, total: Register) -> tuple[Register, Register]:
    """Split a sum into (leading zeros, fraction in Q0.31), with total = (1 + fraction) 2^(SUM_INTEGER_BITS - zeros)."""
    zeros = lowering.apply("count_leading_zeros", total)
    return zeros, lowering.apply("sub", lowering.apply("shift_left", total, zeros), lowering.constant(INT32_MIN))


def _reciprocal(lowering: Lowering, fraction: Register) -> Register:
    """Emit 1 / (1 + fraction) in Q0.31: three Newton steps in Q2.29, from the best linear start, 48/17 - 32/17 d."""
    apply, constant = lowering.apply, lowering.constant
    half = lowering.emit(Offset(1 << 30), apply("rounding_shift", lowering.emit(Offset(-1), fraction), constant(1)))
    x = lowering.emit(Offset(round(48 / 17 * 2**29)), apply("high_multiply", half, constant(round(-32 / 17 * 2**29))))
    for _ in range(3):
        error = apply("sub", constant(1 << 29), apply("high_multiply", half, x))
        x = apply("add", x, apply("saturating_shift_left", apply("high_multiply", x, error), constant(2)))
    return apply("saturating_shift_left", x, constant(1))


def _softmax(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    apply = lowering.apply
    _, looked_up, total = powers(lowering, x)
    zeros, fraction = normalized(lowering, total)
    scaled = apply("high_multiply", _reciprocal(lowering, fraction), looked_up)
    lowering.store(
        apply("rounding_shift", scaled, apply("sub", lowering.constant(SUM_INTEGER_BITS + 31 - 8), zeros)), y
    )


def _log_softmax(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    """Emit x - max - log(sum), in units of 2^-16. The logarithm is a table of the sum's top 12 fraction bits."""
    apply, constant = lowering.apply, lowering.constant
    below_max, _, total = powers(lowering, x)
    zeros, fraction = normalized(lowering, total)

    def table(real: Array, first: int, index: Register) -> Register:
        return lowering.emit(Table(np.rint(real * 2**16).astype(np.int64), first), index)

    whole = table((SUM_INTEGER_BITS - np.arange(33)) * np.log(2), 0, zeros)
    part = table(np.log1p((np.arange(4096) + 0.5) / 4096), 0, apply("shift_right", fraction, constant(19)))
    result = apply("sub", table(np.arange(-255, 1) * x.scale, -255, below_max), apply("add", whole, part))
    lowering.store(lowering.rescale(result, 2.0**-16 / y.scale), y)


def _cast(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    lowering.emit(Offset(0), x.name, result=y.name)


KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(_ONLY_RESCALED, _requantize),
    **dict.fromkeys(TABLES, _table),
    "leaky_relu": _leaky_relu,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "cast": _cast,
}
