"""A hardware profile: what a chip is meant to do. The emulator, the oracle's slack and the generator all follow it."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

Rounding = Literal["double", "single", "natural", "truncate"]
_Limit = Annotated[int, Meta(ge=1)]


class Hardware(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A chip's arithmetic and limits. docs/emulators.md explains each key.

    The default arithmetic is nearly that of LiteRT's reference kernels.
    """

    rounding: Rounding = "double"
    rounding_by_op: dict[str, Rounding] = msgspec.field(default_factory=lambda: {"fully_connected": "single"})
    multiplier_bits: Annotated[int, Meta(ge=16, le=32)] = 32
    accumulator_bits: Annotated[int, Meta(ge=20, le=48)] = 32
    table_entries: Literal[16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 65536] = 512
    methods: Literal["plain", "litert"] = "plain"
    types: Annotated[tuple[Literal["int8", "uint8", "int16"], ...], Meta(min_length=1)] = ("int8", "uint8")
    missing_ops: tuple[str, ...] = ()
    max_kernel: _Limit | None = None
    max_stride: _Limit | None = None
    max_dimension: _Limit | None = None
    memory_bytes: _Limit | None = None
    min_copy: _Limit = 16
    copy_alignment: _Limit = 4
    cpu_fallback: bool = False

    def rounding_of(self, op: str) -> Rounding:
        """How this operator's rescales round."""
        return self.rounding_by_op.get(op, self.rounding)

    def copy_length(self, size: int) -> int:
        """The bytes that must be copied to move `size` bytes, given the minimum and the alignment of a copy."""
        return -(-max(size, self.min_copy) // self.copy_alignment) * self.copy_alignment


@cache
def shipped_profiles() -> dict[str, dict[str, Any]]:
    """The tables of profiles.toml, by name."""
    return tomllib.loads(Path(__file__).with_name("profiles.toml").read_text("utf-8"))
