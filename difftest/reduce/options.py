"""Passes that bring attributes, operands and spelling to their plainest."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from difftest.edit.refit import refitted
from difftest.edit.sources import values_of, with_values
from difftest.graph import OPAQUE, Case, Node, Spelling
from difftest.ops import OPERATORS
from difftest.ops.operator import MANY
from difftest.reduce.reducer import Reducer

_PLAINER_ACTIVATIONS = {"relu6": ["relu"], "relu_n1_to_1": ["relu", "relu6"]}
"""For a fused activation, the plainer ones to try in its place."""

_LEAST_VALUES = {"stride": 1, "dilation": 1, "kernel": 1, "padding": 0, "pads": 0, "size": 1, "multiples": 1}
"""The attributes whose numbers can be lowered, and how far."""


def _each_node(reducer: Reducer, variants: Callable[[Node], Iterator[Node]]) -> None:
    """Replace each node by one of its `variants`, again and again, as long as the reducer accepts one."""

    def candidates(position: int) -> Iterator[Case | None]:
        case = reducer.best
        node = case.graph.nodes[position]
        if node.op == OPAQUE:
            return
        for variant in variants(node):
            nodes = (*case.graph.nodes[:position], variant, *case.graph.nodes[position + 1 :])
            yield refitted(Case.fed(case.graph.window(nodes), case.inputs))

    for position in range(len(reducer.best.graph.nodes)):
        while reducer.first(candidates(position)):
            pass


def _smaller(value: Any, least: int) -> Iterator[Any]:
    """Yield copies of a number or a nested tuple of numbers, each with one number lowered, but not below `least`."""
    if isinstance(value, tuple):
        for i, part in enumerate(value):
            yield from ((*value[:i], lower, *value[i + 1 :]) for lower in _smaller(part, least))
    elif isinstance(value, int):
        yield from dict.fromkeys(lower for lower in (least, value // 2, value - 1) if least <= lower < value)


def _with_a_default(node: Node) -> Iterator[Node]:
    """Yield the node with one option at a time set to its default. Its layout stays."""
    for name, default in OPERATORS[node.op].defaults.items():
        if node.attrs[name] != default and name != "channels_first":
            yield node.with_attrs(**{name: default})


def reset_options(reducer: Reducer) -> None:
    """Set options to their defaults, one at a time."""
    _each_node(reducer, _with_a_default)


def transpose_operands(reducer: Reducer) -> None:
    """Turn off a matrix product's transpose options, and transpose the operand's values to make up for it."""
    positions = range(len(reducer.best.graph.nodes))
    for position, name in product(positions, ("transpose_a", "transpose_b", "transpose_input")):
        case = reducer.best
        node = case.graph.nodes[position]
        if not node.attrs.get(name):
            continue
        x = case.graph.tensors[node.inputs[1 if name == "transpose_b" else 0]]
        if x.name not in case.graph.producers:
            rank = len(x.shape)
            turned = x.transposed(x.name, (*range(rank - 2), rank - 1, rank - 2))
            case = with_values(case, turned, values_of(case, x).swapaxes(-1, -2))
            reducer.attempt(replace(case, graph=case.graph.with_node(node, node.with_attrs(**{name: False}))))


def _lower_options(node: Node) -> Iterator[Node]:
    for activation in _PLAINER_ACTIVATIONS.get(node.attrs.get("activation", ""), ()):
        yield node.with_attrs(activation=activation)
    for name, least in _LEAST_VALUES.items():
        yield from (node.with_attrs(**{name: value}) for value in _smaller(node.attrs.get(name), least))
    for name in ("axes", "indices"):
        if isinstance(values := node.attrs.get(name), tuple) and len(values) > 1:
            middle = len(values) // 2
            yield node.with_attrs(**{name: values[:middle]})
            yield node.with_attrs(**{name: values[middle:]})


def lower_options(reducer: Reducer) -> None:
    """Make options smaller: plainer activations, lower strides and sizes, and fewer axes and indices."""
    _each_node(reducer, _lower_options)


def _fewer_operands(node: Node) -> Iterator[Node]:
    """Yield the node without its optional last input, or without each input if it takes any number of them."""
    count, arity = len(node.inputs), OPERATORS[node.op].arity
    if count <= max(arity.start, 2):
        return
    if arity == MANY:
        for gone in range(count):
            yield replace(node, inputs=node.inputs[:gone] + node.inputs[gone + 1 :])
    else:
        yield replace(node, inputs=node.inputs[:-1])


def drop_operands(reducer: Reducer) -> None:
    """Remove a bias, or one of the parts of a concatenation or a pack."""
    _each_node(reducer, _fewer_operands)


def plain_spelling(reducer: Reducer) -> None:
    """Drop spelling flags, compiler settings and planted defects: the graph's all at once, then each by itself."""

    def attempt(**changes: Any) -> None:
        reducer.attempt(Case(replace(reducer.best.graph, **changes), reducer.best.inputs))

    attempt(spelling=Spelling(), settings=frozenset())
    for setting in sorted(reducer.best.graph.settings):
        attempt(settings=reducer.best.graph.settings - {setting})
    for flag in sorted(reducer.best.graph.spelling.flags):
        spelling = reducer.best.graph.spelling
        attempt(spelling=replace(spelling, flags=spelling.flags - {flag}))
    attempt(spelling=replace(reducer.best.graph.spelling, opset=Spelling().opset))
    _each_node(reducer, _plainer_spellings)


def _plainer_spellings(node: Node) -> Iterator[Node]:
    for flag in sorted(node.spelling):
        yield replace(node, spelling=node.spelling - {flag})
    if node.defect:
        yield replace(node, defect=None)
