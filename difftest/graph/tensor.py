"""Tensors, and the map between their stored and real values."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from difftest.graph.dtype import OTHER, Array, DType, dtype_named

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Quantization:
    """A tensor's scales and zero points: real = (stored - zero_point) * scale."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int | None = None
    """The axis along which each index has its own scale and zero point. None if the whole tensor shares one pair."""
    block: int = 0
    """If not 0, each pair covers this many indices along `axis` and one along every other axis, in row-major order."""
    half: bool = False
    """Whether the scales are held as float16, in which a runtime may then compute."""

    @staticmethod
    def per_tensor(scale: float, zero_point: int) -> "Quantization":
        """One scale and zero point for a whole tensor. The scale is rounded to float32, as model files store it."""
        return Quantization((float(np.float32(scale)),), (zero_point,))

    @staticmethod
    def symmetric(scales: Array, axis: int | None) -> "Quantization":
        """These scales, rounded to float32, with zero points of 0."""
        return Quantization(tuple(scales.astype(np.float32).tolist()), (0,) * len(scales), axis)

    def holding(self, scales: Any, zero_points: Any = None) -> "Quantization":
        """A copy with other scales, and perhaps other zero points, rounded as a file would store them."""
        scale = tuple(np.ravel(scales).astype(np.float16 if self.half else np.float32).tolist())
        zero_point = self.zero_point if zero_points is None else tuple(np.ravel(zero_points).astype(int).tolist())
        return replace(self, scale=scale, zero_point=zero_point)

    def grid(self, shape: Shape) -> Shape:
        """The shape of the array of scales, or of zero points, for a tensor of `shape`."""
        if self.axis is None:
            return ()
        if not self.block:
            return (shape[self.axis],)
        return tuple(-(-length // self.block) if axis == self.axis else length for axis, length in enumerate(shape))


@dataclass(frozen=True, eq=False)
class Tensor:
    """A named value in a graph: an input, a constant, or the result of a node."""

    name: str
    dtype: str
    """The name of its element type, such as "int8". See `type`."""
    shape: Shape
    quantization: Quantization | None = None
    """None for a plain integer or float."""
    data: Array | None = None
    """The stored values, if it is a constant."""
    from_quantized: bool = False
    """Whether it is a float constant that a reader computed from quantized ones, as by scaling dequantized weights."""

    @property
    def type(self) -> DType:
        """The element type that `dtype` names, with its range and its rounding."""
        return dtype_named(self.dtype)

    @property
    def is_float(self) -> bool:
        return dtype_named(self.dtype).is_float

    @property
    def may_be_quantized(self) -> bool:
        """Whether it has or had a scale, or a type that quantization uses: up to 16 bits, or one such as float8."""
        is_narrow_integer = self.type.is_integer and 2 <= self.type.bits <= 16
        return self.is_or_was_quantized or is_narrow_integer or self.dtype == OTHER

    @property
    def is_or_was_quantized(self) -> bool:
        """Whether it has a scale, or is a float constant that was computed from quantized ones."""
        return self.quantization is not None or self.from_quantized

    @property
    def storage(self) -> str:
        """The NumPy type of its arrays."""
        return self.type.storage

    @property
    def scale(self) -> Any:
        """The scale: a number, or an array that broadcasts against the tensor. It is 1 if the tensor has none."""
        return self._broadcast(self.quantization.scale) if self.quantization else 1.0

    @property
    def step(self) -> Any:
        """The real distance between neighbouring stored values: the scale without its sign, which ONNX allows."""
        return abs(self.scale)

    @property
    def zero_point(self) -> Any:
        """The zero point, shaped as `scale` is. It is 0 if the tensor has none."""
        return self._broadcast(self.quantization.zero_point) if self.quantization else 0

    def _broadcast(self, values: tuple[float, ...]) -> Any:
        assert self.quantization
        axis, block = self.quantization.axis, self.quantization.block
        if axis is None:
            return values[0]
        if block:
            blocks = np.reshape(values, self.quantization.grid(self.shape))
            return blocks.take(np.arange(self.shape[axis]) // block, axis)
        return np.array(values).reshape((-1,) + (1,) * (len(self.shape) - axis - 1))

    def real(self, stored: Array) -> Array:
        """Dequantize stored values, to float64."""
        real = np.subtract(stored, self.zero_point, dtype=np.float64)
        real *= self.scale
        return real

    def steps(self, real: Array) -> Array:
        """Convert real values to stored units, without rounding or clamping them."""
        steps = real / self.scale
        steps += self.zero_point
        return steps

    def clamp(self, steps: Array) -> Array:
        """Limit values in stored units to the range of the tensor's type."""
        return self.type.clamp(steps)

    def store(self, real: Array) -> Array:
        """Quantize real values: round to nearest, ties to even, and clamp into the type. Floats are only rounded."""
        dtype = self.type
        if dtype.is_float:
            return dtype.round(real)
        return dtype.clamp(dtype.round(real / self.scale) + self.zero_point).astype(dtype.storage)

    @cached_property
    def real_data(self) -> Array:
        """A constant's real values, with the leading axis of samples that all computed values have."""
        assert self.data is not None
        return self.real(self.data[None])

    def transposed(self, name: str, permutation: Shape) -> "Tensor":
        """A tensor called `name` with this one's axes permuted, along with its data and its parameters."""
        quantization = self.quantization
        if quantization and quantization.block:
            grid = quantization.grid(self.shape)
            scale, zero_point = (
                tuple(np.reshape(values, grid).transpose(permutation).ravel().tolist())
                for values in (quantization.scale, quantization.zero_point)
            )
            quantization = replace(quantization, scale=scale, zero_point=zero_point)
        if quantization and quantization.axis is not None:
            quantization = replace(quantization, axis=permutation.index(quantization.axis))
        data = None if self.data is None else self.data.transpose(permutation)
        shape = tuple(self.shape[axis] for axis in permutation)
        return Tensor(name, self.dtype, shape, quantization, data, self.from_quantized)

    def same_encoding(self, other: "Tensor") -> bool:
        """Whether both have the same type, scales and zero points, so that equal stored values mean the same."""
        return self.dtype == other.dtype and self.quantization == other.quantization
