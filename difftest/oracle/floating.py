"""The slack of computing in floating point, which every target is allowed."""

import math
from collections.abc import Callable
from typing import Any

from difftest.graph import Tensor
from difftest.ops import conv, operator_of
from difftest.oracle.site import Site, U

BASE = 5e-4
"""The float32 error, in steps and with margin, of the last division by the scale and of adding an 8-bit zero point."""

WIDE_BASE = 4 * 65536 * U
"""What BASE is for 8 bits, for a 16-bit output."""

HALF_ROUNDING = 2.0**-11
"""The relative error of dividing by a scale in float16."""

Terms = tuple[Any, int]
"""(S, K): the result is made of K terms whose magnitudes add up to S."""


def _products(site: Site) -> Terms:
    """The terms of a convolution or a matrix product."""
    weights, attrs = site.inputs[1], site.node.attrs
    length = conv.reduction_length(site.node, weights.shape)
    # Stored weights are at most half their type's span from its middle, to which kernels move the zero point.
    weight = abs(attrs.get("alpha", 1)) * site.peak(1) / (2 if weights.quantization else 1)
    bias = abs(attrs.get("beta", 1)) * site.peak(2) if len(site.inputs) > 2 else 0.0
    # Errors of either sign cancel in a long sum: beyond 64 terms S grows with their square root.
    return site.peak(0) * weight * min(length, 8 * math.sqrt(length)) + bias, length


def _softmax(site: Site) -> Terms:
    """The terms of a softmax. An absolute error in a logit is a relative one in the result; exp is good to a few U."""
    return site.size * (site.node.attrs["beta"] * site.peak(0) + 4) + 1 / 8, site.count


_TERMS: dict[str, Callable[[Site], Terms]] = {
    **dict.fromkeys(("add", "sub"), lambda site: (site.peak(0) + site.peak(1), 0)),
    "mul": lambda site: (site.peak(0) * site.peak(1), 0),
    "prelu": lambda site: (site.peak(0) * max(1.0, site.peak(1)), 0),
    "leaky_relu": lambda site: (site.peak(0) * max(1.0, abs(site.node.attrs["alpha"])), 0),
    "squared_difference": lambda site: ((site.peak(0) + site.peak(1)) ** 2, 0),
    "average_pool_2d": lambda site: (site.peak(0), math.prod(site.node.attrs["kernel"])),
    "mean": lambda site: (site.peak(0), site.count),
    "sum": lambda site: (site.peak(0) * site.count, site.count),
    # A coordinate is off by U times the image's size, which moves the result by that share of the input's span.
    "resize_bilinear": lambda site: (site.peak(0) * sum(site.inputs[0].shape[1:]), 0),
    # Polynomial approximations of these are good to about 1e-6, absolute or relative.
    "logistic": lambda site: (site.peak(0) / 4 + 1, 0),
    **dict.fromkeys(("tanh", "gelu", "hard_swish"), lambda site: (2 * site.peak(0) + 2, 0)),
    "exp": lambda site: (site.size * (site.peak(0) + 4), 0),
    "pow": lambda site: (16 * site.size * (1 + site.peak(1)), 0),
    **dict.fromkeys(("div", "sqrt", "rsqrt"), lambda site: (4 * site.size, 0)),
    "softmax": _softmax,
    "log_softmax": lambda site: (site.peak(0) + site.size + 4 + site.count / 16, 0),
    **dict.fromkeys(("ceil", "floor"), lambda site: (site.size, 0)),
    "arg_max": lambda site: (0.0, 0),
}
"""The terms of the operators that need a rule of their own."""


def _terms(site: Site) -> Terms:
    """Find the terms of any node. Without a rule, a result is taken to be as large as the largest input."""
    if operator_of(site.node).sums_products:
        return _products(site)
    if rule := _TERMS.get(site.node.op):
        return rule(site)
    return max(map(site.peak, range(len(site.inputs)))), 0


def floating_point(site: Site) -> Any:
    """The error of computing a node in floating point, in output steps: U (8 S + K |y| / 2). See `Terms`.

    Float16 takes the place of float32 where a tensor or a scale is held in it.
    """
    if site.output.dtype == "int32" and operator_of(site.node).sums_products:
        return U * site.steps  # an accumulator, which is exact
    magnitude, count = _terms(site)
    error = U * (8 * magnitude + count / 2 * site.size if count else 8 * magnitude)
    if any(t.dtype == "float16" or (t.quantization and t.quantization.half) for t in (*site.inputs, site.output)):
        error = error + 2.0**-11 * (4 * site.size + magnitude)  # the operands are rounded to float16 too
    return error / site.output.step


def dequantization_error(tensor: Tensor) -> Any:
    """The real error of dequantizing the tensor in float32.

    stored * scale - zero point * scale need not give an exact zero or an exact whole number.
    """
    return 8 * U * min(tensor.type.span, 65535) * tensor.step
