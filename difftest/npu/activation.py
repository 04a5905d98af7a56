"""Kernels on one tensor: a rescale, a table, or softmax's sequence of both."""

from collections.abc import Callable

import numpy as np

from difftest.formats.tflite.rules import probability_parameters
from difftest.graph import INTEGER_RANGE, Tensor
from difftest.npu.fixed_point import INT32_MAX, INT32_MIN
from difftest.npu.program import Lowering, Register
from difftest.npu.steps import Offset, Reduce, Table
from difftest.results.errors import Unsupported

SUM_INTEGER_BITS = 12
"""Softmax adds its powers in a format with this many integer bits, which limits the length of a row."""


def _requantize(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    lowering.store(lowering.converted(x, y), y, activation=lowering.node.op)


def _logistic(lowering: Lowering, y: Tensor, x: Tensor) -> None:
    lowest, highest = INTEGER_RANGE[x.dtype]
    real = np.exp(-np.logaddexp(0, -x.real(np.arange(lowest, highest + 1))))
    entries = np.minimum(np.floor(real / y.scale + 0.5), 2**16).astype(np.int64)
    lowering.store(lowering.emit(Table(entries, lowest), x.name), y)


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
    axis, apply, constant = lowering.node.attrs["axis"], lowering.apply, lowering.constant
    if y.quantization != probability_parameters(y.dtype):
        raise Unsupported("softmax must give scale 1/256, with the type's minimum as zero point")
    if x.shape[axis] >= 1 << SUM_INTEGER_BITS:
        raise Unsupported(f"a softmax row must be shorter than {1 << SUM_INTEGER_BITS}")
    entries = np.minimum(np.rint(np.exp(np.arange(-255, 1) * x.scale) * 2**31), INT32_MAX).astype(np.int64)
    below_max = apply("sub", x.name, lowering.emit(Reduce(np.maximum, axis, keep=True), x.name))
    powers = lowering.emit(Table(entries, -255), below_max)
    total = lowering.emit(Reduce(np.add, axis, keep=True), apply("rounding_shift", powers, constant(SUM_INTEGER_BITS)))
    zeros = apply("count_leading_zeros", total)
    fraction = apply("sub", apply("shift_left", total, zeros), constant(INT32_MIN))
    scaled = apply("high_multiply", _reciprocal(lowering, fraction), powers)
    lowering.store(apply("rounding_shift", scaled, apply("sub", constant(SUM_INTEGER_BITS + 31 - 8), zeros)), y)


KERNELS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(("relu", "relu6", "quantize", "dequantize"), _requantize),
    "logistic": _logistic,
    "softmax": _softmax,
}
