"""Kernels on two tensors."""

from difftest.graph import Tensor
from difftest.npu.program import Lowering

ADD_HEADROOM = 20
"""Bits by which 8-bit operands are shifted up before they are brought to a common scale."""


def _add_or_sub(lowering: Lowering, y: Tensor, a: Tensor, b: Tensor) -> None:
    common, bits = 2 * max(a.scale, b.scale), lowering.constant(ADD_HEADROOM)
    terms = [
        lowering.rescale(lowering.apply("shift_left", lowering.centred(x), bits), x.scale / common) for x in (a, b)
    ]
    lowering.store(lowering.rescale(lowering.apply(lowering.node.op, *terms), common / 2**ADD_HEADROOM / y.scale), y)


def _mul(lowering: Lowering, y: Tensor, a: Tensor, b: Tensor) -> None:
    product = lowering.apply("mul", lowering.centred(a), lowering.centred(b))
    lowering.store(lowering.rescale(product, a.scale * b.scale / y.scale), y)


def _prelu(lowering: Lowering, y: Tensor, x: Tensor, slope: Tensor) -> None:
    centred = lowering.centred(x)
    negative = lowering.rescale(
        lowering.apply("mul", centred, lowering.centred(slope)), x.scale * slope.scale / y.scale
    )
    lowering.store(lowering.apply("select_by_sign", centred, negative, lowering.converted(x, y)), y)


KERNELS = {"add": _add_or_sub, "sub": _add_or_sub, "mul": _mul, "prelu": _prelu}
