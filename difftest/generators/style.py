"""What is drawn once for a whole graph, and how it shapes each tensor's type and parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from difftest.formats import PORTABLE
from difftest.formats.constraints import Constraints
from difftest.generators import numbers
from difftest.generators.choices import Choices
from difftest.generators.config import GeneratorConfig
from difftest.generators.numbers import log_uniform
from difftest.graph import DTYPES, Array, Quantization, Shape

_UNCONSTRAINED = Constraints()


@dataclass(frozen=True, kw_only=True)
class Style:
    """The choices that are drawn once and hold for a whole graph."""

    portable: bool
    """Whether the graph obeys TFLite's quantization rules. Any other graph uses the freedom that ONNX gives."""
    dtype: str
    """The type of most activations."""
    types: Sequence[str]
    """The types that may be mixed in."""
    extreme: bool = False
    """Whether some scales are very large, very small or negative."""
    large: bool = False
    """Whether some shapes and kernels are large."""
    exotic: bool = False
    """Whether it may have 4-bit and mixed types, and scales in blocks or along any axis."""
    symmetric: bool = False
    """Whether each activation's zero point lies in the middle of its type."""
    half: bool = False
    """Whether scales and real values are float16."""
    config: GeneratorConfig = field(default_factory=GeneratorConfig)

    @property
    def constraints(self) -> Constraints:
        """The rules that the graph must obey."""
        return PORTABLE if self.portable else _UNCONSTRAINED

    @property
    def freely_exotic(self) -> bool:
        """Whether forms that only ONNX has are allowed, such as 4-bit activations or scales in blocks."""
        return self.exotic and not self.portable

    @property
    def float_type(self) -> str:
        return "float16" if self.half else "float32"

    def fitted(self, quantization: Quantization, dtype: str) -> Quantization:
        """Adapt an activation's parameters to this style.

        Where the zero point must move to the middle of the type, the scale grows so that the same values still fit.
        """
        if self.symmetric or self.constraints.is_symmetric(dtype):
            lowest, middle = DTYPES[dtype].lowest, DTYPES[dtype].middle
            growth = 1 + abs(quantization.zero_point[0] - middle) / (middle - lowest)
            quantization = Quantization.per_tensor(quantization.scale[0] * growth, middle)
        return self.stored(quantization)

    def stored(self, quantization: Quantization) -> Quantization:
        """The parameters as this style stores them: unchanged, or with scales limited and rounded to float16."""
        if not self.half:
            return quantization
        return replace(quantization, half=True).holding(np.clip(quantization.scale, 2.0**-14, 128))

    def for_input(self, rng: Generator, dtype: str) -> Quantization:
        """Draw an input's parameters."""
        quantization = self.fitted(numbers.input_parameters(rng, dtype), dtype)
        if self.extreme and rng.random() < 0.3:
            least, most = (1e-7, 1e-2) if rng.random() < 0.6 else (10, 1e4)
            return self._made_extreme(rng, quantization, least, most)
        return quantization

    def for_output(self, rng: Generator, real: Array, dtype: str) -> Quantization:
        """Draw an output's parameters, calibrated on its `real` values.

        An extreme output mostly saturates, through a huge multiplier, and now and then gives only its zero point.
        """
        quantization = self.fitted(numbers.calibrated(rng, real[: numbers.CALIBRATION_SAMPLES], dtype), dtype)
        if self.extreme and rng.random() < 0.3:
            least, most = (1e-8, 0.1) if rng.random() < 0.85 else (30, 1e10)
            return self._made_extreme(rng, quantization, least, most)
        return quantization

    def _made_extreme(self, rng: Generator, quantization: Quantization, least: float, most: float) -> Quantization:
        """Multiply the scale by a factor from `least` to `most`. If the graph is not portable, perhaps negate it."""
        if not self.portable and rng.random() < 0.3:
            return quantization.holding(-quantization.scale[0])
        return quantization.holding(np.clip(quantization.scale[0] * log_uniform(rng, least, most), *numbers.SCALES))


def spread(choose: Choices, rng: Generator, q: Quantization, dtype: str, shape: Shape) -> Quantization:
    """Turn per-tensor parameters into many near them, along a random axis or in blocks. A zero point of 0 stays 0."""
    axis = choose.integer(0, len(shape) - 1)
    block = choose.pick((2, 3, 4, 16, 32)) if choose.chance(0.4) else 0
    wide = replace(q, axis=axis, block=block if block <= shape[axis] else 0)
    grid, integers = wide.grid(shape), DTYPES[dtype]
    zero_points = np.full(grid, q.zero_point[0])
    if q.zero_point[0]:
        zero_points += rng.integers(-1, 2, grid) * (integers.span // 15)
    return wide.holding(q.scale[0] * rng.uniform(0.7, 2, grid), integers.clamp(zero_points))
