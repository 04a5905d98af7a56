"""Draws data movement."""

from math import prod

from difftest.generators.builder import MAX_ELEMENTS, Builder, Strategy
from difftest.graph import Tensor
from difftest.ops.movement import resized


def _concatenation(builder: Builder, op: str, x: Tensor) -> None:
    choose = builder.choose
    axis, equal = choose.integer(0, len(x.shape) - 1), builder.portable or choose.chance(0.3)
    earlier = [
        tensor
        for tensor in builder.variables
        if (tensor.same_encoding(x) if equal else tensor.dtype == x.dtype)
        and len(tensor.shape) == len(x.shape)
        and resized(tensor.shape, axis, 0) == resized(x.shape, axis, 0)
    ]
    parts = [x]
    for _ in range(choose.pick((1, 1, 1, 2))):
        if choose.chance(0.7 if len(earlier) > 1 else 0.15):
            part = choose.pick(earlier)
        else:
            shape = resized(x.shape, axis, choose.integer(1, x.shape[axis] + 1))
            part = builder.operand(shape, x.dtype, x.quantization if equal else None)
        parts.insert(choose.integer(0, len(parts)), part)
    builder.add(op, parts, ("bare", "negative_axis"), axis=axis)


def _split(builder: Builder, op: str, x: Tensor) -> None:
    choose = builder.choose
    axis = choose.pick([axis for axis, length in enumerate(x.shape) if length > 1])
    length = x.shape[axis]
    count = choose.integer(2, min(length, 3))
    sizes = [length // count] * count
    if length % count or choose.chance(0.3):
        sizes = []
        for later in range(count - 1, 0, -1):
            sizes.append(choose.integer(1, length - sum(sizes) - later))
        sizes.append(length - sum(sizes))
    builder.add(op, [x], ("bare", "negative_axis", "defaults"), axis=axis, sizes=tuple(sizes))


def _reshape(builder: Builder, op: str, x: Tensor) -> None:
    left, shape = prod(x.shape), list[int]()
    for _ in range(builder.choose.pick((4, 4, 4, 2, 2, 3, 1, 5)) - 1):
        shape.append(builder.choose.pick([d for d in range(1, 9 if shape else 3) if left % d == 0]))
        left //= shape[-1]
    builder.add(op, [x], ("bare", "inferred_dimension", "defaults"), shape=(*shape, left))


def _transpose(builder: Builder, op: str, x: Tensor) -> None:
    builder.add(op, [x], ("bare", "defaults"), permutation=builder.choose.permutation(len(x.shape)))


def _pad(builder: Builder, op: str, x: Tensor) -> None:
    choose, rank = builder.choose, len(x.shape)
    spatial = (2, 3) if builder.channels_first else (1, 2)
    axes = spatial if rank == 4 and choose.chance(0.6) else [choose.integer(0, rank - 1) for _ in range(2)]
    pads = tuple((choose.integer(0, 2), choose.integer(0, 2)) if axis in axes else (0, 0) for axis in range(rank))
    builder.add(op, [x], ("bare", "defaults"), pads=pads)


def _may_grow(x: Tensor) -> bool:
    return prod(x.shape) <= MAX_ELEMENTS // 4


STRATEGIES = {
    "concatenation": Strategy(_concatenation, _may_grow, weight=2),
    "split": Strategy(_split, lambda x: prod(x.shape) > 1),
    "reshape": Strategy(_reshape),
    "transpose": Strategy(_transpose),
    "pad": Strategy(_pad, _may_grow, weight=2),
}
