"""Where an optimizer may legally change what a node reads.

A shortcut is legal only where it is no less exact than the model as written, or where the runtime documents it. One
that upstream has fixed is a bug. Each rule says which holds, with its source.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np

from difftest.formats.tflite.rules import KEEPS_PARAMETERS
from difftest.graph import INTEGER_RANGE, Array, Graph, Node, Quantization, Tensor
from difftest.ops import conv, movement
from difftest.ops.evaluate import limits_of
from difftest.oracle.deviation import Shortcut
from difftest.oracle.floating import dequantization_error

Optimizer = Callable[[Graph], Iterable[Shortcut]]

MERGED_PAIRS = "two Q/DQ pairs merged into one"
ROUNDED_WEIGHTS = "float weights or bias rounded to integers"
SKIPPED_ROUNDING = "a rounding skipped between fused nodes"
UNROUNDED_REQUANTIZE = "a rounding skipped before a requantize"
STRIPPED_PAIR = "a 16-bit rounding skipped"
ROUNDED_AVERAGE = "a float average rounded to its input's steps"
DROPPED_REQUANTIZE = "a requantize to nearly the same range dropped"

_ACTIVATIONS = ("relu", "relu6", "clip")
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


def _quantized_source(graph: Graph, node: Node) -> Tensor | None:
    """The node's first input if that is quantized, or else the tensor that it was dequantized from."""
    x = graph.inputs_of(node)[0]
    return x if x.quantization else next(_earlier_forms(graph, x.name, _MOVES_DEQUANTIZE), None)


def _clamps_in_vain(graph: Graph, node: Node) -> bool:
    y = graph.tensors[node.name]
    if node.op not in _ACTIVATIONS or not y.quantization:
        return False
    (least, most), (lowest, highest), margin = _ends(y), limits_of(node), np.max(y.step) / 2
    return bool(lowest - margin <= least and most <= highest + margin)


def _steps_differ_widely(forms: Iterable[Tensor]) -> bool:
    """Whether rounding to the coarsest of these grids can move a value by more than a step of the finest."""
    steps = np.concatenate([np.ravel(form.step) for form in forms])
    return bool(steps.max() / 2 > steps.min())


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
    through = (*_CONVERSIONS, "transpose", *(node.name for node in graph.nodes if _clamps_in_vain(graph, node)))
    for _, tensor, reader in _edges(graph):
        earlier = [form for form in _earlier_forms(graph, tensor.name, through) if form.name in graph.producers]
        earlier = [form for form in earlier if _can_merge(tensor, form)]
        later = [form for form in _later_forms(graph, reader, through) if _can_merge(tensor, form)]
        if all(map(tensor.same_encoding, (*earlier, *later))):
            continue
        blur = 0.0
        if not all(map(tensor.same_encoding, earlier)):
            near = [reader, *(graph.producers[form.name] for form in earlier)]
            if reader.op == "dequantize":
                near += graph.consumers[reader.name]
            transposed = any(node.op == "transpose" or node.attrs.get("channels_first") is False for node in near)
            blur = tensor.step if transposed else tensor.step / 2
        limited = _steps_differ_widely([*earlier, tensor, *later])
        yield Shortcut(MERGED_PAIRS, tensor.name, reader.name, unrounded=True, blur=blur, limited=limited)


def _can_merge(a: Tensor, b: Tensor) -> bool:
    return a.dtype == b.dtype and all(t.quantization and t.quantization.axis is None for t in (a, b))


def quantized_weights(graph: Graph) -> Iterator[Shortcut]:
    """ONNX Runtime's WeightBiasQuantization rounds float weights to int8, and a float bias to the accumulator's scale.

    That is less exact than the model, but documented in weight_bias_quantization.h. It is legal only between a
    dequantize and a quantize, both of which also count from behind data movement. Rounding them for a float result was
    a bug, fixed by microsoft/onnxruntime pull request 24537. The weights' range, with 0, is cut into 255 steps.
    """
    for node in graph.nodes:
        if node.op not in conv.WEIGHTED or not _ends_in_quantize(graph, node):
            continue
        _, weights, *bias = graph.inputs_of(node)
        source = _quantized_source(graph, node)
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
    if len(readers) != 1 or readers[0].op not in ("quantize", *_ACTIVATIONS, *_MOVES_DEQUANTIZE):
        return False
    return _ends_in_quantize(graph, readers[0])


def fused_post_ops(graph: Graph) -> Iterator[Shortcut]:
    """OpenVINO fuses a quantize into the sum of products before it, also across an add, and may then skip its rounding.

    That happens where the reader is fused too or runs in float: an add, a sub or another sum of products. The CPU
    plugin documents that a quantize whose result stays in float needs no rounding (intel_cpu/src/docs/fake_quantize.md,
    "FQCommon"). Its clamp must stay.
    """
    for writer, tensor, reader in _edges(graph):
        if _follows_products(graph, writer, sums=1) and _fuses(graph, reader):
            yield Shortcut(SKIPPED_ROUNDING, tensor.name, reader.name, unrounded=True)


def unrounded_requantizes(graph: Graph) -> Iterator[Shortcut]:
    """OpenVINO may skip the rounding before a requantize, which is legal as far as it is for `merged_pairs`."""
    for _, tensor, reader in _edges(graph):
        if later := list(_later_forms(graph, reader, _CONVERSIONS)):
            limited = _steps_differ_widely([tensor, *later])
            yield Shortcut(UNROUNDED_REQUANTIZE, tensor.name, reader.name, unrounded=True, limited=limited)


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
    """OpenVINO has no 16-bit kernels, and strips a 16-bit quantize that is dequantized again.

    FQStrippingTransformation is documented to put a clamp in its place (qdq_stripping.hpp), so the clamp must stay.
    """
    for _, tensor, reader in _edges(graph):
        if tensor.dtype in ("int16", "uint16"):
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
        source = _quantized_source(graph, node)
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
        for reader in graph.consumers[tensor.name] if grid.quantization and tensor.data is None else ():
            own = _ends(grid)
            for ends in _ranges_behind(graph, tensor, reader):
                if 0 < np.max(np.abs(ends - own)) <= np.max(grid.step):
                    gain = float((ends[1] - ends[0]) / (own[1] - own[0]))
                    offset = float(ends[0] - gain * own[0])
                    yield Shortcut(DROPPED_REQUANTIZE, tensor.name, reader.name, gain=gain, offset=offset)


def limited(optimizer: Optimizer) -> Optimizer:
    """The same shortcuts for a runtime that does not document them."""
    return lambda graph: (replace(shortcut, limited=True) for shortcut in optimizer(graph))


def _ranges_behind(graph: Graph, tensor: Tensor, reader: Node) -> Iterator[Array]:
    """The ranges of the quantized forms that `tensor` takes next, as they look from there.

    An add, sub or mul by one constant number is folded into the quantize after it.
    """
    through = (*_CONVERSIONS, *_ACTIVATIONS, "mean", *KEEPS_PARAMETERS)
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
