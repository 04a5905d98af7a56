"""Draws siblings: small variations of a case. A fixed bug often lives on in a similar operator, type or opset."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.random import Generator

from difftest.edit.axes import with_span
from difftest.edit.encodings import has_bias_type, reencoded, retyped
from difftest.edit.refit import refitted
from difftest.edit.sources import sources, with_values
from difftest.formats import PORTABLE
from difftest.formats.spelling import GRAPH_FLAGS, NODE_FLAGS, OPSETS
from difftest.generators import numbers
from difftest.generators.builder import CHANNELS, MAX_ELEMENTS, Builder
from difftest.generators.choices import Choices
from difftest.generators.config import ACTIVATION_TYPES, GeneratorConfig
from difftest.generators.strategies import draw_case, grow
from difftest.generators.style import Style
from difftest.graph import Array, Case, Graph, Node, Tensor
from difftest.ops import OPERATORS, evaluate, operator_of, operators_where, validate
from difftest.ops.evaluate import stays_in_domain
from difftest.ops.operator import ACTIVATION_RANGE

_PICK_ORDER = (
    *("reshape", "transpose", "slice", "strided_slice", "gather", "tile", "pad", "mirror_pad", "split", "unpack"),
    *("concatenation", "pack"),
)
"""These come first in their group, in this order, which is part of what a seed draws. Others keep the table's order."""

_OPTION_VALUES: dict[str, Sequence[Any]] = {
    "activation": ("none", *ACTIVATION_RANGE),
    "padding": ("valid", "same"),
    **dict.fromkeys(("stride", "dilation", "kernel"), ((1, 1), (2, 2), (1, 2), (3, 1), (3, 3))),
    **dict.fromkeys(("keep_dims", "ceil_mode", "count_padding", "approximate"), (False, True)),
}
"""The options that a sibling may change, with the values to pick from."""

Mutation = Callable[[Choices, Generator, Case, GeneratorConfig], Case | None]
"""Makes one random change to a case, or gives None if the part that it picked cannot be changed so."""


@cache
def _similar_ops(op: str) -> tuple[str, ...]:
    """The operators in the group of `op`, itself included."""
    group = OPERATORS[op].group if op in OPERATORS else None
    if group is None:
        return (op,)
    members = operators_where(lambda other: other.group == group)
    first = [name for name in _PICK_ORDER if name in members]
    return (*first, *(name for name in members if name not in first))


def _with_node(case: Case, old: Node, new: Node, *tensors: Tensor) -> Case | None:
    """The case with one node and some tensors replaced, and its shapes inferred anew. None if they do not fit."""
    return refitted(Case(case.graph.with_node(old, new).with_tensors(*tensors), case.inputs))


def _respell(choose: Choices, rng: Generator, case: Case, config: GeneratorConfig) -> Case | None:
    """Toggle a spelling flag of one node, or else pick another opset and perhaps toggle a flag of the graph."""
    spelling, node = case.graph.spelling, choose.pick(case.graph.nodes)
    if choose.chance(0.3):
        return _with_node(case, node, replace(node, spelling=node.spelling ^ {choose.pick(list(NODE_FLAGS))}))
    if choose.chance(0.4):
        spelling = replace(spelling, flags=spelling.flags ^ {choose.pick(list(GRAPH_FLAGS))})
    return Case(replace(case.graph, spelling=replace(spelling, opset=choose.pick(OPSETS))), case.inputs)


def _retype(choose: Choices, rng: Generator, case: Case, config: GeneratorConfig) -> Case | None:
    """Give all activations one of the config's types."""
    dtype: str = choose.pick(config.types)
    if PORTABLE.allows(case.graph):
        dtype = PORTABLE.activation_type(dtype)
    return retyped(case, dict.fromkeys(set(ACTIVATION_TYPES) - {dtype}, dtype))


