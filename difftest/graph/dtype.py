"""Element types: the values that each can hold, and how a number is rounded to one of them."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

OTHER = "other"
"""The name of every type that difftest cannot compute with, such as strings or float8. Only opaque nodes touch them."""


@dataclass(frozen=True)
class DType:
    """An element type. A tensor names its type in `dtype`, and `Tensor.type` or `DTYPES[name]` gives this object.

    A subclass says how numbers are rounded. This class itself stands for a type whose values are not understood.
    """

    name: str
    storage: str
    """The NumPy type of arrays that hold it. That is a wider type if NumPy lacks this one, as int8 for int4."""
    bits: int = 0
    range: tuple[Any, Any] = (-np.inf, np.inf)
    """The lowest and the highest value."""

    is_integer: ClassVar[bool] = False
    """True for bool too."""
    is_float: ClassVar[bool] = False

    @property
    def lowest(self) -> Any:
        return self.range[0]

    @property
    def highest(self) -> Any:
        return self.range[1]

    @property
    def span(self) -> Any:
        """The distance from the lowest value to the highest: 255 for 8-bit integers."""
        return self.range[1] - self.range[0]

    @property
    def middle(self) -> int:
        """The zero point of a symmetric quantization: 0 for int8, 128 for uint8."""
        return (self.range[0] + self.range[1] + 1) // 2

    @property
    def is_signed(self) -> bool:
        return self.range[0] < 0

    @property
    def is_sub_byte(self) -> bool:
        """Whether files pack several values into a byte. In memory each has a byte of the type `storage`."""
        return self.storage != self.name

    def clamp(self, values: Array) -> Array:
        """Limit `values` to the type's range. NaN becomes the lowest value."""
        return np.fmin(np.fmax(values, self.range[0]), self.range[1])

    def round(self, values: Array) -> Array:
        """Round to the nearest value of the type, ties to even. This does not clamp."""
        raise NotImplementedError(f"the values of {self.name} are not known")

    def spacing(self, values: Array) -> Any:
        """The distance between neighbouring values of the type near `values`."""
        raise NotImplementedError(f"the values of {self.name} are not known")

    def round_interval(self, lo: Array, hi: Array) -> tuple[Array, Array]:
        """Bound what a number between `lo` and `hi` can be stored as, if a tie may go either way.

        Floats keep the interval as it is, because the oracle's floating-point slack already covers their rounding.
        """
        return lo, hi


class IntegerType(DType):
    """Whole numbers within `range`."""

    is_integer = True

    def round(self, values: Array) -> Array:
        return np.rint(values)

    def spacing(self, values: Array) -> Any:
        return 1

    def round_interval(self, lo: Array, hi: Array) -> tuple[Array, Array]:
        return self.clamp(np.ceil(lo - 0.5)), self.clamp(np.floor(hi + 0.5))


class FloatType(DType):
    """Floating-point numbers, rounded as NumPy rounds them to `storage`. Beyond `range` they become infinite."""

    is_float = True

    def round(self, values: Array) -> Array:
        return values.astype(self.storage)

    def spacing(self, values: Array) -> Any:
        return np.spacing(np.abs(self.round(values)))


def _signed(bits: int) -> DType:
    return IntegerType(f"int{bits}", f"int{max(bits, 8)}", bits, (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1))


def _unsigned(bits: int) -> DType:
    return IntegerType(f"uint{bits}", f"uint{max(bits, 8)}", bits, (0, 2**bits - 1))


def _float(name: str) -> DType:
    limits = np.finfo(name)
    return FloatType(name, name, limits.bits, (float(limits.min), float(limits.max)))


DTYPES: dict[str, DType] = {
    dtype.name: dtype
    for dtype in (
        *map(_signed, (2, 4, 8, 16, 32)),
        *map(_unsigned, (2, 4, 8, 16, 32)),
        IntegerType("int64", "int64", 64, (-(2**63), 2**63 - 1024)),  # the largest that survives float64
        IntegerType("bool", "bool", 1, (0, 1)),
        *map(_float, ("float32", "float16", "float64")),
        DType(OTHER, OTHER),
    )
}
"""Every type that a valid graph may use, by name."""


def dtype_named(name: str) -> DType:
    """Look up a name that may not be valid. An unknown name gives a type that is neither integer nor float."""
    return DTYPES.get(name) or DType(name, name)
