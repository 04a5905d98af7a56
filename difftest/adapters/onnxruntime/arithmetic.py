"""ONNX Runtime's arithmetic: float32 kernels, and the shortcuts that its optimizer may legally take."""

from collections.abc import Iterator

import numpy as np

from difftest.graph import Graph, Node, Tensor
from difftest.ops import operator_of
from difftest.ops.evaluate import limits_of
from difftest.oracle.arithmetic import Arithmetic
from difftest.oracle.deviation import Shortcut
from difftest.oracle.shortcuts import (
    CLAMPS,
    CONVERSIONS,
    PICKS_VALUES,
    earlier_forms,
    later_forms,
    quantized_source,
    real_range,
    rounded_edges,
    steps_differ_widely,
)

MERGED_PAIRS = "two Q/DQ pairs merged into one"

ROUNDED_WEIGHTS = "float weights or bias rounded to integers"


def _clamps_in_vain(graph: Graph, node: Node) -> bool:
    """Whether the node is an activation whose output's range is no wider than its limits, so that it does nothing."""
    y = graph.tensors[node.name]
    if node.op not in CLAMPS or not y.quantization:
        return False
    (least, most), (lowest, highest), margin = real_range(y), limits_of(node), np.max(y.step) / 2
    return bool(lowest - margin <= least and most <= highest + margin)


def merged_pairs(graph: Graph) -> Iterator[Shortcut]:
    """ONNX Runtime's DoubleQDQPairsRemover turns Q, DQ, Q, DQ of one type into one pair, over their shared range.

    One rounding to the merged grid, which is at least as fine as both, takes the place of two. That is no less exact
    while the two grids are alike. A much coarser rounding is part of what the model computes, so there the shortcut is
    limited. The documentation of `session.disable_double_qdq_remover` (onnxruntime_session_options_config_keys.h) says
    only that the middle two nodes go, not that a rounding is lost (double_qdq_pairs_remover.cc).

    Pairs also meet when the transposes between them cancel or move on. One that moves leaves a copy of the later pair
    behind, so that its rounding happens after all, on top of the merged one. An activation goes first if the quantize
    after it clamps as tightly.
    """
    through = (*CONVERSIONS, "transpose", *(node.name for node in graph.nodes if _clamps_in_vain(graph, node)))
    for _, tensor, reader in rounded_edges(graph):
        earlier = [form for form in earlier_forms(graph, tensor.name, through) if form.name in graph.producers]
        earlier = [form for form in earlier if _can_merge(tensor, form)]
        later = [form for form in later_forms(graph, reader, through) if _can_merge(tensor, form)]
        if all(map(tensor.same_encoding, (*earlier, *later))):
            continue
        blur = 0.0
        if not all(map(tensor.same_encoding, earlier)):
            near = [reader, *(graph.producers[form.name] for form in earlier)]
            if reader.op == "dequantize":
                near += graph.consumers[reader.name]
            transposed = any(node.op == "transpose" or node.attrs.get("channels_first") is False for node in near)
            blur = tensor.step if transposed else tensor.step / 2
        limited = steps_differ_widely([*earlier, tensor, *later])
        yield Shortcut(MERGED_PAIRS, tensor.name, reader.name, unrounded=True, blur=blur, limited=limited)


def _can_merge(a: Tensor, b: Tensor) -> bool:
    """Whether the two tensors' Q/DQ pairs could be merged: both have one type, and are quantized per tensor."""
    return a.dtype == b.dtype and all(t.quantization and t.quantization.axis is None for t in (a, b))


def quantized_weights(graph: Graph) -> Iterator[Shortcut]:
    """ONNX Runtime's WeightBiasQuantization rounds float weights to int8, and a float bias to the accumulator's scale.

    That is less exact than the model, but documented in weight_bias_quantization.h. It is legal only between a
    dequantize and a quantize, both of which also count from behind data movement. Rounding them for a float result was
    a bug, fixed by microsoft/onnxruntime pull request 24537. The weights' range, with 0, is cut into 255 steps.
    """
    for node in graph.nodes:
        if not operator_of(node).has_weights or not _ends_in_quantize(graph, node):
            continue
        _, weights, *bias = graph.inputs_of(node)
        source = quantized_source(graph, node)
        if source is None or np.ndim(source.step) > 0:
            continue
        steps = np.ravel(weights.step)
        if weights.is_float:
            if weights.data is None:
                continue
            span = max(float(weights.data.max()), 0) - min(float(weights.data.min()), 0)
            steps = np.array([span / 255 or 1.0])
            yield Shortcut(ROUNDED_WEIGHTS, weights.name, node.name, grid=tuple(steps))
        for b in bias:
            if b.is_float and b.data is not None and b.shape[-1:] and len(steps) in (1, b.shape[-1]):
                yield Shortcut(ROUNDED_WEIGHTS, b.name, node.name, grid=tuple(steps * source.step))


def _ends_in_quantize(graph: Graph, node: Node) -> bool:
    """Whether the node's result is quantized, at once or after activations and data movement with no branch."""
    if graph.tensors[node.name].quantization:
        return True
    readers = graph.consumers[node.name]
    if len(readers) != 1 or readers[0].op not in ("quantize", *CLAMPS, *PICKS_VALUES):
        return False
    return _ends_in_quantize(graph, readers[0])


OPTIMIZED = Arithmetic(optimizers=(merged_pairs, quantized_weights))
