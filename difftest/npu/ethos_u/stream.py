"""Reads a driver payload into its accelerator's configuration and its commands."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from ethosu.vela.ethos_u55_regs.ethos_u55_regs import cmd0, cmd1

from difftest.results.errors import Unsupported

_NAMES = [{code.value: code.name.removeprefix("NPU_") for code in space} for space in (cmd0, cmd1)]
_CONFIG, _STREAM, _NOTHING = 1, 2, 5
"""The driver actions in a payload."""


class StreamFault(Exception):
    """The compiled model breaks a rule of the hardware."""


@dataclass(frozen=True)
class Accelerator:
    """An Ethos-U configuration: the product (55 or 65), its multiply-accumulates per cycle, and one core's SHRAM."""

    product: int
    macs: int
    shram_bytes: int

    @property
    def name(self) -> str:
        return f"ethos-u{self.product}-{self.macs}"

    @property
    def cores(self) -> int:
        return 2 if self.macs == 512 else 1


Command = tuple[int, str, int, int | None]
"""One command: its offset in the stream, its name, its parameter, and its payload word if it has one."""


def parse(payload: bytes) -> tuple[Accelerator, list[Command]]:
    """Read the accelerator and the commands from the payload of an ethos-u operator."""
    if payload[:4] != b"COP1":
        raise Unsupported(f"only COP1 payloads are modelled, not {payload[:4]!r}")
    words = np.frombuffer(payload, "<u4", len(payload) // 4).tolist()
    position = 1
    accelerator = None
    while position < len(words):
        word, position = words[position], position + 1
        if word & 255 == _CONFIG and position + 2 <= len(words):
            config, position = words[position], position + 2
            if config >> 28 > 1:
                raise Unsupported("only Ethos-U55 and Ethos-U65 are modelled")
            macs = 1 << (config & 15)
            shram_bytes = (config >> 8 & 255) * 1024
            if macs == 512:  # shared between two cores
                shram_bytes //= 2
            accelerator = Accelerator((55, 65)[config >> 28], macs, shram_bytes)
        elif word & 255 == _STREAM and accelerator:
            length = word >> 16 | (word >> 8 & 255) << 16
            if position + length > len(words):
                raise StreamFault("the command stream is longer than its payload")
            return accelerator, list(_commands(words[position : position + length]))
        elif word & 255 != _NOTHING:
            raise Unsupported(f"the driver action {word & 255} is not modelled here")
    raise StreamFault("the payload holds no command stream")


def _commands(words: list[int]) -> Iterator[Command]:
    remaining = enumerate(words)
    for position, word in remaining:
        space = word >> 14 & 1
        name = _NAMES[space].get(word & 1023)
        if name is None:
            raise Unsupported(f"the command {word & 0xFFFF:#06x} is not modelled")
        yield 4 * position, name, word >> 16, next(remaining, (0, 0))[1] if space else None


def disassembled(payload: bytes) -> Iterator[str]:
    """Give a heading, and a line for each command of a payload."""
    accelerator, commands = parse(payload)
    yield f"{accelerator.name}, {len(commands)} commands"
    for offset, name, parameter, word in commands:
        yield f"  {offset:#08x}  {name:<20} {parameter:5}" + ("" if word is None else f"  {word:#010x}")


class Registers(dict[str, int]):
    """The registers' values, by the name of their command without SET_.

    A command with a payload word has its parameter in the bits from 32 up.
    """

    def __missing__(self, name: str) -> int:
        raise StreamFault(f"an operation uses the register {name}, which was never set")

    def bits(self, name: str, first: int, count: int = 1) -> int:
        """Read `count` bits of a register, from bit `first` up."""
        return self[name] >> first & (1 << count) - 1

    def extent(self, name: str) -> int:
        """Read a size, which its register holds minus one."""
        return self[f"{name}_M1"] + 1

    def number(self, name: str, signed: bool) -> int:
        """Read a 16-bit number."""
        value = self[name]
        return value - (value >> 15 << 16) if signed else value

    def stride(self, name: str) -> int:
        """Read a stride in bytes. It is negative where a tensor is written backwards."""
        low = self.bits(name, 0, 32)
        return low - (low >> 31 << 32)

    def scale(self, name: str) -> tuple[int, int]:
        """Read a scale, as (multiplier, shift)."""
        return self.bits(name, 0, 32), self.bits(name, 32, 6)
