"""Draws operators on two tensors. The second is an earlier tensor, a new input or a constant."""

from math import prod

import numpy as np

from difftest.formats import PORTABLE
from difftest.generators import numbers
from difftest.generators.builder import MAX_ELEMENTS, Builder, Strategy
from difftest.graph import Shape, Tensor
from difftest.ops import OPERATORS
from difftest.ops.elementwise import broadcast
from difftest.ops.operator import Invalid

_SPELLINGS = {"add": ("qlinear",), "mul": ("qlinear",), "select": ("defaults",)}


def _smaller_shape(builder: Builder, shape: Shape) -> Shape:
    """Draw a shape that broadcasts to `shape`."""
    kept = shape
    if builder.choose.chance(0.4):
        kept = shape[builder.choose.integer(0, len(shape)) :]
    ones = builder.choose.integer(0, (1 << len(kept)) - 1)  # a bit for each axis that gets length 1
    return tuple(1 if ones >> axis & 1 else length for axis, length in enumerate(kept))


def _broadcasts(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors have one type, and broadcast to a result that is not too large."""
    try:
        return a.dtype == b.dtype and prod(broadcast(a.shape, b.shape)) <= MAX_ELEMENTS
    except Invalid:
        return False


def _partner(builder: Builder, x: Tensor, alike: bool = False) -> Tensor:
    """Choose or add a second operand for `x`. If `alike`, it has the same scale and zero point."""
    choose = builder.choose
    quantization = x.quantization if alike else None
    earlier = [tensor for tensor in builder.variables if tensor is not x and _broadcasts(x, tensor)]
    if alike:
        earlier = [tensor for tensor in earlier if x.same_encoding(tensor)]
    if earlier and choose.chance(0.65):
        return choose.pick(earlier)
    if choose.chance(0.06):
        return x
    if choose.chance(0.4):
        return builder.operand(x.shape, x.dtype, quantization)
    shape = _smaller_shape(builder, x.shape)
    if prod(x.shape) * 3 ** x.shape.count(1) <= MAX_ELEMENTS and choose.chance(0.5):
        # Where `x` has length 1, the partner may be longer, so that both operands broadcast.
        lengths = list(shape)
        for from_end in range(1, len(shape) + 1):
            if x.shape[-from_end] == 1:
                lengths[-from_end] = choose.integer(1, 3)
        shape = tuple(lengths)
    return builder.operand(shape, x.dtype, quantization)


def _arithmetic(builder: Builder, op: str, x: Tensor) -> None:
    alike = PORTABLE.keeps_parameters(op) and (builder.portable or builder.choose.chance(0.4))
    operands = [x, _partner(builder, x, alike)]
    if builder.choose.chance(0.35):
        operands.reverse()
    if op == "select":
        operands.append(builder.condition(_smaller_shape(builder, x.shape) if builder.choose.chance(0.4) else x.shape))
    attrs = {"activation": builder.activation()} if "activation" in OPERATORS[op].options else {}
    builder.add(op, operands, _SPELLINGS.get(op, ()), **attrs)


def _div(builder: Builder, op: str, x: Tensor) -> None:
    divisor = builder.positive(Tensor("", x.dtype, _smaller_shape(builder, x.shape)), fresh=True)
    builder.add(op, [x, divisor], activation=builder.activation())


def _pow(builder: Builder, op: str, x: Tensor) -> None:
    """Append a pow with a constant exponent. It reads a new input if `x` would leave the domain, or is too large."""
    exponent = builder.choose.pick((2.0, 3.0, 1.0, 0.5, -1.0, 1.5))
    if exponent not in (1, 2, 3):
        x = builder.positive(x)
    elif max(map(abs, builder.span(x))) > 1e3:
        x = builder.positive(x, fresh=True)
    builder.add(op, [x, builder.constant("c", "float32", exponent, None)])


def add_prelu(builder: Builder, op: str, x: Tensor) -> Tensor:
    """Append a prelu with constant slopes: one for each channel, or in any shape that broadcasts."""
    per_channel = (x.shape[1], 1, 1) if builder.channels_first and len(x.shape) == 4 else x.shape[-1:]
    shape = _smaller_shape(builder, x.shape) if builder.choose.chance(0.5) else per_channel
    real = np.asarray(builder.rng.uniform(builder.choose.pick((0, -0.5)), builder.choose.pick((0.5, 1.5)), shape))
    like = Tensor("", x.dtype, shape, None if x.is_float else numbers.calibrated(builder.rng, real, x.dtype))
    return builder.add(op, [x, builder.constant("c", x.dtype, like.store(real), like.quantization)])


STRATEGIES = {
    **dict.fromkeys(("minimum", "maximum", "squared_difference", "select"), Strategy(_arithmetic, scalars=True)),
    "add": Strategy(_arithmetic, weight=6, scalars=True),
    "sub": Strategy(_arithmetic, weight=2, scalars=True),
    "mul": Strategy(_arithmetic, weight=4, scalars=True),
    "prelu": Strategy(add_prelu, weight=2),
    "div": Strategy(_div),
    "pow": Strategy(_pow),
}