def _rescale(choose: Choices, rng: Generator, case: Case, config: GeneratorConfig) -> Case | None:
    """Change one tensor's scale, and perhaps its zero point."""
    tensor = choose.pick(list(case.graph.tensors.values()))
    if not (q := tensor.quantization) or has_bias_type(tensor):
        return None
    zero_points = None
    if tensor.data is None and not PORTABLE.is_symmetric(tensor.dtype) and choose.chance(0.5):
        zero_points = rng.integers(tensor.type.lowest, tensor.type.highest, len(q.scale), endpoint=True)
    return reencoded(case, tensor, q.holding(np.array(q.scale) * numbers.log_uniform(rng, 0.4, 2.5), zero_points))


def _change_option(choose: Choices, rng: Generator, case: Case, config: GeneratorConfig) -> Case | None:
    """Give one option of one node a new value."""
    node = choose.pick(case.graph.nodes)
    if not (names := [name for name in _OPTION_VALUES if name in node.attrs]):
        return None
    name = choose.pick(names)
    return _with_node(case, node, node.with_attrs(**{name: choose.pick(_OPTION_VALUES[name])}))


def _swap_operator(choose: Choices, rng: Generator, case: Case, config: GeneratorConfig) -> Case | None:
    """Replace one operator by a similar one that takes the same operands. Portable parameters stay portable."""
    node = choose.pick(case.graph.nodes)
    op = choose.pick(_similar_ops(node.op))
    operator = OPERATORS[op]
    x, y = case.graph.tensors[node.inputs[0]], case.graph.tensors[node.name]
    attrs = {name: node.attrs.get(name, option.default) for name, option in operator.options.items()}
    if operator.sums_products or None in attrs.values() or len(node.inputs) not in operator.arity:
        return None
    if y.quantization and PORTABLE.allows(case.graph):
        kept = x.quantization if PORTABLE.keeps_parameters(op) else None
        y = replace(y, quantization=kept or PORTABLE.fixed_parameters(op, y.dtype) or y.quantization)
    return _with_node(case, node, replace(node, op=op, attrs=attrs), y) if len(node.outputs) == 1 else None


def _stretch(choose: Choices, rng: Generator, case: Case, config: GeneratorConfig) -> Case | None:
    """Change the length of one axis of an input or a constant."""
    tensor = choose.pick(sources(case))
    if not tensor.shape:
        return None
    axis = choose.integer(0, len(tensor.shape) - 1)
    length = choose.pick((*CHANNELS, tensor.shape[axis] + 1, 2 * tensor.shape[axis]))
    return next(with_span(case, (tensor.name, axis), 0, length), None)


def _new_constant(choose: Choices, rng: Generator, case: Case, config: GeneratorConfig) -> Case | None:
    """Give one quantized constant new values."""
    tensor = choose.pick(sources(case))
    if tensor.data is None or not tensor.quantization or has_bias_type(tensor):
        return None
    return with_values(case, tensor, np.maximum(numbers.samples(rng, tensor)[:1], tensor.type.lowest + 1))


def _put_in_front(choose: Choices, rng: Generator, case: Case, config: GeneratorConfig) -> Case | None:
    """Pass one input through a node that leaves it as it is, but that an optimizer may merge with what follows."""
    graph, x = case.graph, case.graph.tensors[choose.pick(case.graph.inputs)]
    rank = len(x.shape)
    source = replace(x, name=f"{x.name}_source")
    if not (x.quantization and rank) or source.name in graph.tensors:
        return None
    neighbours: dict[str, dict[str, Any]] = {
        "quantize": {},
        "reshape": {"shape": x.shape},
        "transpose": {"permutation": tuple(range(rank))},
        "pad": {"pads": ((0, 0),) * rank},
        "concatenation": {"axis": rank - 1},
    }
    op = choose.pick(list(neighbours))
    nodes = (Node(op, (source.name,), (x.name,), neighbours[op]), *graph.nodes)
    return Case.fed(graph.with_tensors(source).window(nodes), {**case.inputs, source.name: case.inputs[x.name]})


_MUTATIONS: tuple[Mutation, ...] = (
    _respell,
    _retype,
    _rescale,
    _change_option,
    _swap_operator,
    _new_constant,
    _put_in_front,
    _stretch,
    _stretch,
)
"""Each mutation, as often as it should be drawn."""


