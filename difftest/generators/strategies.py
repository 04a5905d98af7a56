"""Whole cases: which operator reads which tensor."""

from collections.abc import Sequence

from hypothesis import strategies as st

from difftest.formats.spelling import GRAPH_FLAGS, OPSETS
from difftest.formats.tflite.rules import FLOAT_ONLY
from difftest.generators import activation, conv, elementwise, movement, pool, reduction
from difftest.generators.builder import Builder, Strategy, thinned
from difftest.generators.choices import Choices
from difftest.graph import Case, Spelling, Tensor

STRATEGIES: dict[str, Strategy] = {
    **conv.STRATEGIES,
    **pool.STRATEGIES,
    **elementwise.STRATEGIES,
    **activation.STRATEGIES,
    **reduction.STRATEGIES,
    **movement.STRATEGIES,
}
_TRIES = 8
"""After so many operators that do not take a tensor, a new input is made."""


def cases(
    size: tuple[int, int] = (1, 8),
    ops: Sequence[str] | None = None,
    portable: float = 0.8,
    dtypes: Sequence[str] = ("int8", "int8", "uint8"),
) -> st.SearchStrategy[Case]:
    """Valid cases with `size[0]` to `size[1]` nodes, all among `ops`.

    `portable` is the share that obeys TFLite's quantization rules. Only ONNX is sure to express the others.
    A graph's activations have one of `dtypes`, which may also be int16 or uint16.
    """
    weighted = [op for op in sorted(set(ops or STRATEGIES)) for _ in range(STRATEGIES[op].weight)]

    @st.composite
    def case(draw: st.DrawFn) -> Case:
        choose = Choices(draw)
        builder = Builder(choose, portable=not choose.chance(1 - portable), dtypes=dtypes)
        for _ in range(choose.integer(*size)):
            op, x = _continue(builder, weighted) or _begin(builder, choose.pick(weighted))
            STRATEGIES[op].grow(builder, op, x)
        return builder.case(Spelling(choose.pick(OPSETS), _flags(choose)))

    return case()


def _flags(choose: Choices) -> frozenset[str]:
    return thinned(choose, choose.flags(list(GRAPH_FLAGS)) & choose.flags(list(GRAPH_FLAGS)))


def _continue(builder: Builder, weighted: list[str]) -> tuple[str, Tensor] | None:
    """An operator on the newest tensor, or on an earlier one to make a branch."""
    if not (builder.nodes and builder.variables):
        return None
    choose = builder.choose
    x = choose.pick(builder.variables) if choose.chance(0.22) else builder.variables[-1]
    if not x.shape:  # a scalar is only ever a second operand
        x = builder.variables[-1]
    if x.is_float and "quantize" in weighted and choose.chance(0.6):
        return "quantize", x
    if x.is_float and (own := [op for op in weighted if op in FLOAT_ONLY]) and choose.chance(0.4):
        weighted = own
    for _ in range(_TRIES if x.shape else 0):
        op = choose.pick(weighted)
        if STRATEGIES[op].accepts(x) and builder.allows(op, x.dtype):
            return op, x
    return None


def _begin(builder: Builder, op: str) -> tuple[str, Tensor]:
    """A new input that suits `op`."""
    shape = builder.any_shape()
    dtype = "float32" if op == "quantize" and builder.choose.chance(0.6) else builder.dtype
    dtype = next(option for option in (dtype, "int8", "float32") if builder.allows(op, option))
    while not STRATEGIES[op].accepts(Tensor("", dtype, shape)):
        image = builder.image_shape()
        shape = (*image[:3], max(2, image[3]))
    return op, builder.input(shape, dtype)
