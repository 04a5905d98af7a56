"""Tensors, and the map between their stored and real values."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

INTEGER_RANGE = {
    name: (int(np.iinfo(name).min), int(np.iinfo(name).max)) for name in ("int8", "uint8", "int16", "uint16", "int32")
}
DTYPES = (*INTEGER_RANGE, "float32")


@dataclass(frozen=True)
class Quantization:
    """real = (stored - zero_point) * scale, with one pair for the tensor or one for each index along `axis`."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int | None = None

    @staticmethod
    def per_tensor(scale: float, zero_point: int) -> "Quantization":
        """Both formats store scales as float32, so the graph holds the same value."""
        return Quantization((float(np.float32(scale)),), (zero_point,))

    @staticmethod
    def symmetric(scales: Array, axis: int | None) -> "Quantization":
        return Quantization(tuple(scales.astype(np.float32).tolist()), (0,) * len(scales), axis)


@dataclass(frozen=True, eq=False)
class Tensor:
    """Quantized when it has `quantization`, else a plain integer or float. A constant has `data`."""

    name: str
    dtype: str
    shape: Shape
    quantization: Quantization | None = None
    data: Array | None = None

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"

    @property
    def scale(self) -> Any:
        """A number, or an array that broadcasts against the tensor."""
        return self._broadcast(self.quantization.scale) if self.quantization else 1.0

    @property
    def zero_point(self) -> Any:
        return self._broadcast(self.quantization.zero_point) if self.quantization else 0

    def _broadcast(self, values: tuple[float, ...]) -> Any:
        assert self.quantization
        axis = self.quantization.axis
        if axis is None:
            return values[0]
        return np.array(values).reshape((-1,) + (1,) * (len(self.shape) - axis - 1))

    def real(self, stored: Array) -> Array:
        return (stored.astype(np.float64) - self.zero_point) * self.scale

    def steps(self, real: Array) -> Array:
        """Where `real` lies among the stored values, neither rounded nor clamped."""
        return real / self.scale + self.zero_point

    def clamp(self, steps: Array) -> Array:
        lowest, highest = INTEGER_RANGE[self.dtype]
        return np.minimum(np.maximum(steps, lowest), highest)

    def store(self, real: Array) -> Array:
        """Round to nearest, ties to even, and clamp into the type."""
        if self.is_float:
            return real.astype(np.float32)
        return self.clamp(np.rint(real / self.scale) + self.zero_point).astype(self.dtype)

    @cached_property
    def real_data(self) -> Array:
        """A constant's real values, with the leading axis of samples that all computed values have."""
        assert self.data is not None
        return self.real(self.data[None])

    def transposed(self, name: str, permutation: Shape) -> "Tensor":
        quantization = self.quantization
        if quantization and quantization.axis is not None:
            quantization = replace(quantization, axis=permutation.index(quantization.axis))
        data = None if self.data is None else self.data.transpose(permutation)
        return Tensor(name, self.dtype, tuple(self.shape[axis] for axis in permutation), quantization, data)

    def same_encoding(self, other: "Tensor") -> bool:
        return self.dtype == other.dtype and self.quantization == other.quantization
