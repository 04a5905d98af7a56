"""The verify stage: every reason why a node cannot run on the NPU."""

from collections.abc import Iterator
from math import prod

import numpy as np

from difftest.formats import PORTABLE
from difftest.formats.constraints import activations, has_accumulator_scale
from difftest.graph import OPAQUE, Graph, Node, Tensor
from difftest.graph.validity import Problem
from difftest.npu.activation import SUM_INTEGER_BITS
from difftest.npu.hardware import Hardware
from difftest.npu.kernels import KERNELS
from difftest.ops import conv, operator_of, reduction

_EIGHT_BITS_ONLY = ("softmax", "log_softmax", "squared_difference", "resize_bilinear")


def verify(graph: Graph, hardware: Hardware) -> list[Problem]:
    """List the reasons why nodes cannot run on the NPU.

    A warning is for a node that falls back to the CPU, and an error for one that cannot run at all.
    """
    problems = []
    for node in graph.nodes:
        if node.op == OPAQUE:
            problems.append(Problem("is not a known operator", node=node.name, op=node.label))
        elif any(tensor.is_float for tensor in graph.inputs_of(node) + graph.outputs_of(node)):
            problems.append(Problem("has float tensors", node=node.name, op=node.op, severity="warning"))
        else:
            for reason in dict.fromkeys(_violations(graph, node, hardware)):
                problems.append(
                    Problem(
                        reason, node=node.name, op=node.op, severity="warning" if hardware.cpu_fallback else "error"
                    )
                )
    return problems


def _violations(graph: Graph, node: Node, hardware: Hardware) -> Iterator[str]:
    """List what keeps one integer node off this hardware."""
    inputs, outputs = graph.inputs_of(node), graph.outputs_of(node)
    if node.op in hardware.missing_ops or node.op not in KERNELS:
        yield "the NPU lacks this operator"
    yield from _limits(node, inputs, outputs, hardware)
    if operator_of(node).on_stored_values:
        return
    encodings = list(_encodings(graph, node, hardware))
    yield from encodings
    if not encodings:
        yield from _kernel_rules(node, outputs[0], *inputs)
        if (needed := _accumulator_reach(node, *inputs).bit_length() + 1) > hardware.accumulator_bits:
            yield f"its sums need {needed} bits, and the accumulator has {hardware.accumulator_bits}"
        if needed > 32 and prod(np.min(x.scale) for x in inputs[:2]) / outputs[0].scale < 2**-32:
            yield "its multiplier is below 2^-32, which the shift cannot hold, and its sums are large enough to count"


def _limits(node: Node, inputs: list[Tensor], outputs: list[Tensor], hardware: Hardware) -> Iterator[str]:
    """Check the profile's limits on kernels, strides, dimensions and memory."""
    kernel = node.attrs.get("kernel", ())
    if not kernel and "stride" in node.attrs:
        kernel = conv.kernel_of(node.attrs, inputs[1].shape)
    lengths = [length for tensor in inputs + outputs if tensor.data is None for length in tensor.shape]
    size = sum(hardware.copy_length(size_of(tensor)) for tensor in inputs + outputs) if hardware.memory_bytes else 0
    for what, values, limit in (
        ("a kernel", kernel, hardware.max_kernel),
        ("a stride", node.attrs.get("stride", ()), hardware.max_stride),
        ("a dimension", lengths, hardware.max_dimension),
        ("a need for bytes on the chip", [size], hardware.memory_bytes),
    ):
        if limit and max(values, default=0) > limit:
            yield f"has {what} of {max(values):,}, and the limit is {limit:,}"


def size_of(tensor: Tensor) -> int:
    """The bytes that the tensor takes in memory."""
    return prod(tensor.shape) * np.dtype(tensor.storage).itemsize


def _encodings(graph: Graph, node: Node, hardware: Hardware) -> Iterator[str]:
    """Check the types and the quantization of a node's tensors."""
    inputs = graph.inputs_of(node)
    for tensor in activations(graph, node):
        if tensor.dtype not in hardware.types or not tensor.quantization or tensor.quantization.axis is not None:
            yield f"activations must be {' or '.join(hardware.types)}, quantized per tensor"
        elif tensor.dtype == "int16" and tensor.zero_point:
            yield "int16 must have zero point 0"
        elif tensor.dtype == "int16" and node.op in _EIGHT_BITS_ONLY:
            yield "this operator takes only 8 bits"
    if operator_of(node).has_weights and not (
        all(t.quantization for t in inputs) and inputs[1].storage in ("int8", "uint8")
    ):
        yield "weights must have 8 bits or fewer, and weights and bias be quantized"
    if any(t.quantization and min(t.quantization.scale) < 0 for t in inputs + graph.outputs_of(node)):
        yield "scales must be positive"


def _kernel_rules(node: Node, y: Tensor, x: Tensor, *others: Tensor) -> Iterator[str]:
    """Check what particular kernels demand of their scales and attributes."""
    if operator_of(node).has_weights:
        weights, *bias = others
        assert weights.quantization
        if weights.quantization.block or weights.quantization.axis not in (None, conv.weight_axis(node)):
            yield "weights must be quantized per tensor or per output channel"
        elif bias and not has_accumulator_scale(x, weights, bias[0]):
            yield "the bias must have the accumulator's scale"
        if (node.attrs.get("alpha", 1), node.attrs.get("beta", 1)) != (1, 1):
            yield "alpha and beta must be 1"
    if node.op == "average_pool_2d" and not x.same_encoding(y):
        yield "an average pool must keep its input's scale and zero point"
    if node.op in ("softmax", "log_softmax") and x.shape[node.attrs["axis"]] >= 1 << SUM_INTEGER_BITS:
        yield f"a softmax row must be shorter than {1 << SUM_INTEGER_BITS}"
    if node.op == "softmax" and y.quantization != PORTABLE.fixed_parameters("softmax", y.dtype):
        yield "softmax must give scale 1/256, with the type's minimum as zero point"
    if node.op == "log_softmax" and x.scale > 64:
        yield "log_softmax takes input scales up to 64"


def _reach(tensor: Tensor) -> int:
    """The largest distance of a stored value from the zero point."""
    lowest, highest = tensor.type.range
    return int(max(np.max(tensor.zero_point) - lowest, highest - np.min(tensor.zero_point)))


def _accumulator_reach(node: Node, x: Tensor, *others: Tensor) -> int:
    """The largest magnitude that one of the node's sums can have."""
    if node.op == "average_pool_2d":
        return _reach(x) * prod(node.attrs["kernel"])
    if node.op in ("sum", "mean"):
        return _reach(x) * reduction.count(node.attrs, x.shape)
    if not operator_of(node).sums_products:
        return 0
    weights, *bias = others
    offset = sum(_reach(b) if b.data is None else int(np.abs(b.data.astype(np.int64)).max()) for b in bias)
    if weights.data is None or not operator_of(node).has_weights:
        return _reach(x) * _reach(weights) * conv.reduction_length(node, weights.shape) + offset
    rows = np.moveaxis(np.abs(weights.data.astype(np.int32) - weights.zero_point), conv.weight_axis(node), 0)
    return _reach(x) * int(rows.reshape(len(rows), -1).sum(axis=1, dtype=np.int64).max()) + offset
