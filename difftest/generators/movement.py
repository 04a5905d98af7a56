"""Draws operators that only move values, such as concatenation, reshape, pad and slice."""

from math import prod

from difftest.generators.builder import Builder, Strategy, is_image, may_grow
from difftest.graph import Tensor
from difftest.ops.movement import resized
from difftest.ops.window import laid_out, nhwc


def _joinable(builder: Builder, x: Tensor, alike: bool) -> list[Tensor]:
    """The tensors that have the type of `x` and, if `alike`, also its scale and zero point. `x` is one of them."""
    if alike:
        return [tensor for tensor in builder.variables if tensor.same_encoding(x)]
    return [tensor for tensor in builder.variables if tensor.dtype == x.dtype]


def _concatenation(builder: Builder, op: str, x: Tensor) -> None:
    choose = builder.choose
    axis = choose.integer(0, len(x.shape) - 1)
    alike = builder.portable or choose.chance(0.3)
    earlier = [
        tensor
        for tensor in _joinable(builder, x, alike)
        if len(tensor.shape) == len(x.shape) and resized(tensor.shape, axis, 0) == resized(x.shape, axis, 0)
    ]
    parts = [x]
    for _ in range(choose.pick((1, 1, 1, 2))):
        if choose.chance(0.7 if len(earlier) > 1 else 0.15):
            part = choose.pick(earlier)
        else:
            shape = resized(x.shape, axis, choose.integer(1, x.shape[axis] + 1))
            part = builder.operand(shape, x.dtype, x.quantization if alike else None)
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
    scalar = prod(x.shape) == 1 and builder.choose.chance(0.3)
    builder.add(op, [x], ("bare", "inferred_dimension", "defaults"), shape=() if scalar else (*shape, left))


def _transpose(builder: Builder, op: str, x: Tensor) -> None:
    builder.add(op, [x], ("bare", "defaults"), permutation=builder.choose.permutation(len(x.shape)))


def _pad(builder: Builder, op: str, x: Tensor) -> None:
    choose, rank = builder.choose, len(x.shape)
    if rank == 4 and choose.chance(0.6):
        axes = builder.spatial_axes
    else:
        axes = (choose.integer(0, rank - 1), choose.integer(0, rank - 1))
    pads = tuple((choose.integer(0, 2), choose.integer(0, 2)) if axis in axes else (0, 0) for axis in range(rank))
    builder.add(op, [x], ("bare", "defaults"), pads=pads)


def _mirror_pad(builder: Builder, op: str, x: Tensor) -> None:
    choose = builder.choose
    mode = choose.pick(("reflect", "symmetric"))
    axes = [choose.integer(0, len(x.shape) - 1) for _ in range(2)]
    pads = []
    for axis, length in enumerate(x.shape):
        mirrored = length - 1 if mode == "reflect" else length  # reflect does not repeat the edge
        most = min(2, mirrored) if axis in axes else 0
        pads.append((choose.integer(0, most), choose.integer(0, most)))
    builder.add(op, [x], ("bare",), mode=mode, pads=tuple(pads))


def _slice(builder: Builder, op: str, x: Tensor) -> None:
    choose = builder.choose
    is_strided = op == "strided_slice"
    spans = []
    for length in x.shape:
        first, count, step = 0, length, 1
        if choose.chance(0.6):
            first = choose.integer(0, length - 1)
            if is_strided:
                step = choose.pick((1, 2, -1, 3, -2))
            room = length - 1 - first if step > 0 else first
            count = room // abs(step) + 1
            if count > 1:
                count -= choose.integer(0, count // 2)
        spans.append((first, count, step) if is_strided else (first, count))
    builder.add(op, [x], ("bare", "defaults", "negative_axis"), spans=tuple(spans))


def _gather(builder: Builder, op: str, x: Tensor) -> None:
    axis = builder.choose.integer(0, len(x.shape) - 1)
    indices = tuple(builder.rng.integers(0, x.shape[axis], builder.choose.integer(1, x.shape[axis] + 1)).tolist())
    scalar = len(x.shape) > 1 and builder.choose.chance(0.2)
    builder.add(op, [x], ("bare", "defaults", "negative_axis"), axis=axis, indices=indices[0] if scalar else indices)


def _pack(builder: Builder, op: str, x: Tensor) -> None:
    choose = builder.choose
    alike = builder.portable or choose.chance(0.3)
    earlier = [tensor for tensor in _joinable(builder, x, alike) if tensor.shape == x.shape]
    parts = [x]
    for _ in range(choose.pick((1, 1, 2, 0))):
        if choose.chance(0.3 if len(earlier) > 1 else 0.8):
            parts.append(builder.operand(x.shape, x.dtype, x.quantization if alike else None))
        else:
            parts.append(choose.pick(earlier))
    builder.add(op, parts, ("negative_axis",), axis=choose.integer(0, len(x.shape)))


def _unpack(builder: Builder, op: str, x: Tensor) -> None:
    axis = builder.choose.pick([axis for axis, length in enumerate(x.shape) if length <= 4])
    builder.add(op, [x], ("bare", "negative_axis"), axis=axis)


def _tile(builder: Builder, op: str, x: Tensor) -> None:
    axes = [builder.choose.integer(0, len(x.shape) - 1) for _ in range(2)]
    builder.add(op, [x], ("bare",), multiples=tuple(1 + axes.count(axis) for axis in range(len(x.shape))))


def _blocks(builder: Builder, op: str, x: Tensor) -> None:
    """Append a depth_to_space or a space_to_depth. Few shapes divide into blocks, so most get a new input."""
    choose, attrs = builder.choose, builder.layout()
    block = choose.pick((2, 2, 3))
    batch, height, width, channels = nhwc(attrs, x.shape)
    if op == "depth_to_space":
        shape = (batch, height, width, max(1, channels // block**2) * block**2)
        attrs["order"] = "CRD" if not builder.portable and choose.chance(0.5) else "DCR"
    else:
        shape = (batch, max(1, height // block) * block, max(1, width // block) * block, channels)
    if laid_out(attrs, shape) != x.shape:
        x = builder.input(laid_out(attrs, shape), x.dtype)
    builder.add(op, [x], ("bare", "defaults"), block=block, **attrs)


STRATEGIES = {
    "concatenation": Strategy(_concatenation, may_grow, weight=4),
    "split": Strategy(_split, lambda x: prod(x.shape) > 1, weight=2),
    "reshape": Strategy(_reshape, weight=3, scalars=True),
    "transpose": Strategy(_transpose, weight=2),
    "pad": Strategy(_pad, may_grow, weight=3),
    "mirror_pad": Strategy(_mirror_pad, may_grow),
    "slice": Strategy(_slice),
    "strided_slice": Strategy(_slice),
    "gather": Strategy(_gather, may_grow),
    "pack": Strategy(_pack, lambda x: may_grow(x) and len(x.shape) < 5),
    "unpack": Strategy(_unpack, lambda x: len(x.shape) > 1 and min(x.shape) <= 4),
    "tile": Strategy(_tile, may_grow),
    **dict.fromkeys(("depth_to_space", "space_to_depth"), Strategy(_blocks, lambda x: is_image(x) and may_grow(x))),
}
