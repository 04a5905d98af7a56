"""What each operation computes, from the registers as they stand when it starts."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from difftest.graph import Array, Shape
from difftest.npu.ethos_u import weights
from difftest.npu.ethos_u.memory import FeatureMap, Regions, dtype_of, zero_point_of
from difftest.npu.ethos_u.output import DOUBLE, TRUNCATE, output_stage, scaler
from difftest.npu.ethos_u.stream import Accelerator, Registers, StreamFault
from difftest.results.errors import Unsupported

POOLS = ("max pool", "average pool", "channel sum")
ELEMENTWISE = ("mul", "add", "sub", "min", "max", "leaky relu", "abs", "clz", "shr", "shl")
_UNARY = ("leaky relu", "abs", "clz")
_LOW = -(2**40)

ASSUMED = {
    "truncation": "truncation goes toward zero",
    "operand": "the rescaled operand of an add or sub is rounded twice",
    "shl": "a left shift that overflows saturates",
    "leaky relu": "the built-in leaky relu rescales only negative values",
    "padded average": "a padded average divides by the count inside the image, with ties away from zero",
}
"""Rules that neither Vela's source nor agreement with LiteRT settles."""


@dataclass
class Context:
    """The state of the NPU while a stream runs. `assumed` collects the keys of ASSUMED that were relied on."""

    registers: Registers
    regions: Regions
    accelerator: Accelerator
    assumed: set[str] = field(default_factory=set)

    @property
    def rounding(self) -> int:
        """The rounding mode of the output."""
        mode = self.registers.bits("OFM_PRECISION", 14, 2)
        if mode == TRUNCATE:
            self.assumed.add("truncation")
        return mode

    @property
    def output_shape(self) -> Shape:
        return tuple(self.registers.extent(f"OFM_{axis}") for axis in ("HEIGHT", "WIDTH", "DEPTH"))

    def map(self, role: str, shape: Shape) -> FeatureMap:
        """The feature map that the registers now describe for `role`."""
        return FeatureMap(self.registers, role, shape, self.regions)

    def global_scale(self, shift_only: bool = False) -> Callable[[Array], Array]:
        """Make the function that applies the output's one scale, if it has one. `shift_only` drops the multiplier."""
        if not self.registers.bits("OFM_PRECISION", 8):
            return np.asarray
        multiplier, shift = self.registers.scale("OFM_SCALE")
        rounding = self.rounding
        multiplier = 1 if shift_only else multiplier
        return np.asarray if multiplier == 1 << shift else scaler(multiplier, shift, rounding)


@dataclass(frozen=True)
class Operation:
    """One decoded operation. `compute` takes the stored values of `inputs`, and gives those of `output`."""

    name: str
    inputs: list[FeatureMap]
    output: FeatureMap
    compute: Callable[..., Array]

    def moved(self, context: Context) -> "Operation":
        """The same operation on the addresses that the registers hold now."""
        *inputs, output = (context.map(each.role, each.shape) for each in (*self.inputs, self.output))
        return Operation(self.name, inputs, output, self.compute)


def _finished(context: Context, name: str, inputs: list[FeatureMap], rescaled: Callable[..., Array]) -> Operation:
    """Make an operation from a function that gives rescaled values, by adding the output stage."""
    store = output_stage(context.registers, context.regions)
    return Operation(name, inputs, context.map("OFM", context.output_shape), lambda *xs: store(rescaled(*xs)))


