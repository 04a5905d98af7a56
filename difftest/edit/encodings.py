"""Changes types, scales and zero points. Tensors with equal parameters keep them equal."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from difftest.edit.sources import values_of, with_values
from difftest.formats import PORTABLE
from difftest.formats.constraints import BIAS_LIMIT, bias_scales, has_accumulator_scale
from difftest.graph import DTYPES, Case, Graph, Quantization, Tensor
from difftest.ops import operator_of


def has_bias_type(tensor: Tensor) -> bool:
    """Whether the tensor is int32 or int64. Such a tensor's scale follows from others, and is not edited by itself."""
    return tensor.dtype in BIAS_LIMIT


def biased_operands(graph: Graph) -> list[list[Tensor]]:
    """The input, the weights and the bias of each node that has all three."""
    return [graph.inputs_of(node) for node in graph.nodes if operator_of(node).has_weights and len(node.inputs) == 3]


def reencoded(case: Case, like: Tensor, quantization: Quantization) -> Case:
    """Give a new `quantization` to the tensor `like`, and to all that have its type and parameters.

    Stored values keep their distance from the zero point, so real values change with the scale. A bias that had the
    accumulator's scale gets the new one.
    """
    before = case.graph
    for old in filter(like.same_encoding, before.tensors.values()):
        new = replace(old, quantization=quantization)
        if old.name in before.producers:
            case = Case(case.graph.with_tensors(new), case.inputs)
        else:
            moved = new.clamp(values_of(case, old).astype(int) - old.zero_point + new.zero_point)
            case = with_values(case, new, moved.astype(new.storage))
    for bias in _following_biases(before, case.graph):
        case = Case(case.graph.with_tensors(bias), case.inputs)
    return case


def requantized(case: Case, *tensors: Tensor) -> Case:
    """Replace tensors by these of the same names, and store their real values again as closely as possible.

    A bias that had the accumulator's scale gets the new one, and keeps its real values too.
    """
    before = case.graph
    for tensor in tensors:
        case = _requantized_one(case, tensor)
    for bias in _following_biases(before, case.graph):
        case = _requantized_one(case, bias)
    return case


def _requantized_one(case: Case, new: Tensor) -> Case:
    if new.name in case.graph.producers:
        return Case(case.graph.with_tensors(new), case.inputs)
    old = case.graph.tensors[new.name]
    stored = new.store(old.real(values_of(case, old)))
    if new.data is not None and new.dtype == "int8" and old.dtype != "int8":
        stored = np.maximum(stored, -127)  # portable weights stop there
    if has_bias_type(new):
        stored = np.clip(stored, -BIAS_LIMIT[new.dtype], BIAS_LIMIT[new.dtype])
    return with_values(case, new, stored)


def at_accumulator_scale(x: Tensor, weights: Tensor, bias: Tensor) -> Tensor | None:
    """The bias with the accumulator's scale and its stored values unchanged, or None if there is no such scale."""
    if not (x.quantization and weights.quantization and bias.quantization):
        return None
    if x.quantization.axis is not None or len(weights.quantization.scale) not in (1, bias.shape[0]):
        return None
    per_channel = len(weights.quantization.scale) > 1 or weights.quantization.axis is not None
    return replace(bias, quantization=Quantization.symmetric(bias_scales(x, weights), 0 if per_channel else None))


def _following_biases(before: Graph, after: Graph) -> list[Tensor]:
    """Each bias that had the accumulator's scale `before` an edit, with the accumulator's scale `after` it."""
    biases = []
    for operands in biased_operands(before):
        if has_accumulator_scale(*operands):
            bias = at_accumulator_scale(*(after.tensors[tensor.name] for tensor in operands))
            if bias:
                biases.append(bias)
    return biases


def map_quantized(case: Case, change: Callable[[Tensor], Tensor]) -> Case:
    """Apply `change` to every quantized tensor but the biases, and keep real values as close as possible."""
    tensors = [tensor for tensor in case.graph.tensors.values() if tensor.quantization and not has_bias_type(tensor)]
    return requantized(case, *(new for tensor in tensors if (new := change(tensor)) is not tensor))


def in_type(tensor: Tensor, dtype: str, symmetric: bool = False) -> Tensor:
    """The tensor in another integer type, with the same real range, or with a `symmetric` range that holds it."""
    assert tensor.quantization
    old, new = tensor.type, DTYPES[dtype]
    ratio = (new.span + 1) / (old.span + 1)
    scales = np.array(tensor.quantization.scale) / ratio
    zero_points = np.floor((np.array(tensor.quantization.zero_point) - old.lowest) * ratio) + new.lowest
    if symmetric:
        scales = scales * (1 + np.abs(zero_points) / (new.highest + 1))
        zero_points = np.zeros_like(zero_points)
    return replace(tensor, dtype=dtype, quantization=tensor.quantization.holding(scales, zero_points))


def per_tensor(tensor: Tensor) -> Tensor:
    """The tensor with one scale and zero point: those of its channel with the largest scale."""
    q = tensor.quantization
    assert q
    widest = int(np.abs(q.scale).argmax())
    return replace(tensor, quantization=Quantization((q.scale[widest],), (q.zero_point[widest],), half=q.half))


def retyped(case: Case, types: Mapping[str, str]) -> Case:
    """Change the types of activations, by a map from old type to new.

    A portable graph stays portable, which may take other types of weights and biases too.
    """
    graph = case.graph
    portable = PORTABLE.allows(graph)
    weighted = [graph.inputs_of(node) for node in graph.nodes if operator_of(node).has_weights]
    input_types = {weights.name: types.get(x.dtype) for x, weights, *_ in weighted}

    def change(tensor: Tensor) -> Tensor:
        if tensor.name in input_types:
            input_type = input_types[tensor.name]
            return _portable_weights(tensor, input_type) if portable and input_type else tensor
        dtype = types.get(tensor.dtype)
        if dtype is None:
            return tensor
        producer = graph.producers.get(tensor.name)
        if portable and producer and (fixed := PORTABLE.fixed_parameters(producer.op, dtype)):
            return replace(tensor, dtype=dtype, quantization=fixed)
        return in_type(tensor, dtype, symmetric=portable and PORTABLE.is_symmetric(dtype))

    # A bias is widened before the scales change and narrowed after, so that its values fit on the way.
    wide, narrow = [], []
    for x, _, bias in biased_operands(graph):
        if bias.quantization and x.dtype in types:
            if portable and PORTABLE.bias_type(types[x.dtype]) == "int64":
                wide.append(replace(bias, dtype="int64"))
            else:
                narrow.append(bias.name)
    case = map_quantized(requantized(case, *wide), change)
    return requantized(case, *(replace(case.graph.tensors[name], dtype="int32") for name in narrow))


def _portable_weights(weights: Tensor, input_type: str) -> Tensor:
    """The weights in a type that goes with the input's: uint8 with uint8, and a signed one with any other."""
    if (input_type == "uint8") == (weights.dtype == "uint8"):
        return weights
    if input_type == "uint8":
        return in_type(per_tensor(weights), "uint8")
    return in_type(per_tensor(weights), "int8", symmetric=True)
