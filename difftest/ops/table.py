"""Every operator, by TFLite's name in lower case."""

from difftest.ops import activation, conv, elementwise, movement, pool, reduction, resize
from difftest.ops.operator import Operator

OPERATORS: dict[str, Operator] = {
    **conv.OPERATORS,
    **pool.OPERATORS,
    **elementwise.OPERATORS,
    **activation.OPERATORS,
    **reduction.OPERATORS,
    **resize.OPERATORS,
    **movement.OPERATORS,
}

POSITIVE_OPERAND = {"sqrt": 0, "rsqrt": 0, "pow": 0, "div": 1}
"""The position of the input that difftest keeps above zero, so as to stay within the operator's domain."""