class _Window:
    """The sliding window of a convolution or pool, and its input.

    No register gives the input's size: it is what the output's windows cover, less the padding.
    """

    def __init__(self, context: Context, depth: int) -> None:
        r = context.registers
        self.stride = tuple(
            1 + r.bits("KERNEL_STRIDE", low) + 2 * r.bits("KERNEL_STRIDE", high, 3) for low, high in ((1, 9), (0, 6))
        )
        self.dilation = tuple(1 + r.bits("KERNEL_STRIDE", bit) for bit in (4, 3))
        reach = (r.extent("KERNEL_HEIGHT"), r.extent("KERNEL_WIDTH"))
        self._output = context.output_shape[:2]
        self.kernel = tuple((n - 1) // gap + 1 for n, gap in zip(reach, self.dilation))
        self._padded = tuple((n - 1) * s + k for n, s, k in zip(self._output, self.stride, reach))
        pads = (r["IFM_PAD_TOP"], r["IFM_PAD_BOTTOM"]), (r["IFM_PAD_LEFT"], r["IFM_PAD_RIGHT"])
        self._inside = tuple(slice(before, n - after) for n, (before, after) in zip(self._padded, pads))
        self._size = tuple(part.stop - part.start for part in self._inside)
        self._upscale = r["IFM_UPSCALE"]  # 1 repeats each pixel, and 2 inserts zeros
        if self._upscale > 2:
            raise StreamFault("unknown upscaling")
        if min(self._size) < 1:
            raise StreamFault("an operation's padding leaves it no input")
        self.is_padded = self._size != self._padded
        self.is_plain = reach == self.stride == (1, 1) and not (self.is_padded or self._upscale)
        factor = 2 if self._upscale else 1
        self.ifm = context.map("IFM", (*(-(-n // factor) for n in self._size), depth))

    def patches(self, x: Array, fill: int = 0) -> Array:
        """View every window of `x`, whose zero point is already subtracted: (out H, out W, kernel H, kernel W, C)."""
        if self._upscale:
            doubled = x.repeat(2, 0).repeat(2, 1)
            if self._upscale == 2:
                doubled[1::2] = doubled[:, 1::2] = 0
            x = doubled[: self._size[0], : self._size[1]]
        if self.is_padded:
            x, inner = np.full((*self._padded, x.shape[2]), fill, x.dtype), x
            x[self._inside] = inner
        x = np.ascontiguousarray(x)
        h, w, c = x.strides
        rows, columns = self.stride
        down, across = self.dilation
        strides = (h * rows, w * columns, h * down, w * across, c)
        return np.ndarray((*self._output, *self.kernel, x.shape[2]), x.dtype, x, 0, strides)


def convolution(context: Context, depthwise: bool) -> Operation:
    """Decode OP_CONV or OP_DEPTHWISE."""
    r = context.registers
    height, width, units = context.output_shape
    depth = units if depthwise else r.extent("IFM_DEPTH")
    window, rounding = _Window(context, depth), context.rounding
    shape = (units, *window.kernel, 1 if depthwise else depth)
    kernel, bias, multiplier, shift = weights.load(
        r, context.regions, context.accelerator, shape, window.dilation, depthwise
    )
    if r.bits("OFM_PRECISION", 8):
        raise Unsupported("a convolution with a global scale is not modelled")
    scale = scaler(multiplier, shift, rounding)
    # float64 holds these sums exactly, and multiplies matrices far faster than integers do.
    taps = window.kernel if depthwise else (-1,)
    matrix = np.ascontiguousarray(np.moveaxis(kernel, 0, -1), np.float64).reshape(*taps, units)

    def rescaled(x: Array) -> Array:
        patches = window.patches((x - window.ifm.zero_point).astype(np.float64))
        if depthwise:
            sums = np.einsum("hwijc,ijc->hwc", patches, matrix)
        else:
            sums = patches.reshape(height * width, -1) @ matrix
        return scale(sums.astype(np.int64).reshape(height, width, units) + bias)

    return _finished(context, "depthwise" if depthwise else "conv", [window.ifm], rescaled)


def pool(context: Context, mode: int) -> Operation:
    """Decode OP_POOL. `mode` is an index into POOLS."""
    if mode >= len(POOLS):
        raise Unsupported(f"the pooling mode {mode} is not modelled")
    name, r = POOLS[mode], context.registers
    if name == "channel sum" and context.output_shape[2] > 1:
        raise Unsupported("a channel sum into several channels is not modelled")
    window = _Window(context, r.extent("IFM_DEPTH") if name == "channel sum" else context.output_shape[2])
    scale = context.global_scale()
    divides = name == "average pool" and (window.is_padded or not r.bits("OFM_PRECISION", 8))
    counts = window.patches(np.ones((*window.ifm.shape[:2], 1), np.int64)).sum((2, 3)) if divides else 1
    if divides and window.is_padded:
        context.assumed.add("padded average")
    if window.is_plain and name != "channel sum":  # a copy, which most operations are
        zero_point = window.ifm.zero_point
        return _finished(context, name, [window.ifm], lambda x: scale(x - zero_point))

    def rescaled(x: Array) -> Array:
        if name == "max pool":
            return scale(window.patches(x - window.ifm.zero_point, _LOW).max((2, 3)))
        total = window.patches(x - window.ifm.zero_point).sum((2, 3))
        if divides:
            return np.sign(total) * ((np.abs(total) + counts // 2) // np.maximum(counts, 1))
        return scale(total.sum(2, keepdims=True) if name == "channel sum" else total)

    return _finished(context, name, [window.ifm], rescaled)


def elementwise(context: Context, mode: int) -> Operation:
    """Decode OP_ELEMENTWISE. `mode` is an index into ELEMENTWISE."""
    if mode >= len(ELEMENTWISE) or context.registers["IFM_UPSCALE"]:
        raise Unsupported(f"the elementwise mode {mode}, or upscaling in it, is not modelled")
    name, r, shape = ELEMENTWISE[mode], context.registers, context.output_shape
    inputs = [context.map("IFM", shape)]
    roles = ["IFM"] if name in _UNARY else ["IFM", "IFM2"]
    scalar: list[Any] = []
    order = 1  # -1 swaps the operands
    if name not in _UNARY:
        order = -1 if r.bits("IFM2_BROADCAST", 6) else 1
        if r.bits("IFM2_BROADCAST", 7):
            scalar = [np.full((1, 1, 1), r.number("IFM2_SCALAR", dtype_of(r, "IFM2").kind == "i"))]
        else:
            inputs.append(
                context.map("IFM2", tuple(1 if r.bits("IFM2_BROADCAST", i) else n for i, n in enumerate(shape)))
            )
    zero_points = [zero_point_of(r, role) for role in roles]
    function = _function(context, name, any(dtype_of(r, role).itemsize == 4 for role in roles))
    if name == "leaky relu":
        context.assumed.add(name)

    def rescaled(*xs: Array) -> Array:
        return function(*[x - zero_point for x, zero_point in zip((*xs, *scalar), zero_points)][::order])

    return _finished(context, name, inputs, rescaled)


def _function(context: Context, name: str, wide: bool) -> Callable[..., Array]:
    """Make the elementwise function called `name`. With `wide`, 32-bit operands, the output's multiplier is ignored."""
    scale, rounding = context.global_scale(shift_only=wide), context.rounding
    if name in ("add", "sub"):
        combine = np.add if name == "add" else np.subtract
        first, second = _operand_scales(context, wide)
        return lambda a, b: scale(combine(first(a), second(b)))

    def shifted_left(a: Array, b: Array) -> Array:
        result = a << (b & 31)
        if (result != result.astype(np.int32)).any():
            context.assumed.add("shl")
        return result

    functions: dict[str, Callable[..., Array]] = {
        "mul": lambda a, b: scale(a * b),
        "min": np.minimum,
        "max": np.maximum,
        "leaky relu": lambda x: np.where(x < 0, scale(x), x),
        "abs": lambda x: scale(np.abs(x)),
        "clz": lambda x: 32 - np.frexp(x & 0xFFFFFFFF)[1].astype(np.int64),
        "shr": lambda a, b: scaler(1, b & 63, rounding)(a),
        "shl": shifted_left,
    }
    return functions[name]


def _operand_scales(context: Context, wide: bool) -> tuple[Callable[[Array], Array], ...]:
    """Make the functions that bring the operands of an add or sub to one scale.

    Either both get 16-bit factors, or one gets a full multiplier while the other is only shifted up.
    """
    r = context.registers
    mode = r.bits("IFM_PRECISION", 8, 2)
    multiplier, shift = r.scale("OPA_SCALE")
    if wide:
        return np.asarray, np.asarray
    if mode == 0:
        other = r.bits("OPB_SCALE", 0, 16)
        return (lambda a: a * (multiplier & 0xFFFF)), (lambda b: b * other)
    headroom = 20 if dtype_of(r, "IFM").itemsize == 1 else 15
    context.assumed.add("operand")
    pair = scaler(multiplier, shift, DOUBLE, 31 - headroom), (lambda x: x << headroom - 1)
    return pair if mode == 1 else pair[::-1]