def _resampled(rng: Generator, case: Case) -> Case:
    """Give the case new inputs. The first sample is the case's own last one, and the others are drawn.

    For an input that is not a real value, or if any operator needs a positive operand, they shuffle the first.
    """
    any_value_will_do = all(operator_of(node).positive_operand is None for node in case.graph.nodes)

    def samples(tensor: Tensor, own: Array) -> Array:
        if any_value_will_do and (tensor.quantization or tensor.is_float):
            return np.concatenate([own, numbers.samples(rng, tensor)[[0, 2, 3]]])
        shuffled = (rng.permutation(own.ravel()).reshape(own.shape) for _ in range(numbers.SAMPLES - 1))
        return np.concatenate([own, *shuffled])

    return Case(case.graph, {name: samples(case.graph.tensors[name], x[-1:]) for name, x in case.inputs.items()})


def _is_well_formed(graph: Graph, largest: int) -> bool:
    """Whether the graph is valid, and no tensor has more than `largest` elements."""
    return all(prod(tensor.shape) <= largest for tensor in graph.tensors.values()) and not validate(graph)


def _stays_in_range(case: Case) -> bool:
    """Whether every operator's inputs stay well within its domain, and no value overflows."""
    return stays_in_domain(case, margin=2) and all(np.isfinite(array).all() for array in evaluate(case).values())


def draw_sibling(choose: Choices, original: Case, config: GeneratorConfig, ops: Sequence[str]) -> Case | None:
    """Draw a variation of `original`: up to four mutations, new inputs, and perhaps more nodes from `ops`.

    A portable case stays portable. Returns None if the result is not a valid case with the config's operators and size.
    """
    rng = np.random.default_rng(choose.seed())
    portable = PORTABLE.allows(original.graph)
    if choose.chance(0.2):
        return _similar_graph(choose, original, config, portable)
    largest = max(MAX_ELEMENTS, *(2 * prod(tensor.shape) for tensor in original.graph.tensors.values()))
    case = original
    with np.errstate(all="ignore"):
        for _ in range(choose.integer(1, 4)):
            changed = choose.pick(_MUTATIONS)(choose, rng, case, config)
            if changed and _is_well_formed(changed.graph, largest) and (not portable or PORTABLE.allows(changed.graph)):
                case = changed
        case = _resampled(rng, case)
        nodes = len(case.graph.nodes)
        has_allowed_ops = set(config.ops or OPERATORS).issuperset(case.graph.ops)
        if not (has_allowed_ops and nodes <= config.size[1] and _stays_in_range(case)):
            return None
    size = _within_size(nodes + 1 if choose.chance(0.25) else nodes, config)
    return case if size == nodes else _extended(choose, case, ops, size, portable)


def _within_size(nodes: int, config: GeneratorConfig) -> int:
    fewest, most = config.size
    return min(most, max(fewest, nodes))


def _similar_graph(choose: Choices, original: Case, config: GeneratorConfig, portable: bool) -> Case | None:
    """Draw a new graph from the original's operators and those similar to them, with its spelling and settings."""
    ops: list[str] = []
    for own in original.graph.ops:
        ops += [op for op in (own, own, *_similar_ops(own)) if not config.ops or op in config.ops]
    if not ops:
        return None
    size = _within_size(len(original.graph.nodes), config)
    near = GeneratorConfig(
        size=(size, size), ops=tuple(ops), types=config.types, portable=float(portable), extreme=config.extreme
    )
    case = draw_case(choose, near, ops)
    return Case(replace(case.graph, spelling=original.graph.spelling, settings=original.graph.settings), case.inputs)


def _extended(choose: Choices, case: Case, ops: Sequence[str], size: int, portable: bool) -> Case | None:
    """Append nodes until the case has `size` of them. Returns None if it has float16, which few operators suit."""
    tensors = case.graph.tensors.values()
    if any(t.dtype == "float16" or (t.quantization and t.quantization.half) for t in tensors):
        return None
    dtype = next((t.storage for t in tensors if t.quantization and t.data is None and t.dtype != "int32"), "int8")
    builder = Builder(choose, Style(portable=portable, dtype=dtype, types=[dtype]))
    builder.adopt(case)
    grow(builder, ops, size)
    extended = builder.case(case.graph.spelling)
    return Case(replace(extended.graph, settings=case.graph.settings), extended.inputs)
