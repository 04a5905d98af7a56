"""A hardware profile: the arithmetic that a chip is meant to have."""

from typing import Annotated, Literal

import msgspec

Rounding = Literal["double", "single", "truncate"]


class Hardware(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The defaults are those of LiteRT's reference kernels, whose fully_connected rounds once."""

    rounding: Rounding = "double"
    rounding_by_op: dict[str, Rounding] = msgspec.field(default_factory=lambda: {"fully_connected": "single"})
    multiplier_bits: Annotated[int, msgspec.Meta(ge=16, le=32)] = 32

    def rounding_of(self, op: str) -> Rounding:
        return self.rounding_by_op.get(op, self.rounding)
