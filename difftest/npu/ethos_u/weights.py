"""Turns a convolution's weight and scale streams back into arrays."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from ethosu import mlw_codec

from difftest.graph import Array, Shape
from difftest.npu.ethos_u.memory import Regions
from difftest.npu.ethos_u.stream import Accelerator, Registers, StreamFault

_GROUP, _RECORD_BYTES = 8, 10


@dataclass(frozen=True)
class Order:
    """How a stream runs through the weights. `sub_kernel` is the most taps that one pass covers, down and across."""

    block: int
    micro_block: int
    sub_kernel: Shape
    depthwise: bool
    part_kernel: bool
    wide: bool


def unstreamed(stream: Array, shape: Shape, order: Order) -> Array:
    """(output channels, kernel H, kernel W, input channels), of which a depthwise has one."""
    (units, height, width, depth), weights, position = shape, np.zeros(shape, np.int16), 0
    inputs, group = 16 if order.part_kernel or order.wide else 32, 1 if order.depthwise else _GROUP
    multiple = (2 if order.wide else 4) if order.part_kernel else 4 if order.depthwise else 1
    starts = (
        range(0, units, order.block),
        range(0, depth, inputs),
        *map(range, (0, 0), (height, width), order.sub_kernel),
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
        piece[...], position = block[: len(piece), :taps, : piece.shape[3]].reshape(piece.shape), end
    if np.count_nonzero(weights) != np.count_nonzero(stream):
        raise StreamFault("a weight stream holds values where the kernel and the channels leave only padding")
    return weights


def load(
    registers: Registers, regions: Regions, accelerator: Accelerator, shape: Shape, dilation: Shape, depthwise: bool
) -> tuple[Array, Array, Array, Array]:
    """The weights, and each output channel's bias, multiplier and shift. Two cores take the channels in turn."""
    cores = registers.get("PARALLEL_MODE", 0) + 1
    weights, records = np.zeros(shape, np.int16), np.zeros((shape[0], _RECORD_BYTES), np.int64)
    for core, suffix in zip(range(min(cores, shape[0])), ("", "1")):

        def fetched(kind: str, suffix: str = suffix) -> Array:
            start, size = registers[f"{kind}{suffix}_BASE"], registers.bits(f"{kind}{suffix}_LENGTH", 0, 32)
            return regions[registers[f"{kind}_REGION"]].constant(start, size, f"the {kind.lower()} stream")

        order = Order(
            (registers.extent("OFM_BLK_DEPTH") + cores - 1 - core) // cores,
            4 if accelerator.macs == 32 else 8,
            tuple((4 if registers.bits("KERNEL_STRIDE", 5) else 8) // gap for gap in dilation),
            depthwise,
            bool(registers.bits("KERNEL_STRIDE", 2)) and not depthwise,
            registers.bits("IFM_PRECISION", 2, 2) == 1,
        )
        own, scales = weights[core::cores], fetched("SCALE")
        own[...] = unstreamed(np.array(mlw_codec.decode(bytearray(fetched("WEIGHT"))), np.int16), own.shape, order)
        if len(scales) < len(own) * _RECORD_BYTES:
            raise StreamFault("a scale stream has fewer records than there are channels")
        records[core::cores] = scales[: len(own) * _RECORD_BYTES].reshape(-1, _RECORD_BYTES)
    bias, multiplier = (records[:, a:b] @ (1 << 8 * np.arange(b - a)) for a, b in ((0, 5), (5, 9)))
    return weights, bias - (bias >> 39 << 40), multiplier, records[:, 9] & 63
