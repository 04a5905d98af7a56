"""The `Operator` type, and the parts from which the other modules here build operators."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta

from difftest.graph import Array, Shape

Attrs = Mapping[str, Any]
Positive = Annotated[int, Meta(ge=1)]
Natural = Annotated[int, Meta(ge=0)]

ACTIVATION_RANGE = {"relu": (0.0, float("inf")), "relu6": (0.0, 6.0), "relu_n1_to_1": (-1.0, 1.0)}
"""The real range to which each fused activation clamps."""


class Invalid(Exception):
    """A node's shapes or attributes do not fit together."""


@dataclass(frozen=True)
class Option:
    """An attribute's type, and its plainest value. One that depends on shapes has no `default`."""

    type: Any
    default: Any = None


ACTIVATION = {"activation": Option(Literal["none", "relu", "relu6", "relu_n1_to_1"], "none")}
"""The options of an operator that can have a fused activation."""


@dataclass(frozen=True)
class Pointwise:
    """A function that is applied to each element of one tensor."""

    apply: Callable[..., Array]
    """`apply(x, **attrs)` gives the real results."""
    turns: tuple[float, ...] = ()
    """The inputs at which it turns from falling to rising, or back. Between them it is monotonic."""


class Rescaling(Enum):
    """The multiplier by which an integer kernel brings its result to the output's scale."""

    EACH_INPUT = auto()
    """An input's scale over the output's, as in add or relu."""
    PRODUCT = auto()
    """The product of the first two inputs' scales over the output's, as in mul or conv_2d."""


@dataclass(frozen=True)
class Operator:
    """An operator's signature, its meaning, and the facts about it that hold in every format and runtime.

    Code elsewhere asks for a fact, and does not list operators' names. Each fact's default claims nothing.
    """

    arity: range
    """The numbers of inputs that it can take."""
    shapes: Callable[..., Sequence[Shape]]
    """`shapes(attrs, *input shapes)` gives the outputs' shapes, or raises Invalid."""
    meaning: Callable[..., Sequence[Array]]
    """`meaning(attrs, *real inputs)` gives the outputs' real values, before any fused activation.

    All its arrays have a leading axis of samples, which has length 1 for a constant.
    """
    options: Mapping[str, Option] = field(default_factory=dict)
    """The attributes that each of its nodes has."""

    _: KW_ONLY

    # What it computes
    pointwise: Pointwise | None = None
    """The function that it applies to each element, if that is all it does."""
    clamps: bool = False
    """It only limits its input to a range, as relu does."""
    converts: bool = False
    """It only changes how real values are stored: quantize and dequantize."""
    on_stored_values: bool = False
    """It works on stored values, and ignores its tensors' scales and zero points."""
    moves_values: bool = False
    """It copies elements, or pads with zero, and computes nothing."""
    broadcasts: bool = False
    """It combines several inputs element by element, and they broadcast as in NumPy."""
    sums_products: bool = False
    """Each result is a sum of products of its first two inputs: a convolution or a matrix product."""
    has_weights: bool = False
    """Its inputs are x, weights and an optional bias for each output channel."""

    # How it behaves as a function
    increasing: bool = False
    """No result falls when an input rises, so the ends of the inputs' intervals give the ends of the results'."""
    steep: bool = False
    """It jumps or has an infinite slope, so the least error in its first input can change the result by much."""
    positive_operand: int | None = None
    """The position of the input that difftest keeps above zero, to stay within the operator's domain."""

    # How it is quantized
    keeps_parameters: bool = False
    """It picks or averages its inputs' values, so its output can have their scale and zero point. TFLite demands it."""
    rescaling: Rescaling | None = None
    """The multiplier of its integer kernels. None if they have none, or one that follows other rules."""
    suits_float16: bool = False
    """Generated graphs with float16 scales may use it: its results neither overflow nor get too coarse to judge."""

    group: str | None = None
    """Names a group of similar operators, whose kernels tend to share code, and so bugs."""

    @property
    def defaults(self) -> dict[str, Any]:
        """The plainest value of each attribute that has one."""
        return {name: option.default for name, option in self.options.items() if option.default is not None}


data_movement = partial(Operator, moves_values=True, increasing=True, keeps_parameters=True, group="movement")
"""Makes an operator that only moves values."""

# Arities
ONE = range(1, 2)
TWO = range(2, 3)
THREE = range(3, 4)
TWO_OR_THREE = range(2, 4)
MANY = range(1, 1 << 16)


def require(condition: bool, message: str) -> None:
    """Raise Invalid with `message` unless `condition` holds."""
    if not condition:
        raise Invalid(message)


def same_shape(attrs: Attrs, x: Shape) -> list[Shape]:
    """The `shapes` of an operator whose output is shaped like its input."""
    return [x]
