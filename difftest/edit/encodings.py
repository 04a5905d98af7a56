"""Changes types, scales and zero points. Tensors with equal parameters keep them equal."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from difftest.edit.sources import values_of, with_values
from difftest.formats.tflite.rules import (
    BIAS_LIMIT,
    bias_scales,
    bias_type,
    fixed_parameters,
    has_accumulator_scale,
    is_portable,
)
from difftest.graph import INTEGER_RANGE, Case, Graph, Quantization, Tensor
from difftest.ops import conv


def reencoded(case: Case, like: Tensor, quantization: Quantization) -> Case:
    """Stored values keep their distance from the zero point, and a bias keeps the accumulator's scale if it had it."""
    before = case.graph
    for old in filter(like.same_encoding, before.tensors.values()):
        new = replace(old, quantization=quantization)
        if old.name in before.producers:
            case = Case(case.graph.with_tensors(new), case.inputs)
        else:
            moved = new.clamp(values_of(case, old).astype(int) - old.zero_point + new.zero_point)
            case = with_values(case, new, moved.astype(new.storage))
    for bias in _followers(before, case.graph):
        case = Case(case.graph.with_tensors(bias), case.inputs)
    return case


def restored(case: Case, *tensors: Tensor) -> Case:
    """These replace their namesakes, and real values stay as near as they can. So do those of a bias that follows."""

    def one(case: Case, new: Tensor) -> Case:
        old = case.graph.tensors[new.name]
        if new.name in case.graph.producers:
            return Case(case.graph.with_tensors(new), case.inputs)
        stored = new.store(old.real(values_of(case, old)))
        if new.data is not None and new.dtype == "int8" and old.dtype != "int8":
            stored = np.maximum(stored, -127)  # TFLite's weights stop there
        if new.dtype in BIAS_LIMIT:
            stored = np.clip(stored, -BIAS_LIMIT[new.dtype], BIAS_LIMIT[new.dtype])
        return with_values(case, new, stored)

    before = case.graph
    for tensor in tensors:
        case = one(case, tensor)
    for bias in _followers(before, case.graph):
        case = one(case, bias)
    return case


def at_accumulator_scale(x: Tensor, weights: Tensor, bias: Tensor) -> Tensor | None:
    """`bias` with that scale and its stored values unchanged, if there is such a scale."""
    if not (x.quantization and weights.quantization and bias.quantization):
        return None
    if x.quantization.axis is not None or len(weights.quantization.scale) not in (1, bias.shape[0]):
        return None
    per_channel = len(weights.quantization.scale) > 1 or weights.quantization.axis is not None
    return replace(bias, quantization=Quantization.symmetric(bias_scales(x, weights), 0 if per_channel else None))


def _followers(before: Graph, after: Graph) -> list[Tensor]:
    weighted = [node for node in before.nodes if node.op in conv.WEIGHTED and len(node.inputs) == 3]
    following = (after.inputs_of(node) for node in weighted if has_accumulator_scale(*before.inputs_of(node)))
    return [bias for operands in following if (bias := at_accumulator_scale(*operands))]


def each_encoding(case: Case, changed: Callable[[Tensor], Tensor]) -> Case:
    """`changed` sees every quantized tensor but a bias."""
    tensors = [t for t in case.graph.tensors.values() if t.quantization and t.dtype not in ("int32", "int64")]
    return restored(case, *(new for tensor in tensors if (new := changed(tensor)) is not tensor))


def in_type(tensor: Tensor, dtype: str, symmetric: bool = False) -> Tensor:
    """With the same real range, or a `symmetric` one that holds it."""
    assert tensor.quantization
    (lowest, highest), (least, most) = INTEGER_RANGE[tensor.dtype], INTEGER_RANGE[dtype]
    ratio = (most - least + 1) / (highest - lowest + 1)
    scales = np.array(tensor.quantization.scale) / ratio
    zero_points = np.floor((np.array(tensor.quantization.zero_point) - lowest) * ratio) + least
    if symmetric:
        scales, zero_points = scales * (1 + np.abs(zero_points) / (most + 1)), 0 * zero_points
    return replace(tensor, dtype=dtype, quantization=tensor.quantization.holding(scales, zero_points))


def per_tensor(tensor: Tensor) -> Tensor:
    """With the largest of its scales."""
    q = tensor.quantization
    assert q
    widest = int(np.abs(q.scale).argmax())
    return replace(tensor, quantization=Quantization((q.scale[widest],), (q.zero_point[widest],), half=q.half))


def retyped(case: Case, types: Mapping[str, str]) -> Case:
    """With activations of other `types`. A portable graph stays so, with other weights and biases if need be."""
    graph, portable = case.graph, is_portable(case.graph)
    weighted = [graph.inputs_of(node) for node in graph.nodes if node.op in conv.WEIGHTED]
    readers = {weights.name: types.get(x.dtype) for x, weights, *_ in weighted}

    def changed(tensor: Tensor) -> Tensor:
        if tensor.name in readers:
            wanted = readers[tensor.name]
            if not (portable and wanted) or (wanted == "uint8") == (tensor.dtype == "uint8"):
                return tensor
            return in_type(per_tensor(tensor), "uint8" if wanted == "uint8" else "int8", symmetric=wanted != "uint8")
        dtype, writer = types.get(tensor.dtype), graph.producers.get(tensor.name)
        if dtype is None:
            return tensor
        if portable and writer and (fixed := fixed_parameters(writer.op, dtype)):
            return replace(tensor, dtype=dtype, quantization=fixed)
        return in_type(tensor, dtype, symmetric=portable and dtype == "int16")

    biases = [
        replace(bias, dtype=bias_type(types[x.dtype]) if portable else "int32")
        for x, _, *rest in weighted
        for bias in rest
        if bias.quantization and x.dtype in types
    ]
    wide, narrow = ([bias for bias in biases if bias.dtype == dtype] for dtype in ("int64", "int32"))
    case = each_encoding(restored(case, *wide), changed)
    return restored(case, *(replace(case.graph.tensors[bias.name], dtype="int32") for bias in narrow))
