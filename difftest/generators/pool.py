"""Draws pools."""

from difftest.generators.builder import Builder, Strategy, is_image
from difftest.generators.window import draw_window
from difftest.graph import Tensor
from difftest.ops.window import nhwc


def _pool(builder: Builder, op: str, x: Tensor) -> None:
    attrs, kernel = draw_window(builder, x, dilated=False, explicit_padding=not builder.portable)
    if attrs["padding"] == "valid" and builder.choose.chance(0.25):
        kernel = nhwc(attrs, x.shape)[1:3]  # a global pool has kernels of its own
    builder.add(op, [x], ("defaults", "auto_pad"), kernel=kernel, **attrs)


STRATEGIES = dict.fromkeys(("average_pool_2d", "max_pool_2d"), Strategy(_pool, is_image, weight=2))
