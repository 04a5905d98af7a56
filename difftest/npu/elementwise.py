"""Kernels on two tensors. div and pow have none."""

from difftest.graph import Tensor
from difftest.npu.program import Kernel, Lowering, Register

ADD_HEADROOM = 20
"""Bits by which 8-bit operands are shifted up before they are brought to a common scale. 16-bit ones get 5 fewer."""


def _on_common_scale(lowering: Lowering, name: str, a: Tensor, b: Tensor, headroom: int) -> tuple[Register, float]:
    """Bring two operands to one scale, and emit their sum or difference. Returns that, and its scale."""
    common, bits = 2 * max(a.scale, b.scale), lowering.constant(headroom)
    terms = [
        lowering.rescale(lowering.apply("shift_left", lowering.centred(x), bits), x.scale / common) for x in (a, b)
    ]
    return lowering.apply(name, *terms), common / 2**headroom


def _add_or_sub(lowering: Lowering, y: Tensor, a: Tensor, b: Tensor) -> None:
    headroom = ADD_HEADROOM - 5 if "int16" in (a.dtype, b.dtype) else ADD_HEADROOM
    total, scale = _on_common_scale(lowering, lowering.node.op, a, b, headroom)
    lowering.store(lowering.rescale(total, scale / y.scale), y)


def _squared_difference(lowering: Lowering, y: Tensor, a: Tensor, b: Tensor) -> None:
    difference, scale = _on_common_scale(lowering, "sub", a, b, 7)
    lowering.store(lowering.rescale(lowering.apply("mul", difference, difference), scale**2 / y.scale), y)


def _choose(lowering: Lowering, y: Tensor, a: Tensor, b: Tensor, *condition: Tensor) -> None:
    """Bring both operands to the output's scale, and take one of each pair of elements."""
    operands = lowering.converted(a, y), lowering.converted(b, y), *(tensor.name for tensor in condition)
    lowering.store(lowering.apply(lowering.node.op, *operands), y)


def _mul(lowering: Lowering, y: Tensor, a: Tensor, b: Tensor) -> None:
    product = lowering.apply("mul", lowering.centred(a), lowering.centred(b))
    lowering.store(lowering.rescale(product, lowering.ratio(a.scale, b.scale, y)), y)


def _prelu(lowering: Lowering, y: Tensor, x: Tensor, slope: Tensor) -> None:
    centred = lowering.centred(x)
    negative = lowering.rescale(
        lowering.apply("mul", centred, lowering.centred(slope)), lowering.ratio(x.scale, slope.scale, y)
    )
    lowering.store(lowering.apply("select_by_sign", centred, negative, lowering.converted(x, y)), y)


KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(("add", "sub"), _add_or_sub),
    **dict.fromkeys(("minimum", "maximum", "select"), _choose),
    "mul": _mul,
    "prelu": _prelu,
    "squared_difference": _squared_difference,
}
