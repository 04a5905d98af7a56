"""Edits of what a node computes: its options and its limits."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice, permutations
from math import prod
from typing import Any, Literal, get_args, get_origin

import numpy as np

from difftest.explain.simulate import Edit, Step
from difftest.graph import Array
from difftest.ops import OPERATORS, operator_of
from difftest.ops.evaluate import limits_of
from difftest.ops.operator import require

_MOST_ORDERS = 24


def option_edits(step: Step) -> Iterator[Edit]:
    """Each option at its default, and at other values."""
    node, rank = step.node, len(step.inputs[0].shape)
    for name, option in OPERATORS[node.op].options.items():
        value, others = node.attrs[name], list[Any]()
        if isinstance(value, bool):
            others = [not value]
        elif get_origin(option.type) is Literal:
            others = list(get_args(option.type))
        elif name == "axis":
            others = list(range(rank))
        elif isinstance(value, float):
            others = [0.0, 1.0]
        elif name == "axes":
            others = [(axis,) for axis in range(rank)]
        elif isinstance(value, tuple) and len(value) in (2, rank) and name not in ("size", "shape", "sizes"):
            others = list(islice(permutations(value), _MOST_ORDERS))
        for other in dict.fromkeys([option.default, *others]):
            if other not in (None, value) and (name, other) != ("activation", "none"):
                shown = list(other) if isinstance(other, tuple) else other
                yield _with_option(
                    f"had {name} = {shown} (not {list(value) if isinstance(value, tuple) else value})", name, other
                )
    if any(first for first, *_ in node.attrs.get("spans", ())):
        spans = tuple((0, *rest) for _, *rest in node.attrs["spans"])
        yield _with_option("started at index 0", "spans", spans)


def _with_option(text: str, name: str, value: Any) -> Edit:
    return Edit(text, lambda step: replace(step, node=step.node.with_attrs(**{name: value})))


def skipping_edits(step: Step) -> Iterator[Edit]:
    """The node left out, for one whose input and output have the same size."""
    operator = operator_of(step.node)
    if prod(step.inputs[0].shape) != prod(step.output.shape):
        return
    if not operator.converts:
        yield Edit("did nothing", lambda step: replace(step, compute=lambda step: step.reals[0]), is_blunt=True)
    yield Edit(
        "copied its input's stored values",
        lambda step: replace(step, compute=lambda step: step.output.real(_as_output(step, step.values[0]))),
        is_blunt=True,
    )


def _as_output(step: Step, values: Array) -> Array:
    require(values[0].size == prod(step.output.shape), "has another size")
    return values.reshape(len(values), *step.output.shape)


def limit_edits(step: Step) -> Iterator[Edit]:
    """The limits of a clamp or a fused activation, cut to whole steps or lost."""
    if not limits_of(step.node):
        return
    yield with_limits("did not clamp to its activation's limits", lambda step, low, high: (-np.inf, np.inf))
    if step.inputs[0].quantization:
        yield with_limits("truncated its limits to its input's steps", _truncated_to_input)
        yield with_limits("truncated its limits to its input's steps", _truncated_without_zero_point)
    yield with_limits("had no upper limit", lambda step, low, high: (low, np.inf))
    yield with_limits("had no lower limit", lambda step, low, high: (-np.inf, high))


def _truncated_to_input(step: Step, low: float, high: float) -> tuple[Any, ...]:
    x = step.inputs[0]
    require(np.ndim(x.scale) == 0, "needs one scale")
    return tuple(x.real(np.trunc(x.steps(np.array(end)))) for end in (low, high))


def _truncated_without_zero_point(step: Step, low: float, high: float) -> tuple[Any, ...]:
    scale = step.inputs[0].scale
    require(np.ndim(scale) == 0, "needs one scale")
    return tuple(np.trunc(end / scale) * scale for end in (low, high))


def with_limits(text: str, change: Callable[[Step, float, float], tuple[Any, ...]]) -> Edit:
    """An edit that has the node clamp to other limits than its own."""

    def limit(step: Step, real: Array) -> Array:
        low, high = change(step, *limits_of(step.node))
        return np.minimum(np.maximum(real, low), high)

    return Edit(text, lambda step: replace(step.without_limits(), limit=limit))
