"""Kernels on one tensor: a rescale, a table, or softmax's sequence of both."""

import numpy as np

from difftest.formats.tflite.rules import fixed_parameters
from difftest.graph import INTEGER_RANGE, Array, Tensor
from difftest.npu.fixed_point import INT32_MAX, INT32_MIN
from difftest.npu.program import Kernel, Lowering, Register
from difftest.npu.steps import Offset, Reduce, Table
from difftest.ops.activation import FUNCTIONS
from difftest.ops.operator import ACTIVATION_RANGE
from difftest.results.errors import Unsupported

SUM_INTEGER_BITS = 12
"""Softmax adds its powers in a format with this many integer bits, which limits the length of a row."""


_CLAMPS = ("quantize", "dequantize", "relu", "relu6", "clip")
_TABLES = FUNCTIONS.keys() - {*_CLAMPS, "leaky_relu"}
NEVER_RESCALED = frozenset({*_TABLES, "softmax", "average_pool_2d", "arg_max", "cast"})
"""The operators whose kernels have no step that depends on a profile's rounding."""


def _requantize(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    node = lowering.node
    limits = (node.attrs["lowest"], node.attrs["highest"]) if node.op == "clip" else ACTIVATION_RANGE.get(node.op)
    lowering.store(lowering.converted(x, y), y, limits)


def _leaky_relu(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    alpha, centred = lowering.node.attrs["alpha"], lowering.centred(x)
    negative = lowering.rescale(
        lowering.apply("mul", centred, lowering.constant(np.sign(alpha))), abs(alpha) * x.scale / y.scale
    )
    lowering.store(lowering.apply("select_by_sign", centred, negative, lowering.converted(x, y)), y)


def _table(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    """One entry per input value, computed when the graph is compiled."""
    lowest, highest = INTEGER_RANGE[x.dtype]
    with np.errstate(all="ignore"):
        real = FUNCTIONS[lowering.node.op].apply(x.real(np.arange(lowest, highest + 1)), **lowering.node.attrs)
        steps = np.clip(np.nan_to_num(real / y.scale), -(2**16), 2**16)
    lowering.store(lowering.emit(Table(np.trunc(steps + np.copysign(0.5, steps)).astype(np.int64), lowest), x.name), y)


def _powers(lowering: Lowering, x: Tensor) -> tuple[Register, Register, Register]:
    """x less its row's maximum, exp of that in Q0.31, and their sum in Q12.19."""
    axis, beta = lowering.node.attrs["axis"], lowering.node.attrs.get("beta", 1.0)
    if x.shape[axis] >= 1 << SUM_INTEGER_BITS:
        raise Unsupported(f"a softmax row must be shorter than {1 << SUM_INTEGER_BITS}")
    entries = np.minimum(np.rint(np.exp(np.arange(-255, 1) * beta * x.scale) * 2**31), INT32_MAX).astype(np.int64)
    below_max = lowering.apply("sub", x.name, lowering.emit(Reduce(np.maximum, axis, keep=True), x.name))
    powers = lowering.emit(Table(entries, -255), below_max)
    terms = lowering.apply("rounding_shift", powers, lowering.constant(SUM_INTEGER_BITS))
    return below_max, powers, lowering.emit(Reduce(np.add, axis, keep=True), terms)


def _normalized(lowering: Lowering, total: Register) -> tuple[Register, Register]:
    """(zeros, fraction in Q0.31), with total = (1 + fraction) 2^(SUM_INTEGER_BITS - zeros)."""
    zeros = lowering.apply("count_leading_zeros", total)
    return zeros, lowering.apply("sub", lowering.apply("shift_left", total, zeros), lowering.constant(INT32_MIN))


def _reciprocal(lowering: Lowering, fraction: Register) -> Register:
    """1 / (1 + fraction) in Q0.31: three Newton steps in Q2.29, from the best linear start, 48/17 - 32/17 d."""
    apply, constant = lowering.apply, lowering.constant
    half = lowering.emit(Offset(1 << 30), apply("rounding_shift", lowering.emit(Offset(-1), fraction), constant(1)))
    x = lowering.emit(Offset(round(48 / 17 * 2**29)), apply("high_multiply", half, constant(round(-32 / 17 * 2**29))))
    for _ in range(3):
        error = apply("sub", constant(1 << 29), apply("high_multiply", half, x))
        x = apply("add", x, apply("saturating_shift_left", apply("high_multiply", x, error), constant(2)))
    return apply("saturating_shift_left", x, constant(1))


def _softmax(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    apply = lowering.apply
    if y.quantization != fixed_parameters("softmax", y.dtype):
        raise Unsupported("softmax must give scale 1/256, with the type's minimum as zero point")
    _, powers, total = _powers(lowering, x)
    zeros, fraction = _normalized(lowering, total)
    scaled = apply("high_multiply", _reciprocal(lowering, fraction), powers)
    lowering.store(
        apply("rounding_shift", scaled, apply("sub", lowering.constant(SUM_INTEGER_BITS + 31 - 8), zeros)), y
    )


def _log_softmax(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    """x - max - log(sum), in units of 2^-16. The logarithm is a table of the sum's top 12 fraction bits."""
    apply, constant = lowering.apply, lowering.constant
    if x.scale > 64:
        raise Unsupported("log_softmax takes input scales up to 64")
    below_max, _, total = _powers(lowering, x)
    zeros, fraction = _normalized(lowering, total)

    def table(real: Array, first: int, index: Register) -> Register:
        return lowering.emit(Table(np.rint(real * 2**16).astype(np.int64), first), index)

    whole = table((SUM_INTEGER_BITS - np.arange(33)) * np.log(2), 0, zeros)
    part = table(np.log1p((np.arange(4096) + 0.5) / 4096), 0, apply("shift_right", fraction, constant(19)))
    result = apply("sub", table(np.arange(-255, 1) * x.scale, -255, below_max), apply("add", whole, part))
    lowering.store(lowering.rescale(result, 2.0**-16 / y.scale), y)


def _cast(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    lowering.emit(Offset(0), x.name, result=y.name)


KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(_CLAMPS, _requantize),
    **dict.fromkeys(_TABLES, _table),
    "leaky_relu": _leaky_relu,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "cast": _cast,
}
