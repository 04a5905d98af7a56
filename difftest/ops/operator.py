"""What the table of operators holds for each one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from msgspec import Meta

from difftest.graph import Array, Shape

Attrs = Mapping[str, Any]
Positive = Annotated[int, Meta(ge=1)]
Natural = Annotated[int, Meta(ge=0)]

ACTIVATION_RANGE = {"relu": (0.0, float("inf")), "relu6": (0.0, 6.0), "relu_n1_to_1": (-1.0, 1.0)}


class Invalid(Exception):
    """A node's shapes or attributes do not fit together."""


@dataclass(frozen=True)
class Option:
    """An attribute's type, and its plainest value. One that depends on shapes has no `default`."""

    type: Any
    default: Any = None


ACTIVATION = {"activation": Option(Literal["none", "relu", "relu6", "relu_n1_to_1"], "none")}


@dataclass(frozen=True)
class Operator:
    """`shapes(attrs, *shapes)` gives the outputs' shapes or raises Invalid.

    `meaning(attrs, *real inputs)` gives the outputs' real values before any fused activation. All its arrays have a
    leading axis of samples, which has length 1 for a constant.

    An operator `on_stored_values` ignores its tensors' parameters.
    """

    arity: range
    shapes: Callable[..., Sequence[Shape]]
    meaning: Callable[..., Sequence[Array]]
    options: Mapping[str, Option] = field(default_factory=dict)
    on_stored_values: bool = False

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: option.default for name, option in self.options.items() if option.default is not None}


ONE, TWO, THREE, TWO_OR_THREE, MANY = range(1, 2), range(2, 3), range(3, 4), range(2, 4), range(1, 1 << 16)


def require(condition: bool, message: str) -> None:
    if not condition:
        raise Invalid(message)


def same_shape(attrs: Attrs, x: Shape) -> list[Shape]:
    return [x]
