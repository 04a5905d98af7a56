"""The geometry of a sliding window, shared by convolutions and pools."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from difftest.graph import Array, Shape
from difftest.ops.operator import ACTIVATION, Attrs, Natural, Option, Positive, require

OPTIONS = {
    "stride": Option(tuple[Positive, Positive], (1, 1)),
    "dilation": Option(tuple[Positive, Positive], (1, 1)),
    "padding": Option(Literal["valid", "same"] | tuple[Natural, Natural, Natural, Natural], "valid"),
    "channels_first": Option(bool, False),
    **ACTIVATION,
}
TO_LAST = (0, 2, 3, 1)
"""The permutation from NCHW to NHWC."""
TO_FIRST = (0, 3, 1, 2)
"""The permutation from NHWC to NCHW."""


@dataclass(frozen=True)
class Window:
    """How a kernel slides over an image. Each field is a pair (height, width).

    `before` and `after` are the padding, and `output` is the number of positions.
    """

    kernel: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    after: Shape
    output: Shape

    @staticmethod
    def over(attrs: Attrs, image: Shape, kernel: Shape) -> "Window":
        """Work out the window of a node with these attributes, or raise Invalid if the kernel does not fit.

        Explicit padding is (top, left, bottom, right). "same" puts an odd element of padding at the end.
        """
        stride, dilation, padding = attrs["stride"], attrs.get("dilation", (1, 1)), attrs["padding"]
        reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilation)]
        if padding == "same":
            rows, columns = (max(0, (n - 1) // s * s + r - n) for n, s, r in zip(image, stride, reach))
            padding = (rows // 2, columns // 2, rows - rows // 2, columns - columns // 2)
        elif padding == "valid":
            padding = (0, 0, 0, 0)
        output = tuple((image[i] + padding[i] + padding[i + 2] - reach[i]) // stride[i] + 1 for i in (0, 1))
        require(min(output) >= 1, "the kernel is larger than the padded input")
        if attrs.get("ceil_mode"):  # one more window where elements are left over, if it starts inside the image
            counts = list(output)
            for i in (0, 1):
                left_over = (image[i] + padding[i] + padding[i + 2] - reach[i]) % stride[i]
                if left_over and output[i] * stride[i] < padding[i] + image[i]:
                    counts[i] += 1
            output = tuple(counts)
        return Window(kernel, stride, dilation, padding[:2], padding[2:], output)

    @staticmethod
    def same_lower(attrs: Attrs, image: Shape, kernel: Shape) -> Shape:
        """The explicit padding for ONNX's SAME_LOWER: as "same", but with the odd element before the image."""
        upper = Window.over({**attrs, "padding": "same"}, image, kernel)
        return upper.after + upper.before

    def margins(self, image: Shape) -> list[tuple[int, int]]:
        """How far the windows reach outside the image, before and after it, on each axis."""
        ends = (
            (n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(self.output, self.stride, self.kernel, self.dilation)
        )
        return [(before, max(0, end - before - length)) for before, end, length in zip(self.before, ends, image)]

    def ends_short(self, image: Shape) -> bool:
        """Whether the last window ends before the image does, were there no padding."""
        return any(
            (n - 1) * s + (k - 1) * d + 1 < length
            for n, s, k, d, length in zip(self.output, self.stride, self.kernel, self.dilation, image)
        )

    def drops_window(self, image: Shape) -> bool:
        """Whether ceil mode leaves out a last window because it starts in the padding."""
        reach = ((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation))
        spans = (n + before + after - r for n, before, after, r in zip(image, self.before, self.after, reach))
        return self.output != tuple(-(-span // s) + 1 for span, s in zip(spans, self.stride))

    def patches(self, x: Array, fill: float) -> Array:
        """View every window of `x`, which is padded with `fill`.

        (sample, N, H, W, C) becomes (sample, N, out H, out W, kernel H, kernel W, C).
        """
        samples, batch, height, width, channels = x.shape
        (top, bottom), (left, right) = self.margins((height, width))
        if top or left or bottom or right:
            padded = np.full((samples, batch, top + height + bottom, left + width + right, channels), fill)
            padded[:, :, top : top + height, left : left + width] = x
            x = padded
        x = np.ascontiguousarray(x)
        s, n, h, w, c = x.strides
        strides = (s, n, h * self.stride[0], w * self.stride[1], h * self.dilation[0], w * self.dilation[1], c)
        return np.ndarray((samples, batch, *self.output, *self.kernel, channels), x.dtype, x, 0, strides)


def nhwc(attrs: Attrs, shape: Shape) -> Shape:
    """Reorder a shape from the node's own layout to (N, H, W, C). Raises Invalid unless it has rank 4."""
    require(len(shape) == 4, f"needs rank 4, not {list(shape)}")
    return tuple(shape[axis] for axis in TO_LAST) if attrs["channels_first"] else shape


def laid_out(attrs: Attrs, shape: Shape) -> Shape:
    """Reorder a shape from (N, H, W, C) to the node's own layout."""
    return tuple(shape[axis] for axis in TO_FIRST) if attrs["channels_first"] else shape


def channels_last(attrs: Attrs, x: Array) -> Array:
    """Transpose an array, which has a leading axis of samples, from the node's own layout to channels last."""
    return x.transpose(0, 1, 3, 4, 2) if attrs["channels_first"] else x


def channels_back(attrs: Attrs, y: Array) -> Array:
    """Undo `channels_last`."""
    return y.transpose(0, 1, 4, 2, 3) if attrs["channels_first"] else y
