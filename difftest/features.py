"""What a graph is made of, in words: for counting coverage, steering the generator and telling causes apart."""

from collections.abc import Iterator, Sequence
from functools import cache
from math import prod
from typing import Any

from difftest.formats.defects import DEFECTS
from difftest.formats.spelling import opset_of
from difftest.formats.tflite.rules import has_accumulator_scale
from difftest.graph import OPAQUE, Graph, Node, Spelling, Tensor
from difftest.ops import OPERATORS, conv, elementwise
from difftest.ops.window import nhwc

EXTREMES = frozenset(("huge-multiplier", "extreme-scale"))


LONG = 64
"""An axis with more elements takes several passes of the widest vector registers."""

_RESCALING = frozenset(
    ("add", "sub", "quantize", "relu", "relu6", "clip", "leaky_relu", "prelu", "abs", "mean", "sum"),
)
_TYPES = {"uint8": "uint8", "int16": "16-bit", "uint16": "16-bit", "int4": "4-bit", "uint4": "4-bit"}
_ONLY_COUNTED = frozenset(
    ("int8", "float32", "bias", "broadcast", "groups", "rescales", "constant", "weight-zero-point")
)
"""The reducer does not try to do without these, so it cannot tell whether a failure needs them."""


def multiplier(node: Node, inputs: Sequence[Tensor], y: Tensor) -> float | None:
    """The largest factor by which an integer kernel rescales to the output, if this node has such a kernel."""
    products = node.op in conv.OPERATORS or node.op == "mul"
    operands = inputs[:2] if products else inputs if node.op in _RESCALING else ()
    steps = [max(map(abs, tensor.quantization.scale)) for tensor in operands if tensor.quantization]
    if not (y.quantization and operands) or len(steps) < len(operands) or y.dtype == "int32":
        return None
    return (prod(steps) if products else max(steps)) / min(map(abs, y.quantization.scale))


@cache
def _defaults(op: str) -> list[tuple[str, Any]]:
    return [] if op == OPAQUE else [item for item in OPERATORS[op].defaults.items() if item[0] != "channels_first"]


def node_features(graph: Graph, node: Node) -> set[str]:
    """Its options that are off their defaults, its spelling, and what is special about its tensors."""
    inputs, y = graph.inputs_of(node), graph.tensors[node.name]
    found = {name for name, plain in _defaults(node.op) if node.attrs[name] != plain}
    found |= node.spelling
    if node.defect:
        found.add(str(node.defect))
    if node.op == OPAQUE:
        return found
    x, weighted = inputs[0], node.op in conv.WEIGHTED
    for tensor in (x, y) if weighted else (*inputs, *graph.outputs_of(node)):
        if tensor.quantization or tensor.is_float:
            found.add(_TYPES.get(tensor.dtype, tensor.dtype))
        if tensor.quantization:
            found.update(_parameters(tensor, "per-axis"))
    if x.quantization and y.quantization and x.quantization != y.quantization:
        found.add("rescales")
    if weighted:
        found.update(_weights(node, *inputs))
    elif len(inputs) > 1:
        found.update(["constant"] * any(tensor.data is not None for tensor in inputs))
        found.update(["broadcast"] * (node.op in elementwise.OPERATORS and x.shape != inputs[1].shape))
    if (factor := multiplier(node, inputs, y)) is not None and not 2.0**-31 <= factor < 256:
        found.add("huge-multiplier" if factor >= 256 else "extreme-scale")
    if len(y.shape) > 4 or not x.shape:
        found.add("rank-5" if y.shape[4:] else "rank-0")
    if max(x.shape, default=0) > LONG:
        found.add("long-axis")
    return found


def _parameters(tensor: Tensor, by_axis: str) -> Iterator[str]:
    q = tensor.quantization
    assert q
    if q.axis is not None:
        yield "blocked" if q.block else by_axis
    if q.half:
        yield "float16"
    if min(q.scale) < 0:
        yield "negative-scale"
    wide, steps = 256 if tensor.dtype.endswith("16") else 1, list(map(abs, q.scale))
    if min(steps) * wide < 1e-6 or max(steps) * wide >= 16:
        yield "extreme-scale"


def _weights(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Iterator[str]:
    if bias:
        yield "bias"
    if node.op == "conv_2d" and nhwc(node.attrs, x.shape)[3] != nhwc(node.attrs, weights.shape)[3]:
        yield "groups"
    if q := weights.quantization:
        yield from _parameters(weights, "per-channel" if q.axis == conv.weight_axis(node) else "per-axis")
        yield from ["4-bit"] * weights.dtype.endswith("4")
        yield from ["weight-zero-point"] * any(q.zero_point)
        if bias and bias.quantization and not has_accumulator_scale(x, weights, bias):
            yield "bias-scale"


def features(graph: Graph) -> set[str]:
    """`conv_2d`, `stride`, `conv_2d:stride`, `pad>conv_2d`, `opset=21` and so on."""
    opset, flags = f"opset={opset_of(graph)}", graph.spelling.flags
    found = {opset, *flags, *map(str, graph.settings), *(f"{flag}:{opset}" for flag in flags)}
    for node in graph.nodes:
        op, own = node.op, node_features(graph, node)
        own.update([f"{name}={value}" for name in own if isinstance(value := node.attrs.get(name), str)])
        found.update(own, [op], [f"{op}:{trait}" for trait in own])
        found.update([f"{graph.producers[name].op}>{op}" for name in node.inputs if name in graph.producers])
    return found


def removable_features(graph: Graph) -> set[str]:
    """Those traits, of any node or of the graph, that the reducer tries to remove."""
    found = {
        trait for node in graph.nodes for trait in node_features(graph, node)
    } - _ONLY_COUNTED | graph.spelling.flags
    found.update(map(str, graph.settings))
    if graph.spelling.opset != Spelling().opset and opset_of(graph) == graph.spelling.opset:
        found.add("old-opset" if graph.spelling.opset < Spelling().opset else "new-opset")
    return found


def required_features(graph: Graph) -> tuple[str, ...]:
    """The marks of a graph that has been reduced. Of two that go together, the more telling one stands for both."""
    found = removable_features(graph)
    if not found.isdisjoint(DEFECTS):
        return tuple(sorted(found.intersection(DEFECTS)))
    if "huge-multiplier" in found:
        found.discard("extreme-scale")
    if not set(graph.ops) <= elementwise.OPERATORS.keys():  # only these lose or gain an axis by themselves
        found -= {"rank-5", "rank-0"}
    return tuple(sorted(found))
