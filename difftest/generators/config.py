"""The settings of the generator."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

Share = Annotated[float, Meta(ge=0, le=1)]
Size = Annotated[int, Meta(ge=1, le=100)]
Limit = Annotated[int, Meta(ge=1)]
Type = Literal["int8", "uint8", "int16", "uint16"]


class GeneratorConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """No `ops` means all. A type that is listed twice is drawn twice as often. The numbers are shares of the cases.

    `portable` ones obey TFLite's rules. `networks` hold blocks from real networks, and `invalid` ones a planted defect.
    `style.Style` explains `extreme`, `large` and `exotic`. New inputs and windows keep to the limits.
    """

    size: tuple[Size, Size] = (1, 8)
    ops: tuple[str, ...] = ()
    types: Annotated[tuple[Type, ...], Meta(min_length=1)] = ("int8", "int8", "uint8")
    portable: Share = 0.8
    extreme: Share = 0
    large: Share = 0
    exotic: Share = 0
    networks: Share = 0
    invalid: Share = 0
    channels_first: Share = 0.5
    max_kernel: Limit = 11
    max_stride: Limit = 5
    max_dimension: Limit = 4096
