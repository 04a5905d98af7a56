"""Draws a sliding window that fits its input."""

from typing import Any

from difftest.generators.builder import Builder
from difftest.graph import Shape, Tensor
from difftest.ops.window import nhwc


def draw_window(builder: Builder, x: Tensor, dilated: bool, explicit_padding: bool) -> tuple[dict[str, Any], Shape]:
    """Draw a window for the image `x`. Return the attributes that convolutions and pools share, and the kernel."""
    choose = builder.choose
    attrs = builder.layout()
    padding = choose.pick(("valid", "same", "same", "explicit") if explicit_padding else ("valid", "same"))

    def pair(alternatives: Shape, most: int = 99) -> Shape:
        """Draw one value for the height and one for the width. They are mostly equal."""
        first = choose.pick(alternatives)
        second = choose.pick(alternatives) if choose.chance(0.4) else first
        return min(most, first), min(most, second)

    wide = builder.style.large and choose.chance(0.4)
    limits = builder.style.config
    kernel = pair((1, 4, 7, 8, 9, 11) if wide else (1, 1, 2, 2, 3, 3, 3, 5), limits.max_kernel)
    attrs["stride"] = pair((1, 2, 4, 5) if wide else (1, 1, 1, 1, 1, 2, 2, 3), limits.max_stride)
    dilation = pair((1, 2, 2, 3)) if dilated and choose.chance(0.25) else (1, 1)
    if padding != "same":
        image = nhwc(attrs, x.shape)[1:3]
        kernel = tuple(min(k, (length - 1) // d + 1) for k, d, length in zip(kernel, dilation, image))
    if padding == "explicit":
        attrs["padding"] = tuple(choose.integer(0, k - 1) for k in (*kernel, *kernel))  # before, then after
    else:
        attrs["padding"] = padding
    attrs["activation"] = builder.activation()
    attrs["dilation"] = dilation
    return attrs, kernel
