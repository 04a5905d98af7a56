"""Draws whole cases: the style of the graph, and which operator reads which tensor."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from difftest.formats import FORMATS, PORTABLE
from difftest.formats.defects import DEFECTS
from difftest.formats.spelling import GRAPH_FLAGS, OPSETS
from difftest.generators import activation, conv, elementwise, movement, pool, reduction
from difftest.generators.builder import Builder, Strategy, thinned
from difftest.generators.choices import Choices
from difftest.generators.config import GeneratorConfig
from difftest.generators.networks import BLOCKS
from difftest.generators.style import Style
from difftest.graph import DTYPES, Case, Spelling, Tensor
from difftest.ops import OPERATORS

STRATEGIES: dict[str, Strategy] = {
    **conv.STRATEGIES,
    **pool.STRATEGIES,
    **elementwise.STRATEGIES,
    **activation.STRATEGIES,
    **reduction.STRATEGIES,
    **movement.STRATEGIES,
}
"""How to draw each operator."""

_TRIES = 8
"""The most random picks of an operator that can read a given tensor, or of a defect that can be planted."""


def cases(
    size: tuple[int, int] = (1, 8),
    ops: Sequence[str] | None = None,
    portable: float = 0.8,
    dtypes: Sequence[Any] = ("int8", "int8", "uint8"),
    **shares: Any,
) -> st.SearchStrategy[Case]:
    """A Hypothesis strategy for valid cases with `size[0]` to `size[1]` nodes, all among `ops`.

    `portable` is the share that obeys TFLite's quantization rules. Only ONNX is sure to express the others.
    A graph's activations have one of `dtypes`, which may also be int16 or uint16.
    `shares` are the other fields of `GeneratorConfig`.
    """
    config = GeneratorConfig(size=size, ops=tuple(ops or ()), types=tuple(dtypes), portable=portable, **shares)
    weighted = weighted_ops(config)
    return st.composite(lambda draw: draw_case(Choices(draw), config, weighted))()


def weighted_ops(config: GeneratorConfig) -> list[str]:
    """The config's operators, each repeated as often as its strategy's weight."""
    return [op for op in sorted(set(config.ops or STRATEGIES)) for _ in range(STRATEGIES[op].weight)]


@np.errstate(over="ignore", invalid="ignore")  # a long run of floats can overflow, and is then not judged
def draw_case(choose: Choices, config: GeneratorConfig, ops: Sequence[str]) -> Case:
    """Draw a new graph with its inputs.

    `ops` lists each operator as often as it should be drawn. A network block may also use the config's other operators.
    """
    style = _style(choose, config)
    size = choose.integer(*config.size)
    if style.half:
        if suitable := [op for op in ops if OPERATORS[op].suits_float16]:
            ops = suitable
        else:
            style = replace(style, half=False)
    builder = Builder(choose, style)
    allowed = set(config.ops or STRATEGIES)

    # Like many real models, some graphs take and give floats. One node is then reserved for the last dequantize.
    float_ends = size > 2 and {"quantize", "dequantize"} <= allowed and choose.chance(0.1)
    reserved = 1 if float_ends else 0
    if float_ends:
        builder.add("quantize", [builder.input(builder.any_shape(), style.float_type)], dtype=style.dtype)
    if not style.half and choose.chance(config.networks):
        nodes_before_block = choose.pick((0, 0, 1))
        if size > 4:
            grow(builder, ops, len(builder.nodes) + nodes_before_block)
        _add_block(builder, allowed, config.size[1] - reserved)
    grow(builder, ops, size - reserved)
    if float_ends and builder.variables[-1].quantization:
        builder.add("dequantize", [builder.variables[-1]], dtype=style.float_type)
    grow(builder, ops, size)
    case = builder.case(Spelling(choose.pick(OPSETS), _flags(choose, style)))
    return _with_defect(choose, case, style) if choose.chance(config.invalid) else case


def _style(choose: Choices, config: GeneratorConfig) -> Style:
    """Draw the choices that hold for a whole graph, with the config's shares."""
    portable = not choose.chance(1 - config.portable)
    types = [PORTABLE.activation_type(dtype) for dtype in config.types] if portable else config.types
    dtype = choose.pick(types)
    exotic = choose.chance(config.exotic)
    if exotic and not portable and DTYPES[dtype].bits == 8 and choose.chance(0.15):
        return Style(portable=portable, dtype=dtype, types=types, half=True, config=config)
    return Style(
        portable=portable,
        dtype=dtype,
        types=types,
        extreme=choose.chance(config.extreme),
        large=choose.chance(config.large),
        exotic=exotic,
        symmetric=choose.chance(0.15),
        config=config,
    )


