"""Edges on which an optimizer may legally change what a node reads."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from difftest.formats.tflite.rules import KEEPS_PARAMETERS
from difftest.graph import INTEGER_RANGE, Array, Graph, Node, Quantization, Tensor
from difftest.ops import conv, movement
from difftest.ops.evaluate import limits_of


@dataclass(frozen=True)
class Shortcut:
    """The node `reader` may see `tensor` clamped but `unrounded`, and moved by up to `blur`, a real amount."""

    kind: str
    tensor: str
    reader: str
    blur: float = 0.0
    unrounded: bool = True


MERGED_PAIRS = "two Q/DQ pairs merged into one"
ROUNDED_WEIGHTS = "float weights rounded to integers"
SKIPPED_ROUNDING = "a rounding skipped between fused nodes"
STRIPPED_PAIR = "a 16-bit rounding skipped"
ROUNDED_AVERAGE = "a float average rounded to its input's steps"
DROPPED_REQUANTIZE = "a requantize to nearly the same range dropped"

_CONVERSIONS = ("quantize", "dequantize")
_MOVES_DEQUANTIZE = ("dequantize", "max_pool_2d", *movement.OPERATORS)


def _edges(graph: Graph) -> Iterator[tuple[Node, Tensor, Node]]:
    """(writer, tensor, reader), for the tensors that are rounded at all."""
    for name, writer in graph.producers.items():
        if graph.tensors[name].quantization:
            for reader in graph.consumers[name]:
                yield writer, graph.tensors[name], reader


def _passes(graph: Graph, node: Node, through: Collection[str]) -> bool:
    """`through` names operators and nodes. Optimizers move a conversion across any float node that picks values."""
    return (
        node.op in through
        or node.name in through
        or (node.op in _MOVES_DEQUANTIZE and graph.tensors[node.name].is_float)
    )


def _later_forms(graph: Graph, reader: Node, through: Collection[str]) -> Iterator[Tensor]:
    """The quantized tensors that the reader's input becomes, by operators that leave its values as they are."""
    if _passes(graph, reader, through):
        yield from (tensor for tensor in graph.outputs_of(reader) if tensor.quantization)
        for following in graph.consumers[reader.name]:
            yield from _later_forms(graph, following, through)


def _earlier_forms(graph: Graph, name: str, through: Collection[str]) -> Iterator[Tensor]:
    while (writer := graph.producers.get(name)) and _passes(graph, writer, through):
        name = writer.inputs[0]
        if graph.tensors[name].quantization:
            yield graph.tensors[name]


def _clamps_in_vain(graph: Graph, node: Node) -> bool:
    y = graph.tensors[node.name]
    if node.op not in ("relu", "relu6", "clip") or not y.quantization:
        return False
    (least, most), (lowest, highest), margin = _ends(y), limits_of(node), np.max(y.step) / 2
    return bool(lowest - margin <= least and most <= highest + margin)


def merged_pairs(graph: Graph) -> Iterator[Shortcut]:
    """ONNX Runtime's DoubleQDQPairsRemover turns Q, DQ, Q, DQ into one pair, over the range that the two share.

    Neither rounding then happens. One rounding to the merged grid, which is at least as fine, takes their place. Pairs
    also meet when the transposes between them cancel or move on. One that moves leaves a copy of the later pair behind,
    so that its rounding happens after all, on top of the merged one. An activation goes first if the quantize after it
    clamps as tightly.
    """
    through = (*_CONVERSIONS, "transpose", *(node.name for node in graph.nodes if _clamps_in_vain(graph, node)))
    for _, tensor, reader in _edges(graph):
        earlier = [form for form in _earlier_forms(graph, tensor.name, through) if form.name in graph.producers]
        if not all(map(tensor.same_encoding, earlier)):
            near = [reader, *graph.consumers[reader.name] * (reader.op == "dequantize")]
            near += (graph.producers[form.name] for form in earlier)
            transposed = any(node.op == "transpose" or node.attrs.get("channels_first") is False for node in near)
            yield Shortcut(
                MERGED_PAIRS, tensor.name, reader.name, float(np.max(tensor.step)) * (1 if transposed else 0.5)
            )
        elif not all(map(tensor.same_encoding, _later_forms(graph, reader, through))):
            yield Shortcut(MERGED_PAIRS, tensor.name, reader.name)


def quantized_weights(graph: Graph) -> Iterator[Shortcut]:
    """ONNX Runtime's WeightBiasQuantization rounds float weights to 255 steps when their input was dequantized.

    It rounds a float bias to the accumulator's scale. A dequantize also counts from behind data movement.
    """
    for node in graph.nodes:
        if node.op not in conv.WEIGHTED:
            continue
        x, weights, *bias = graph.inputs_of(node)
        source = x if x.quantization else next(_earlier_forms(graph, x.name, _MOVES_DEQUANTIZE), None)
        if source and weights.data is not None:
            step = float(np.max(weights.step))
            if weights.is_float:
                step = (max(float(weights.data.max()), 0) - min(float(weights.data.min()), 0)) / 254
                yield Shortcut(ROUNDED_WEIGHTS, weights.name, node.name, step / 2)
            yield from (
                Shortcut(ROUNDED_WEIGHTS, b.name, node.name, step * float(np.max(source.step)) / 2)
                for b in bias
                if b.is_float
            )


