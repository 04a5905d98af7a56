"""The table of every operator, by TFLite's name in lower case."""

from collections.abc import Callable
from typing import NoReturn

from difftest.graph import Node
from difftest.ops import activation, conv, elementwise, movement, pool, reduction, resize
from difftest.ops.operator import MANY, Attrs, Invalid, Operator

OPERATORS: dict[str, Operator] = {
    **conv.OPERATORS,
    **pool.OPERATORS,
    **elementwise.OPERATORS,
    **activation.OPERATORS,
    **reduction.OPERATORS,
    **resize.OPERATORS,
    **movement.OPERATORS,
}
"""Their order is part of what a seed draws, so do not reorder them."""


def _not_known(attrs: Attrs, *operands: object) -> NoReturn:
    raise Invalid("is not a known operator")


_UNKNOWN = Operator(MANY, _not_known, _not_known)


def operator_of(node: Node) -> Operator:
    """Look up a node's operator, to ask for a fact. An opaque node gets an operator of which no fact holds."""
    return OPERATORS.get(node.op, _UNKNOWN)


def operators_where(holds: Callable[[Operator], object]) -> tuple[str, ...]:
    """The names of the operators of which `holds` is true, in the table's order."""
    return tuple(name for name, operator in OPERATORS.items() if holds(operator))
