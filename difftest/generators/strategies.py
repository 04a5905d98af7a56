"""Whole cases: which operator reads which tensor."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from difftest.formats.defects import DEFECTS, can_plant
from difftest.formats.spelling import GRAPH_FLAGS, OPSETS
from difftest.formats.tflite.rules import FLOAT_ONLY
from difftest.generators import activation, conv, elementwise, movement, pool, reduction
from difftest.generators.builder import Builder, Strategy, thinned
from difftest.generators.choices import Choices
from difftest.generators.config import GeneratorConfig
from difftest.generators.networks import BLOCKS
from difftest.generators.style import HALF_OPS, Style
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
    dtypes: Sequence[Any] = ("int8", "int8", "uint8"),
    **shares: Any,
) -> st.SearchStrategy[Case]:
    """Valid cases with `size[0]` to `size[1]` nodes, all among `ops`.

    `portable` is the share that obeys TFLite's quantization rules. Only ONNX is sure to express the others.
    A graph's activations have one of `dtypes`, which may also be int16 or uint16.
    `shares` are the other fields of `GeneratorConfig`.
    """
    config = GeneratorConfig(size=size, ops=tuple(ops or ()), types=tuple(dtypes), portable=portable, **shares)
    ops = weighted_ops(config)
    return st.composite(lambda draw: draw_case(Choices(draw), config, ops))()


def weighted_ops(config: GeneratorConfig) -> list[str]:
    return [op for op in sorted(set(config.ops or STRATEGIES)) for _ in range(STRATEGIES[op].weight)]


@np.errstate(over="ignore", invalid="ignore")  # a long run of floats can overflow, and is then not judged
def draw_case(choose: Choices, config: GeneratorConfig, ops: Sequence[str]) -> Case:
    """`ops` lists each operator as often as it should be drawn. Blocks may use any other of the config."""
    style, size = _style(choose, config), choose.integer(*config.size)
    if style.half:
        halved = [op for op in ops if op in HALF_OPS]
        style, ops = (style, halved) if halved else (replace(style, half=False), ops)
    builder = Builder(choose, style)
    allowed = set(config.ops or STRATEGIES)
    edges = size > 2 and {"quantize", "dequantize"} <= allowed and choose.chance(0.1)
    if edges:
        builder.add("quantize", [builder.input(builder.any_shape(), style.float_type)], dtype=style.dtype)
    if not style.half and choose.chance(config.networks):
        grow(builder, ops, len(builder.nodes) + choose.pick((0, 0, 1)) * (size > 4))
        _add_block(builder, allowed, config.size[1] - edges)
    grow(builder, ops, size - edges)
    if edges and builder.variables[-1].quantization:
        builder.add("dequantize", [builder.variables[-1]], dtype=style.float_type)
    grow(builder, ops, size)
    case = builder.case(Spelling(choose.pick(OPSETS), _flags(choose, style)))
    return _with_defect(choose, case, style) if choose.chance(config.invalid) else case


def _style(choose: Choices, config: GeneratorConfig) -> Style:
    portable = not choose.chance(1 - config.portable)
    types = [dtype.replace("uint16", "int16") for dtype in config.types] if portable else config.types
    dtype, exotic = choose.pick(types), choose.chance(config.exotic)
    if exotic and not portable and dtype.endswith("8") and choose.chance(0.15):
        return Style(portable, dtype, types, half=True, config=config)
    return Style(
        portable,
        dtype,
        types,
        choose.chance(config.extreme),
        choose.chance(config.large),
        exotic,
        choose.chance(0.15),
        config=config,
    )


def _flags(choose: Choices, style: Style) -> frozenset[str]:
    """Before opset 21, only com.microsoft had 16 bits."""
    flags = thinned(choose, frozenset(flag for flag in GRAPH_FLAGS if choose.chance(0.3)))
    return flags | {"contrib"} if style.dtype.endswith("16") and choose.chance(0.25) else flags


def grow(builder: Builder, ops: Sequence[str], size: int) -> None:
    while len(builder.nodes) < size:
        op, x = _continue(builder, ops) or _begin(builder, builder.choose.pick(ops))
        STRATEGIES[op].grow(builder, op, x)


def _continue(builder: Builder, ops: Sequence[str]) -> tuple[str, Tensor] | None:
    """An operator on the newest tensor, or on an earlier one to make a branch."""
    if not (builder.nodes and builder.variables):
        return None
    choose = builder.choose
    x = choose.pick(builder.variables) if choose.chance(0.22) else builder.variables[-1]
    if x.is_float and "quantize" in ops and choose.chance(0.5):
        return "quantize", x
    if x.is_float and (own := [op for op in ops if op in FLOAT_ONLY]) and choose.chance(0.4):
        ops = own
    for _ in range(_TRIES):
        op = choose.pick(ops)
        if STRATEGIES[op].takes(x) and builder.allows(op, x.dtype):
            return op, x
    return None


def _begin(builder: Builder, op: str) -> tuple[str, Tensor]:
    """A new input that suits `op`."""
    choose, style, shape = builder.choose, builder.style, builder.any_shape()
    floats = choose.chance(0.6 if op == "quantize" else 0.05) and op != "dequantize"
    dtype = style.float_type if floats else style.dtype
    dtype = next(option for option in (dtype, "int8", "float32") if builder.allows(op, option))
    if STRATEGIES[op].scalars and choose.chance(0.05):
        shape = ()
    while not STRATEGIES[op].takes(Tensor("", dtype, shape)):
        image = builder.image_shape()
        shape = (*image[:3], max(2, image[3]))
    return op, builder.input(shape, dtype)


def _add_block(builder: Builder, allowed: set[str], size: int) -> None:
    dtype = builder.style.dtype
    fitting = [
        block
        for block in BLOCKS.values()
        if len(builder.nodes) + len(block.ops) <= size
        and all(op in allowed and builder.allows(op, dtype) for op in block.ops)
    ]
    if fitting:
        block = builder.choose.pick(fitting)
        x = next((x for x in builder.variables[-1:] if x.dtype == dtype and block.accepts(x)), None)
        block.grow(builder, x or builder.input(block.shape(builder), dtype))


def _with_defect(choose: Choices, case: Case, style: Style) -> Case:
    """The node is written in its plainest form, which is the one that has a place for the defect."""
    graph, format = case.graph, "tflite" if style.portable and choose.chance(0.6) else "onnx"
    for _ in range(_TRIES):
        node, name = choose.pick(graph.nodes), choose.pick(list(DEFECTS))
        if can_plant(graph, node, name, format):
            return Case(graph.with_node(node, replace(node, spelling=frozenset(), defect=name)), case.inputs)
    return case
