"""Draws reductions and resizing."""

from math import prod

from difftest.generators.builder import MAX_ELEMENTS, Builder, Strategy, is_image
from difftest.graph import Tensor
from difftest.ops.resize import COORDINATES, ROUNDINGS
from difftest.ops.window import nhwc


def _reduction(builder: Builder, op: str, x: Tensor) -> None:
    choose, rank = builder.choose, len(x.shape)
    axes = choose.permutation(rank)[: choose.integer(1, rank)]
    if rank == 4 and choose.chance(0.5):
        axes = builder.spatial_axes
    builder.add(op, [x], ("defaults", "negative_axis", "global_pool"), axes=axes, keep_dims=choose.chance(0.6))


def _arg_max(builder: Builder, op: str, x: Tensor) -> None:
    choose = builder.choose
    attrs = {"axis": choose.integer(0, len(x.shape) - 1), "keep_dims": not builder.portable and choose.chance(0.5)}
    builder.add(op, [x], ("defaults", "negative_axis"), dtype=choose.pick(("int64", "int32")), **attrs)


def _resize(builder: Builder, op: str, x: Tensor) -> None:
    choose, attrs = builder.choose, builder.layout()
    image = nhwc(attrs, x.shape)[1:3]
    max_factor = 3 if 9 * prod(x.shape) <= MAX_ELEMENTS else 1
    if choose.chance(0.4):
        attrs["size"] = tuple(length * choose.integer(1, max_factor) for length in image)
    else:
        attrs["size"] = tuple(choose.integer(1, length * max_factor) for length in image)
    prescribed = builder.style.constraints.nearest_rounding
    mode = attrs["coordinates"] = choose.pick(tuple(prescribed) or COORDINATES)
    if op == "resize_nearest_neighbor":
        attrs["rounding"] = prescribed[mode] if prescribed else choose.pick(tuple(ROUNDINGS))
    builder.add(op, [x], ("defaults", "scales"), **attrs)


STRATEGIES = {
    **dict.fromkeys(("reduce_max", "reduce_min"), Strategy(_reduction)),
    **dict.fromkeys(("mean", "sum"), Strategy(_reduction, weight=2)),
    **dict.fromkeys(("resize_bilinear", "resize_nearest_neighbor"), Strategy(_resize, is_image, weight=2)),
    "arg_max": Strategy(_arg_max),
}
