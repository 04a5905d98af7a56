"""Derives the computed tensors' shapes again after an edit."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import gcd, prod

from difftest.graph import OPAQUE, Case, Graph, Node, Shape
from difftest.ops import OPERATORS
from difftest.ops.operator import Invalid, require


def _reshape(node: Node, x: Shape) -> Node:
    """Fit a reshape to an input of shape `x`. It keeps its rank, and as much of each later length as still divides."""
    left, shape = prod(x), list[int]()
    for length in node.attrs["shape"][:0:-1]:
        shape.insert(0, gcd(left, length))
        left //= shape[0]
    return node.with_attrs(shape=(left, *shape)) if node.attrs["shape"] else node


def _split(node: Node, x: Shape) -> Node:
    """Fit a split to an input of shape `x`. If its sizes no longer add up, the parts become about equal."""
    axis, sizes = node.attrs["axis"], node.attrs["sizes"]
    require(axis < len(x) and x[axis] >= len(sizes), "too short to split")
    if sum(sizes) == x[axis]:
        return node
    size, extra = divmod(x[axis], len(sizes))
    return node.with_attrs(sizes=(size + extra,) + (size,) * (len(sizes) - 1))


def _slice(node: Node, x: Shape) -> Node:
    """Fit a slice to an input of shape `x`. Each span keeps its step, and as many elements as still fit."""
    require(len(x) == len(node.attrs["spans"]), "another rank")
    spans = []
    for length, (first, count, *rest) in zip(x, node.attrs["spans"]):
        first = min(first, length - 1)
        step = rest[0] if rest else 1
        room = length - 1 - first if step > 0 else first
        spans.append((first, min(count, room // abs(step) + 1), *rest))
    return node.with_attrs(spans=tuple(spans))


def _gather(node: Node, x: Shape) -> Node:
    """Fit a gather to an input of shape `x`. An index that is now too large becomes the last one."""
    require(node.attrs["axis"] < len(x), "another rank")
    indices, last = node.attrs["indices"], x[node.attrs["axis"]] - 1
    return node.with_attrs(
        indices=min(indices, last) if isinstance(indices, int) else tuple(min(i, last) for i in indices)
    )


_SHAPE_ATTRIBUTES: dict[str, Callable[[Node, Shape], Node]] = {
    "reshape": _reshape,
    "split": _split,
    "slice": _slice,
    "strided_slice": _slice,
    "gather": _gather,
}
"""The operators whose attributes depend on their input's shape, each with the function that fits them to a new one."""


def inferred(graph: Graph, changed: Mapping[str, Shape]) -> tuple[list[Node], dict[str, Shape]] | None:
    """Infer all shapes, given the `changed` shapes of some inputs and constants.

    Returns the nodes, with attributes fitted to the new shapes, and every tensor's shape, or None if they do not fit.
    """
    shapes = {**{name: tensor.shape for name, tensor in graph.tensors.items()}, **changed}
    nodes = []
    try:
        for node in graph.nodes:
            require(node.op != OPAQUE, "its shapes are not known")
            if node.op in _SHAPE_ATTRIBUTES:
                node = _SHAPE_ATTRIBUTES[node.op](node, shapes[node.inputs[0]])
            shapes.update(zip(node.outputs, OPERATORS[node.op].shapes(node.attrs, *(shapes[n] for n in node.inputs))))
            nodes.append(node)
    except Invalid:
        return None
    return nodes, shapes


def refitted(case: Case) -> Case | None:
    """The case with its computed tensors' shapes inferred anew, or None if its shapes no longer fit together."""
    fit = inferred(case.graph, {})
    if fit is None:
        return None
    nodes, shapes = fit
    tensors = {
        name: t if t.shape == shapes[name] else replace(t, shape=shapes[name]) for name, t in case.graph.tensors.items()
    }
    return Case(replace(case.graph, tensors=tensors, nodes=tuple(nodes)), case.inputs)