def _flags(choose: Choices, style: Style) -> frozenset[str]:
    """Draw the graph's spelling flags."""
    flags = thinned(choose, frozenset(flag for flag in GRAPH_FLAGS if choose.chance(0.3)))
    if DTYPES[style.dtype].bits == 16 and choose.chance(0.25):
        flags |= {"contrib"}  # before opset 21, only com.microsoft had 16 bits
    return flags


def grow(builder: Builder, ops: Sequence[str], size: int) -> None:
    """Append nodes, with operators picked from `ops`, until the graph has `size` of them."""
    while len(builder.nodes) < size:
        op, x = _continue(builder, ops) or _begin(builder, builder.choose.pick(ops))
        STRATEGIES[op].grow(builder, op, x)


def _continue(builder: Builder, ops: Sequence[str]) -> tuple[str, Tensor] | None:
    """Pick the next operator and the tensor that it reads: the newest, or an earlier one to make a branch.

    Returns None if the graph is empty, or if no operator was found that can read the tensor.
    """
    if not (builder.nodes and builder.variables):
        return None
    choose = builder.choose
    x = choose.pick(builder.variables) if choose.chance(0.22) else builder.variables[-1]
    if x.is_float and "quantize" in ops and choose.chance(0.5):
        return "quantize", x
    if x.is_float:
        float_only = [op for op in ops if not PORTABLE.has_kernel(op, "int8")]
        if float_only and choose.chance(0.4):
            ops = float_only
    for _ in range(_TRIES):
        op = choose.pick(ops)
        if STRATEGIES[op].takes(x) and builder.allows(op, x.dtype):
            return op, x
    return None


def _begin(builder: Builder, op: str) -> tuple[str, Tensor]:
    """Add an input that `op` can read, and return both."""
    choose, style = builder.choose, builder.style
    shape = builder.any_shape()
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
    """Append a network block, if one has only `allowed` operators and keeps the graph within `size` nodes."""
    dtype = builder.style.dtype
    fitting = [
        block
        for block in BLOCKS.values()
        if len(builder.nodes) + len(block.ops) <= size
        and all(op in allowed and builder.allows(op, dtype) for op in block.ops)
    ]
    if fitting:
        block = builder.choose.pick(fitting)
        x = builder.variables[-1] if builder.variables else None
        if x is None or x.dtype != dtype or not block.accepts(x):
            x = builder.input(block.shape(builder), dtype)
        block.grow(builder, x)


def _with_defect(choose: Choices, case: Case, style: Style) -> Case:
    """Plant a defect in one node, or return the case as it is if no place is found.

    The node loses its spelling flags, since only its plainest form has a place for the defect.
    """
    graph = case.graph
    format = FORMATS["tflite" if style.portable and choose.chance(0.6) else "onnx"]
    for _ in range(_TRIES):
        node = choose.pick(graph.nodes)
        defect = choose.pick(list(DEFECTS))
        if format.can_plant(graph, node, defect):
            return Case(graph.with_node(node, replace(node, spelling=frozenset(), defect=defect)), case.inputs)
    return case
