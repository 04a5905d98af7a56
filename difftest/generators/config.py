"""The settings of the generator."""

from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta

Share = Annotated[float, Meta(ge=0, le=1)]
Size = Annotated[int, Meta(ge=1, le=100)]
Limit = Annotated[int, Meta(ge=1)]
Type = Literal["int8", "uint8", "int16", "uint16"]

ACTIVATION_TYPES: tuple[str, ...] = get_args(Type)
"""The types that a config can ask for."""


class GeneratorConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What the generator draws, and how often. A `Share` is the fraction of all cases that are of that kind."""

    size: tuple[Size, Size] = (1, 8)
    """The fewest and the most nodes of a graph."""
    ops: tuple[str, ...] = ()
    """The operators to draw. Empty means all."""
    types: Annotated[tuple[Type, ...], Meta(min_length=1)] = ("int8", "int8", "uint8")
    """The types of activations. One that is listed twice is drawn twice as often."""
    portable: Share = 0.8
    """Cases that obey TFLite's quantization rules."""
    extreme: Share = 0
    """Cases with very large, very small or negative scales."""
    large: Share = 0
    """Cases with long axes, large images and large kernels."""
    exotic: Share = 0
    """Cases with 4-bit or mixed types, float16 scales, or scales in blocks or along any axis."""
    networks: Share = 0
    """Cases that hold a block from a real network."""
    invalid: Share = 0
    """Cases with a planted defect."""
    channels_first: Share = 0.5
    """Cases whose images are laid out as NCHW rather than NHWC."""
    max_kernel: Limit = 11
    """The largest height or width of a drawn window."""
    max_stride: Limit = 5
    """The largest stride of a drawn window."""
    max_dimension: Limit = 4096
    """The longest axis of a drawn input."""
