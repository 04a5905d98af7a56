"""Every source of legal error. A rule gives the output steps that it can add to the half step of rounding."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from difftest.graph import INTEGER_RANGE, Array, Node, Tensor
from difftest.ops import conv
from difftest.oracle.intervals import Interval

U = 2.0**-24
"""The relative error of one float32 operation."""

BASE = 5e-4
"""Steps that float32 costs the last division by the scale and the addition of an 8-bit zero point, with margin."""


@dataclass(frozen=True)
class Site:
    """One output of one node. `size` is the magnitude of each element of its real result."""

    node: Node
    inputs: Sequence[Tensor]
    operands: Sequence[Interval]
    output: Tensor
    size: Array

    def peak(self, position: int) -> float:
        """The largest magnitude that arithmetic on an input meets.

        For 8 bits that is the type's whole span: kernels may multiply stored values and subtract zero points later.
        """
        tensor, (lo, hi) = self.inputs[position], self.operands[position]
        if tensor.quantization and tensor.dtype in ("int8", "uint8"):
            return 255 * max(tensor.quantization.scale)
        return max(-float(lo.min()), float(hi.max()))

    @property
    def is_integer(self) -> bool:
        return all(tensor.quantization for tensor in (*self.inputs, self.output))

    @property
    def multipliers(self) -> list[Any]:
        """The factors by which an integer kernel may rescale to the output. One per channel broadcasts against it."""
        node, x, y = self.node, self.inputs[0], self.output
        if node.op in conv.OPERATORS:
            scales = np.ravel(self.inputs[1].scale)
            return [x.scale / y.scale * (scales[:, None, None] if node.attrs.get("channels_first") else scales)]
        ratios = [tensor.scale / y.scale for tensor in self.inputs]
        if node.op in ("mul", "prelu"):
            product = ratios[0] * self.inputs[1].scale
            return [product] if node.op == "mul" else [product, ratios[0]]
        return ratios


Rule = Callable[[Site], Any]


def _products(site: Site) -> tuple[Any, int]:
    weights = site.inputs[1]
    length = math.prod(weights.shape) // weights.shape[conv.weight_axis(site.node)]
    # Stored weights are at most half their type's span from its middle, to which kernels move the zero point.
    weight = site.peak(1) / 2 if weights.quantization else site.peak(1)
    return site.peak(0) * weight * length + (site.peak(2) if len(site.inputs) > 2 else 0.0), length


def _softmax_terms(site: Site) -> tuple[Any, int]:
    """An absolute error in a logit is a relative one in the result, and exp itself is good to a few U."""
    return site.size * (site.peak(0) + 4) + 1 / 8, site.inputs[0].shape[site.node.attrs["axis"]]


_TERMS: dict[str, Callable[[Site], tuple[Any, int]]] = {
    **dict.fromkeys(conv.OPERATORS, _products),
    **dict.fromkeys(("add", "sub"), lambda site: (site.peak(0) + site.peak(1), 0)),
    "mul": lambda site: (site.peak(0) * site.peak(1), 0),
    "prelu": lambda site: (site.peak(0) * max(1.0, site.peak(1)), 0),
    "average_pool_2d": lambda site: (site.peak(0), math.prod(site.node.attrs["kernel"])),
    "logistic": lambda site: (site.peak(0) / 4 + 1, 0),
    "softmax": _softmax_terms,
}


def float32(site: Site) -> Any:
    """U (8 S + K |y| / 2), for K terms whose magnitudes add up to S."""
    terms = _TERMS.get(site.node.op)
    magnitude, count = terms(site) if terms else (max(map(site.peak, range(len(site.inputs)))), 0)
    return U / site.output.scale * (8 * magnitude + count / 2 * site.size if count else 8 * magnitude)


def double_rounding(site: Site) -> Any:
    """With M = m 2^-shift and m in [0.5, 1), x m is rounded before the shift rounds again: 2^-(shift + 1).

    M of 0.5 or more needs no shift. Kernels may compute M in float32, so at a power of two the larger slack holds.
    """
    slack = 0.0
    for multiplier in site.multipliers:
        exponent = np.minimum(np.frexp(multiplier * (1 + 4 * U))[1], -1)
        slack = np.maximum(slack, np.ldexp(0.5, exponent) * (multiplier * (1 - 4 * U) < 0.5))
    return slack


def shifted_add(site: Site) -> Any:
    """Both operands are rounded, twice, to units of 2^-19 of the larger scale, and so is their sum."""
    return 3 * 2.0**-19 * max(map(np.max, site.multipliers))


def summed_powers(site: Site) -> Any:
    """Integer softmax rounds each of a row's n powers to 2^-19 before it adds them, and their sum is at least 1."""
    return site.size / site.output.scale * site.inputs[0].shape[site.node.attrs["axis"]] * 2.0**-20


def _reach(site: Site, position: int) -> Any:
    """How far each element of an input lies from its zero point, in its own steps."""
    lo, hi = site.operands[position]
    return np.maximum(-lo, hi) / site.inputs[position].scale


def eight_bit_multiplier(site: Site) -> Any:
    """XNNPACK's requantize keeps 8 fraction bits of M."""
    (multiplier,) = site.multipliers
    return (np.abs(np.rint(256 * multiplier) / 256 - multiplier) + 4 * U * multiplier) * _reach(site, 0)


def twenty_bit_multipliers(site: Site) -> Any:
    """XNNPACK's add keeps 20 bits of the larger of its two multipliers."""
    lowest, highest = INTEGER_RANGE[site.inputs[0].dtype]
    return (highest - lowest) * 2.0**-20 * max(map(np.max, site.multipliers))


def short_multiplier(bits: int) -> Rule:
    """A multiplier with `bits` significant bits, the sign included, is off by at most 2^-(bits - 1) of itself."""

    def rule(site: Site) -> Any:
        size = site.size + (site.peak(0) + site.peak(1) if site.node.op in ("add", "sub") else 0.0)
        return size / site.output.scale * 2.0 ** (1 - bits)

    return rule


def truncation(site: Site) -> Any:
    """Dropping the fraction loses up to a whole step. Legal only where a hardware profile declares it."""
    return 0.5
