"""OpenVINO's arithmetic: float32 kernels, and the shortcuts that its optimizer may legally take."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from difftest.graph import Array, Graph, Node, Quantization, Tensor
from difftest.ops import operator_of, operators_where
from difftest.ops.evaluate import limits_of
from difftest.oracle.arithmetic import Arithmetic
from difftest.oracle.deviation import Shortcut
from difftest.oracle.floating import dequantization_error
from difftest.oracle.shortcuts import (
    CLAMPS,
    CONVERSIONS,
    later_forms,
    quantized_source,
    real_range,
    rounded_edges,
    steps_differ_widely,
)

SKIPPED_ROUNDING = "a rounding skipped between fused nodes"

UNROUNDED_REQUANTIZE = "a rounding skipped before a requantize"

STRIPPED_PAIR = "a 16-bit rounding skipped"

ROUNDED_AVERAGE = "a float average rounded to its input's steps"

DROPPED_REQUANTIZE = "a requantize to nearly the same range dropped"

_KEEP_PARAMETERS = tuple(operators_where(lambda op: op.keeps_parameters))


def fused_post_ops(graph: Graph) -> Iterator[Shortcut]:
    """OpenVINO fuses a quantize into the sum of products before it, also across an add, and may then skip its rounding.

    That happens where the reader is fused too or runs in float: an add, a sub or another sum of products. The CPU
    plugin documents that a quantize whose result stays in float needs no rounding (intel_cpu/src/docs/fake_quantize.md,
    "FQCommon"). Its clamp must stay.
    """
    for writer, tensor, reader in rounded_edges(graph):
        if _follows_products(graph, writer, sums=1) and _fuses(graph, reader):
            yield Shortcut(SKIPPED_ROUNDING, tensor.name, reader.name, unrounded=True)


def unrounded_requantizes(graph: Graph) -> Iterator[Shortcut]:
    """OpenVINO may skip the rounding before a requantize, which is legal as far as it is for `merged_pairs`."""
    for _, tensor, reader in rounded_edges(graph):
        if later := list(later_forms(graph, reader, CONVERSIONS)):
            limited = steps_differ_widely([tensor, *later])
            yield Shortcut(UNROUNDED_REQUANTIZE, tensor.name, reader.name, unrounded=True, limited=limited)


def _vanishes(graph: Graph, node: Node) -> bool:
    """Whether an optimizer can remove the node. Transposes cancel or move on, and so do the reshapes they become."""
    return node.op in ("transpose", "reshape") and graph.inputs_of(node)[0].same_encoding(graph.tensors[node.name])


def _follows_products(graph: Graph, node: Node, sums: int) -> bool:
    """Whether the node is a sum of products, or follows one across transposes, reshapes and up to `sums` adds."""
    adds = sums > 0 and node.op in ("add", "sub")
    writers = [graph.producers[name] for name in node.inputs if name in graph.producers]
    passes = adds or _vanishes(graph, node)
    return operator_of(node).sums_products or (
        passes and any(_follows_products(graph, w, sums - adds) for w in writers)
    )


def _fuses(graph: Graph, node: Node) -> bool:
    """Whether the node can be fused with the one before it."""
    if _vanishes(graph, node):
        return any(_fuses(graph, reader) for reader in graph.consumers[node.name])
    return node.op in ("add", "sub") or operator_of(node).sums_products


def stripped_wide_pairs(graph: Graph) -> Iterator[Shortcut]:
    """OpenVINO has no 16-bit kernels, and strips a 16-bit quantize that is dequantized again.

    FQStrippingTransformation is documented to put a clamp in its place (qdq_stripping.hpp), so the clamp must stay.
    """
    for _, tensor, reader in rounded_edges(graph):
        if tensor.type.is_integer and tensor.type.bits == 16:
            yield Shortcut(STRIPPED_PAIR, tensor.name, reader.name, unrounded=True)


def integer_averages(graph: Graph) -> Iterator[Shortcut]:
    """OpenVINO moves a dequantize behind an average that is not quantized at once. It then rounds to the input's steps.

    That is less exact than the model, but documented: its API reference has AvgPoolTransformation move the dequantize,
    and MarkupAvgPoolPrecisionPreserved keep the pool in its input's integer type. A fused activation is a node of its
    own there, between the average and any quantize. Nothing of the kind is documented for a mean.
    """
    for node in graph.nodes:
        if node.op != "average_pool_2d" or not (graph.tensors[node.name].is_float or limits_of(node)):
            continue
        source = quantized_source(graph, node)
        if source is None:
            continue
        if np.ndim(source.step) == 0:
            noise = dequantization_error(source)
            yield Shortcut(ROUNDED_AVERAGE, node.name, node.name, grid=(source.step,), blur=noise)
        else:  # data movement may have mixed its scales
            yield Shortcut(ROUNDED_AVERAGE, node.name, node.name, blur=float(np.max(source.step)) / 2)


def near_identities(graph: Graph) -> Iterator[Shortcut]:
    """OpenVINO drops a requantize that moves each end of the range by a step or less.

    Its API reference documents that EliminateFakeQuantizeTransformation removes the node, and
    eliminate_fake_quantize.cpp states the limit. Stored values then pass as they are, which is the same as reading them
    on the later range.
    """
    for tensor in graph.tensors.values():
        writer = graph.producers.get(tensor.name)
        grid = graph.inputs_of(writer)[0] if writer and writer.op == "cast" and tensor.is_float else tensor
        if grid is not tensor and grid.dtype in ("int8", "uint8"):
            grid = replace(grid, quantization=Quantization((1.0,), (0,)))
        if not grid.quantization or tensor.data is not None:
            continue
        for reader in graph.consumers[tensor.name]:
            own = real_range(grid)
            for ends in _ranges_behind(graph, tensor, reader):
                if 0 < np.max(np.abs(ends - own)) <= np.max(grid.step):
                    gain = float((ends[1] - ends[0]) / (own[1] - own[0]))
                    offset = float(ends[0] - gain * own[0])
                    yield Shortcut(DROPPED_REQUANTIZE, tensor.name, reader.name, gain=gain, offset=offset)


def _ranges_behind(graph: Graph, tensor: Tensor, reader: Node) -> Iterator[Array]:
    """The ranges of the quantized forms that `tensor` takes next, as they look from there.

    An add, sub or mul by one constant number is folded into the quantize after it.
    """
    through = (*CONVERSIONS, *CLAMPS, "mean", *_KEEP_PARAMETERS)
    yield from map(real_range, later_forms(graph, reader, through))
    y, others = graph.tensors[reader.name], [t for t in graph.inputs_of(reader) if t is not tensor]
    if reader.op in ("add", "sub", "mul") and y.quantization and others and others[0].data is not None:
        (number, *rest) = np.unique(others[0].real_data)
        if not rest and (number > 0 or reader.op != "mul"):
            yield {"add": np.subtract, "sub": np.add, "mul": np.divide}[reader.op](real_range(y), number)


OPENVINO = Arithmetic(
    optimizers=(fused_post_ops, unrounded_requantizes, near_identities, integer_averages, stripped_wide_pairs)
)
