"""Names the features of a graph, such as `stride` or `per-channel`.

They serve to count coverage, to steer the generator, and to tell the causes of failures apart.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from math import prod
from typing import Any

from difftest.formats.constraints import has_accumulator_scale
from difftest.formats.defects import DEFECTS
from difftest.formats.spelling import opset_of
from difftest.graph import OPAQUE, Graph, Node, Spelling, Tensor
from difftest.ops import OPERATORS, conv, operator_of
from difftest.ops.operator import Rescaling
from difftest.ops.window import nhwc

EXTREMES = frozenset(("huge-multiplier", "extreme-scale"))
"""The features of scales that lie far outside what real models have."""

LONG = 64
"""An axis with more elements takes several passes of the widest vector registers."""

_TYPES = {"uint8": "uint8", "int16": "16-bit", "uint16": "16-bit", "int4": "4-bit", "uint4": "4-bit"}
_ONLY_COUNTED = frozenset(
    ("int8", "float32", "bias", "broadcast", "groups", "rescales", "constant", "weight-zero-point")
)
"""Features that the reducer does not try to remove, so it cannot tell whether a failure requires them."""


def multiplier(node: Node, inputs: Sequence[Tensor], y: Tensor) -> float | None:
    """The largest factor by which an integer kernel rescales to the output, if this node has such a kernel."""
    rescaling = operator_of(node).rescaling
    if rescaling is None or y.quantization is None or y.dtype == "int32":
        return None
    is_product = rescaling is Rescaling.PRODUCT
    operands = inputs[:2] if is_product else inputs
    steps = [max(map(abs, tensor.quantization.scale)) for tensor in operands if tensor.quantization]
    if len(steps) < len(operands):
        return None
    return (prod(steps) if is_product else max(steps)) / min(map(abs, y.quantization.scale))


@cache
def _defaults(op: str) -> list[tuple[str, Any]]:
    """The operator's attributes whose other values count as a feature, each with its default."""
    if op == OPAQUE:
        return []
    return [(name, value) for name, value in OPERATORS[op].defaults.items() if name != "channels_first"]


def node_features(graph: Graph, node: Node) -> set[str]:
    """Name a node's features: attributes off their defaults, its spelling, and what is special in its tensors."""
    inputs, y = graph.inputs_of(node), graph.tensors[node.name]
    found = {name for name, plain in _defaults(node.op) if node.attrs[name] != plain}
    found |= node.spelling
    if node.defect:
        found.add(str(node.defect))
    if node.op == OPAQUE:
        return found
    x, operator = inputs[0], operator_of(node)
    activations = (x, y) if operator.has_weights else (*inputs, *graph.outputs_of(node))
    for tensor in activations:
        if tensor.quantization or tensor.is_float:
            found.add(_TYPES.get(tensor.dtype, tensor.dtype))
        if tensor.quantization:
            found.update(_parameters(tensor, "per-axis"))
    if x.quantization and y.quantization and x.quantization != y.quantization:
        found.add("rescales")
    if operator.has_weights:
        found.update(_weights(node, *inputs))
    elif len(inputs) > 1:
        if any(tensor.data is not None for tensor in inputs):
            found.add("constant")
        if operator.broadcasts and x.shape != inputs[1].shape:
            found.add("broadcast")
    if (factor := multiplier(node, inputs, y)) is not None and not 2.0**-31 <= factor < 256:
        found.add("huge-multiplier" if factor >= 256 else "extreme-scale")
    if len(y.shape) > 4:
        found.add("rank-5")
    elif not x.shape:
        found.add("rank-0")
    if max(x.shape, default=0) > LONG:
        found.add("long-axis")
    return found


def _parameters(tensor: Tensor, by_axis: str) -> Iterator[str]:
    """Name what is special about a tensor's scales. `by_axis` is the name for having one scale per index."""
    q = tensor.quantization
    assert q
    if q.axis is not None:
        yield "blocked" if q.block else by_axis
    if q.half:
        yield "float16"
    if min(q.scale) < 0:
        yield "negative-scale"
    steps = list(map(abs, q.scale))
    to_eight_bits = 256 if tensor.type.bits == 16 else 1
    if min(steps) * to_eight_bits < 1e-6 or max(steps) * to_eight_bits >= 16:
        yield "extreme-scale"


def _weights(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Iterator[str]:
    """Name what is special about a node's weights and bias."""
    if bias:
        yield "bias"
    if node.op == "conv_2d" and nhwc(node.attrs, x.shape)[3] != nhwc(node.attrs, weights.shape)[3]:
        yield "groups"
    if q := weights.quantization:
        yield from _parameters(weights, "per-channel" if q.axis == conv.weight_axis(node) else "per-axis")
        if weights.type.bits == 4:
            yield "4-bit"
        if any(q.zero_point):
            yield "weight-zero-point"
        if bias and bias.quantization and not has_accumulator_scale(x, weights, bias):
            yield "bias-scale"


def features(graph: Graph) -> set[str]:
    """Name every feature of a graph that coverage counts.

    Examples are `conv_2d`, `stride`, `conv_2d:stride`, `pad>conv_2d` (one feeds the other) and `opset=21`.
    """
    opset, flags = f"opset={opset_of(graph)}", graph.spelling.flags
    found = {opset, *flags, *map(str, graph.settings), *(f"{flag}:{opset}" for flag in flags)}
    for node in graph.nodes:
        op, own = node.op, node_features(graph, node)
        own.update([f"{name}={value}" for name in own if isinstance(value := node.attrs.get(name), str)])
        found.update(own, [op], [f"{op}:{feature}" for feature in own])
        found.update([f"{graph.producers[name].op}>{op}" for name in node.inputs if name in graph.producers])
    return found


def removable_features(graph: Graph) -> set[str]:
    """The features, of the graph or of any node, that the reducer tries to remove."""
    found = {feature for node in graph.nodes for feature in node_features(graph, node)} - _ONLY_COUNTED
    found.update(graph.spelling.flags, map(str, graph.settings))
    if graph.spelling.opset != Spelling().opset and opset_of(graph) == graph.spelling.opset:
        found.add("old-opset" if graph.spelling.opset < Spelling().opset else "new-opset")
    return found


def required_features(graph: Graph) -> tuple[str, ...]:
    """The features that a failure requires: the removable ones that are left in its reduced graph.

    Of two that go together, only the more specific one is given. A planted defect hides all others.
    """
    found = removable_features(graph)
    if not found.isdisjoint(DEFECTS):
        return tuple(sorted(found.intersection(DEFECTS)))
    if "huge-multiplier" in found:
        found.discard("extreme-scale")
    if not all(operator_of(node).broadcasts for node in graph.nodes):  # only these lose or gain an axis by themselves
        found -= {"rank-5", "rank-0"}
    return tuple(sorted(found))


def traits(graph: Graph) -> tuple[str, ...]:
    """What is special in a graph, but is no feature that the reducer tries to remove by name."""
    found = {feature for node in graph.nodes for feature in node_features(graph, node)}
    found &= {"bias", "broadcast", "groups", "weight-zero-point"}
    for node in graph.nodes:
        if "channels_first" in node.attrs and graph.tensors[node.name].shape[:1] > (1,):
            found.add("batch")
    return tuple(sorted(found))
