"""The slack of computing in floating point, which every target is allowed."""

import math
from collections.abc import Callable
from typing import Any

from difftest.graph import INTEGER_RANGE, Tensor
from difftest.ops import conv
from difftest.oracle.site import Site, U

BASE = 5e-4
"""Steps that float32 costs the last division by the scale and the addition of an 8-bit zero point, with margin."""

WIDE_BASE = 4 * 65536 * U
"""The same for 16 bits."""

HALF_ROUNDING = 2.0**-11
"""The relative error of dividing by a scale in float16."""

STEEP = ("ceil", "floor", "sqrt", "rsqrt", "pow")
"""These jump, or have an infinite slope, so the error of their input is carried through them."""

Terms = tuple[Any, int]
"""(S, K): the result is made of K terms whose magnitudes add up to S."""


def _products(site: Site) -> Terms:
    weights, attrs = site.inputs[1], site.node.attrs
    length = conv.reduction_length(site.node, weights.shape)
    # Stored weights are at most half their type's span from its middle, to which kernels move the zero point.
    weight = abs(attrs.get("alpha", 1)) * site.peak(1) / (2 if weights.quantization else 1)
    bias = abs(attrs.get("beta", 1)) * site.peak(2) if len(site.inputs) > 2 else 0.0
    # Errors of either sign cancel in a long sum: beyond 64 terms S grows with their square root.
    return site.peak(0) * weight * min(length, 8 * math.sqrt(length)) + bias, length


def _softmax(site: Site) -> Terms:
    """An absolute error in a logit is a relative one in the result, and exp itself is good to a few U."""
    return site.size * (site.node.attrs["beta"] * site.peak(0) + 4) + 1 / 8, site.count


_TERMS: dict[str, Callable[[Site], Terms]] = {
    **dict.fromkeys(conv.OPERATORS, _products),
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


def floating_point(site: Site) -> Any:
    """U (8 S + K |y| / 2), in steps. Float16 takes the place of float32 where a tensor or a scale is held in it."""
    if site.output.dtype == "int32" and site.node.op in conv.OPERATORS:
        return U * site.steps  # an accumulator, which is exact
    terms = _TERMS.get(site.node.op)
    magnitude, count = terms(site) if terms else (max(map(site.peak, range(len(site.inputs)))), 0)
    error = U * (8 * magnitude + count / 2 * site.size if count else 8 * magnitude)
    if any(t.dtype == "float16" or (t.quantization and t.quantization.half) for t in (*site.inputs, site.output)):
        error = error + 2.0**-11 * (4 * site.size + magnitude)  # the operands are rounded to float16 too
    return error / site.output.step


def dequantization_error(tensor: Tensor) -> Any:
    """stored * scale - zero point * scale, in float32, need not give an exact zero or an exact whole number."""
    lowest, highest = INTEGER_RANGE[tensor.dtype]
    return 8 * U * min(highest - lowest, 65535) * tensor.step
