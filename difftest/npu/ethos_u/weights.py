"""Turns a convolution's weight and scale streams back into arrays."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from ethosu import mlw_codec

from difftest.graph import Array, Shape
from difftest.npu.ethos_u.memory import Regions
from difftest.npu.ethos_u.stream import Accelerator, Registers, StreamFault

_GROUP = 8
"""The input channels that lie together in a weight stream."""

_RECORD_BYTES = 10
"""The size of one channel's record in a scale stream: 5 bytes of bias, 4 of multiplier and 1 of shift."""


@dataclass(frozen=True)
class Order:
    """The order in which a stream runs through the weights."""

    block: int
    """The output channels that one pass covers."""
    micro_block: int
    """The output channels that lie together within a block."""
    sub_kernel: Shape
    """The most taps that one pass covers, down and across."""
    depthwise: bool
    part_kernel: bool
    """Whether it runs through the kernel's taps first, and not through the input channels."""
    wide: bool
    """Whether the input has 16 bits."""


def unstreamed(stream: Array, shape: Shape, order: Order) -> Array:
    """Put a decoded weight stream back into `shape`: (output channels, kernel H, kernel W, input channels).

    A depthwise convolution has one input channel.
    """
    units, height, width, depth = shape
    weights = np.zeros(shape, np.int16)
    position = 0
    inputs = 16 if order.part_kernel or order.wide else 32
    group = 1 if order.depthwise else _GROUP
    multiple = 1  # the taps are padded to a multiple of this
    if order.part_kernel:
        multiple = 2 if order.wide else 4
    elif order.depthwise:
        multiple = 4
    starts = (
        range(0, units, order.block),
        range(0, depth, inputs),
        range(0, height, order.sub_kernel[0]),
        range(0, width, order.sub_kernel[1]),
    )
    for unit, channel, y, x in product(*starts):
        piece = weights[unit : unit + order.block, y : y + order.sub_kernel[0], x : x + order.sub_kernel[1]]
        piece = piece[..., channel : channel + inputs]
        taps, micro_blocks = piece.shape[1] * piece.shape[2], -(-len(piece) // order.micro_block)
        outer = -(-piece.shape[3] // group) if order.part_kernel else 1
        inner = 1 if order.part_kernel or order.depthwise else inputs // group
        levels = (outer, micro_blocks, -(-taps // multiple) * multiple, inner, order.micro_block, group)
        end = position + outer * micro_blocks * levels[2] * inner * order.micro_block * group
        if end > len(stream):
            raise StreamFault("a weight stream is shorter than the kernel and the channels need")
        block = (
            stream[position:end]
            .reshape(levels)
            .transpose(1, 4, 2, 0, 3, 5)
            .reshape(-1, levels[2], outer * inner * group)
        )
        piece[...] = block[: len(piece), :taps, : piece.shape[3]].reshape(piece.shape)
        position = end
    if np.count_nonzero(weights) != np.count_nonzero(stream):
        raise StreamFault("a weight stream holds values where the kernel and the channels leave only padding")
    return weights


def load(
    registers: Registers, regions: Regions, accelerator: Accelerator, shape: Shape, dilation: Shape, depthwise: bool
) -> tuple[Array, Array, Array, Array]:
    """Read the weights, and each output channel's bias, multiplier and shift. Two cores take the channels in turn."""
    cores = registers.get("PARALLEL_MODE", 0) + 1
    weights, records = np.zeros(shape, np.int16), np.zeros((shape[0], _RECORD_BYTES), np.int64)
    for core, suffix in zip(range(min(cores, shape[0])), ("", "1")):

        def fetched(kind: str, suffix: str = suffix) -> Array:
            start, size = registers[f"{kind}{suffix}_BASE"], registers.bits(f"{kind}{suffix}_LENGTH", 0, 32)
            return regions[registers[f"{kind}_REGION"]].constant(start, size, f"the {kind.lower()} stream")

        order = Order(
            block=(registers.extent("OFM_BLK_DEPTH") + cores - 1 - core) // cores,
            micro_block=4 if accelerator.macs == 32 else 8,
            sub_kernel=tuple((4 if registers.bits("KERNEL_STRIDE", 5) else 8) // gap for gap in dilation),
            depthwise=depthwise,
            part_kernel=bool(registers.bits("KERNEL_STRIDE", 2)) and not depthwise,
            wide=registers.bits("IFM_PRECISION", 2, 2) == 1,
        )
        own, scales = weights[core::cores], fetched("SCALE")
        own[...] = unstreamed(np.array(mlw_codec.decode(bytearray(fetched("WEIGHT"))), np.int16), own.shape, order)
        if len(scales) < len(own) * _RECORD_BYTES:
            raise StreamFault("a scale stream has fewer records than there are channels")
        records[core::cores] = scales[: len(own) * _RECORD_BYTES].reshape(-1, _RECORD_BYTES)
    bias, multiplier = (records[:, a:b] @ (1 << 8 * np.arange(b - a)) for a, b in ((0, 5), (5, 9)))
    return weights, bias - (bias >> 39 << 40), multiplier, records[:, 9] & 63
