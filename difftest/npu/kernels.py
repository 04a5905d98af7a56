"""The table of the NPU's kernels. An operator need not have one: `verify` then treats it as one that the chip lacks."""

from difftest.graph import Node, Tensor
from difftest.npu import activation, conv, elementwise, litert, movement, pool, reduction
from difftest.npu.hardware import Hardware
from difftest.npu.program import Kernel

KERNELS: dict[str, Kernel] = {
    **conv.KERNELS,
    **pool.KERNELS,
    **elementwise.KERNELS,
    **activation.KERNELS,
    **reduction.KERNELS,
    **movement.KERNELS,
}


def kernel_for(node: Node, first_input: Tensor, hardware: Hardware) -> Kernel:
    """Choose the kernel of a node that `verify` has passed. LiteRT's methods exist only for 8 bits."""
    if hardware.methods == "litert" and first_input.dtype != "int16" and node.op in litert.KERNELS:
        return litert.KERNELS[node.op]
    return KERNELS[node.op]
