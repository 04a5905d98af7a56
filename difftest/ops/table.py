"""Every operator, by TFLite's name in lower case."""

from difftest.ops import activation, conv, elementwise, movement, pool
from difftest.ops.operator import Operator

OPERATORS: dict[str, Operator] = {
    **conv.OPERATORS,
    **pool.OPERATORS,
    **elementwise.OPERATORS,
    **activation.OPERATORS,
    **movement.OPERATORS,
}
