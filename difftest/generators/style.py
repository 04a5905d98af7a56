"""What is drawn once for a whole graph, and how it shapes each tensor's type and parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from difftest.generators import numbers
from difftest.generators.choices import Choices
from difftest.generators.config import GeneratorConfig
from difftest.generators.numbers import log_uniform
from difftest.graph import INTEGER_RANGE, Array, Quantization, Shape

HALF_OPS = frozenset(
    (
        *("quantize", "dequantize", "relu", "relu6", "clip", "logistic", "tanh", "add", "sub", "mul", "minimum"),
        *("maximum", "conv_2d", "fully_connected", "average_pool_2d", "max_pool_2d", "concatenation", "split"),
        *("reshape", "transpose", "pad", "slice", "gather"),
    )
)
"""What a graph with float16 scales is made of. The results of the rest overflow, or are too coarse to judge."""


@dataclass(frozen=True)
class Style:
    """A `portable` graph obeys TFLite's quantization rules. Any other uses the freedom that ONNX gives.

    `dtype` is that of most activations, and `types` those that may be mixed in. `extreme` is about scales, `large`
    about shapes, and `exotic` about types: 4 bits, blocks, scales along any axis. A `symmetric` graph has each zero
    point in the middle of its type, and a `half` one has float16 for scales and real values.
    """

    portable: bool
    dtype: str
    types: Sequence[str]
    extreme: bool = False
    large: bool = False
    exotic: bool = False
    symmetric: bool = False
    half: bool = False
    config: GeneratorConfig = field(default_factory=GeneratorConfig)

    @property
    def float_type(self) -> str:
        return "float16" if self.half else "float32"

    def fitted(self, quantization: Quantization, dtype: str) -> Quantization:
        """Where the zero point must move to the middle, the range grows to hold the same values."""
        if self.symmetric or (self.portable and dtype == "int16"):
            lowest, highest = INTEGER_RANGE[dtype]
            middle = (lowest + highest + 1) // 2
            growth = 1 + abs(quantization.zero_point[0] - middle) / (middle - lowest)
            quantization = Quantization.per_tensor(quantization.scale[0] * growth, middle)
        return self.stored(quantization)

    def stored(self, quantization: Quantization) -> Quantization:
        if not self.half:
            return quantization
        return replace(quantization, half=True).holding(np.clip(quantization.scale, 2.0**-14, 128))

    def for_input(self, rng: Generator, dtype: str) -> Quantization:
        quantization = self.fitted(numbers.input_parameters(rng, dtype), dtype)
        if self.extreme and rng.random() < 0.3:
            return self._pushed(rng, quantization, *((1e-7, 1e-2) if rng.random() < 0.6 else (10, 1e4)))
        return quantization

    def for_output(self, rng: Generator, real: Array, dtype: str) -> Quantization:
        """An extreme one mostly saturates, through a huge multiplier, and now and then gives only its zero point."""
        quantization = self.fitted(numbers.calibrated(rng, real[: numbers.CALIBRATION_SAMPLES], dtype), dtype)
        if self.extreme and rng.random() < 0.3:
            return self._pushed(rng, quantization, *((1e-8, 0.1) if rng.random() < 0.85 else (30, 1e10)))
        return quantization

    def _pushed(self, rng: Generator, quantization: Quantization, least: float, most: float) -> Quantization:
        if not self.portable and rng.random() < 0.3:
            return quantization.holding(-quantization.scale[0])
        return quantization.holding(np.clip(quantization.scale[0] * log_uniform(rng, least, most), *numbers.SCALES))


def spread(choose: Choices, rng: Generator, q: Quantization, dtype: str, shape: Shape) -> Quantization:
    """Parameters near those of `q`, along any axis or in blocks. Zero points of 0 stay so."""
    axis = choose.integer(0, len(shape) - 1)
    block = choose.pick((2, 3, 4, 16, 32)) if choose.chance(0.4) else 0
    wide = replace(q, axis=axis, block=block if block <= shape[axis] else 0)
    count, (lowest, highest) = wide.grid(shape), INTEGER_RANGE[dtype]
    moved = rng.integers(-1, 2, count) * ((highest - lowest) // 15) if q.zero_point[0] else np.zeros(count, int)
    return wide.holding(q.scale[0] * rng.uniform(0.7, 2, count), np.clip(q.zero_point[0] + moved, lowest, highest))
