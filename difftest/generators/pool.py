"""Draws average and max pools."""

from difftest.generators.builder import Builder, Strategy, is_image
from difftest.generators.window import draw_window
from difftest.graph import Tensor
from difftest.ops.window import nhwc


def _pool(builder: Builder, op: str, x: Tensor) -> None:
    choose = builder.choose
    free = not builder.portable  # portable pools have no dilation, explicit padding or ceil mode
    attrs, kernel = draw_window(builder, x, dilated=free, explicit_padding=free)
    if attrs["padding"] != "valid":
        attrs["dilation"] = (1, 1)
    elif choose.chance(0.25):
        kernel = nhwc(attrs, x.shape)[1:3]  # a global pool, for which runtimes have separate code
        attrs["dilation"] = (1, 1)
    attrs["ceil_mode"] = free and attrs["padding"] != "same" and choose.chance(0.4)
    if op == "average_pool_2d":
        attrs["count_padding"] = choose.chance(0.4 if free else 0.1)
    builder.add(op, [x], ("defaults", "auto_pad", "qlinear"), kernel=kernel, **attrs)


STRATEGIES = dict.fromkeys(("average_pool_2d", "max_pool_2d"), Strategy(_pool, is_image, weight=3))