def fused_post_ops(graph: Graph) -> Iterator[Shortcut]:
    """OpenVINO fuses a quantize into the sum of products before it, also across an add, and may then skip its rounding.

    That happens where the reader is fused too or runs in float: an add, a sub or another sum of products. It also drops
    the rounding before a requantize.
    """
    for writer, tensor, reader in _edges(graph):
        fused = _follows_products(graph, writer, sums=1) and _fuses(graph, reader)
        if fused or any(_later_forms(graph, reader, _CONVERSIONS)):
            yield Shortcut(SKIPPED_ROUNDING, tensor.name, reader.name)


def _vanishes(graph: Graph, node: Node) -> bool:
    """Transposes cancel or move on, and so do the reshapes that some of them become."""
    return node.op in ("transpose", "reshape") and graph.inputs_of(node)[0].same_encoding(graph.tensors[node.name])


def _follows_products(graph: Graph, node: Node, sums: int) -> bool:
    adds = sums > 0 and node.op in ("add", "sub")
    writers = [graph.producers[name] for name in node.inputs if name in graph.producers]
    passes = adds or _vanishes(graph, node)
    return node.op in conv.OPERATORS or (passes and any(_follows_products(graph, w, sums - adds) for w in writers))


def _fuses(graph: Graph, node: Node) -> bool:
    if _vanishes(graph, node):
        return any(_fuses(graph, reader) for reader in graph.consumers[node.name])
    return node.op in ("add", "sub", *conv.OPERATORS)


def stripped_wide_pairs(graph: Graph) -> Iterator[Shortcut]:
    """OpenVINO has no 16-bit kernels, and strips a 16-bit quantize that is dequantized again. Its clamp must stay."""
    yield from (
        Shortcut(STRIPPED_PAIR, t.name, reader.name) for _, t, reader in _edges(graph) if t.dtype in ("int16", "uint16")
    )


def integer_averages(graph: Graph) -> Iterator[Shortcut]:
    """OpenVINO moves a dequantize behind a float average, which then rounds to the input's own steps."""
    for node in graph.nodes:
        if node.op in ("average_pool_2d", "mean") and graph.tensors[node.name].is_float:
            for source in islice(_earlier_forms(graph, node.inputs[0], _MOVES_DEQUANTIZE), 1):
                blur = float(np.max(source.step)) / 2
                yield from (
                    Shortcut(ROUNDED_AVERAGE, node.name, reader.name, blur, unrounded=False)
                    for reader in graph.consumers[node.name]
                )


def near_identities(graph: Graph) -> Iterator[Shortcut]:
    """OpenVINO's EliminateFakeQuantize drops a requantize that moves each end of the range by a step or less.

    Stored values then pass as they are, which is the same as reading them off by that much.
    """
    for tensor in graph.tensors.values():
        writer = graph.producers.get(tensor.name)
        grid = graph.inputs_of(writer)[0] if writer and writer.op == "cast" and tensor.is_float else tensor
        if grid is not tensor and grid.dtype in ("int8", "uint8"):
            grid = replace(grid, quantization=Quantization((1.0,), (0,)))
        for reader in graph.consumers[tensor.name] if grid.quantization and tensor.data is None else ():
            for ends in _ranges_behind(graph, tensor, reader):
                drift = float(np.max(np.abs(ends - _ends(grid))))
                if 0 < drift <= np.max(grid.step):
                    yield Shortcut(DROPPED_REQUANTIZE, tensor.name, reader.name, drift, unrounded=False)
                    break


def _ranges_behind(graph: Graph, tensor: Tensor, reader: Node) -> Iterator[Array]:
    """The ranges of the quantized forms that `tensor` takes next, as they look from there.

    An add, sub or mul by one constant number is folded into the quantize after it.
    """
    through = (*_CONVERSIONS, "relu", "relu6", "clip", "mean", *KEEPS_PARAMETERS)
    yield from map(_ends, _later_forms(graph, reader, through))
    y, others = graph.tensors[reader.name], [t for t in graph.inputs_of(reader) if t is not tensor]
    if reader.op in ("add", "sub", "mul") and y.quantization and others and others[0].data is not None:
        (number, *rest) = np.unique(others[0].real_data)
        if not rest and (number > 0 or reader.op != "mul"):
            yield {"add": np.subtract, "sub": np.add, "mul": np.divide}[reader.op](_ends(y), number)


def _ends(tensor: Tensor) -> Array:
    """The real range of its type."""
    lowest, highest = INTEGER_RANGE[tensor.dtype]
    return np.array(
        [np.min((lowest - tensor.zero_point) * tensor.scale), np.max((highest - tensor.zero_point) * tensor.scale)]
    )
