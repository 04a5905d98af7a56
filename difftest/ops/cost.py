"""Limits on the work that a graph may ask for. A file of a few bytes can describe tensors of any size."""

from collections.abc import Sequence
from math import prod

from difftest.graph import OPAQUE, Case, Node, Tensor
from difftest.ops import conv
from difftest.ops.table import operator_of
from difftest.ops.window import Window, nhwc

MAX_ELEMENTS = 1 << 27
"""The most elements in a model's computed tensors together, in one constant, or in a node's working array."""

MAX_TERMS = 1 << 36
"""The most products or comparisons in one node."""

_MAX_UNFOLDED = 1 << 29
"""The most elements in all the windows of one convolution or pool together."""


def excess_of_node(node: Node, inputs: Sequence[Tensor], output: Tensor) -> str | None:
    """Say which limit the node exceeds, if any."""
    if node.op == OPAQUE:
        return None
    if _largest_inner_array(node, inputs, output) > MAX_ELEMENTS:
        return f"{node.name!r} ({node.op}) works on more than {MAX_ELEMENTS:,} elements"
    if "stride" in node.attrs:
        batch, height, width, _ = nhwc(node.attrs, output.shape)
        unfolded = batch * height * width * prod(_kernel(node, inputs)) * nhwc(node.attrs, inputs[0].shape)[3]
        if unfolded > _MAX_UNFOLDED:
            return f"the windows of {node.name!r} ({node.op}) hold more than {_MAX_UNFOLDED:,} elements"
    if operator_of(node).sums_products:
        products = prod(output.shape) * conv.reduction_length(node, inputs[1].shape)
        if products > MAX_TERMS:
            return f"{node.name!r} ({node.op}) needs more than {MAX_TERMS:,} products"
    return None


def excess_of_case(case: Case) -> str | None:
    """Say which limit a valid case exceeds, if any. Its tensors count once for each sample."""
    graph = case.graph
    elements = sum(prod(tensor.shape) for tensor in graph.tensors.values() if tensor.data is None)
    if elements * case.samples > MAX_ELEMENTS:
        return f"its tensors pass {MAX_ELEMENTS:,} elements, over all sets of inputs"
    excesses = (excess_of_node(node, graph.inputs_of(node), graph.tensors[node.name]) for node in graph.nodes)
    return next(filter(None, excesses), None)


def _kernel(node: Node, inputs: Sequence[Tensor]) -> tuple[int, ...]:
    return node.attrs.get("kernel") or conv.kernel_of(node.attrs, inputs[1].shape)


def _largest_inner_array(node: Node, inputs: Sequence[Tensor], output: Tensor) -> int:
    """Count the elements of a node's largest working array: its padded or spread image, or a resize's weights."""
    if "channels_first" not in node.attrs:
        return 0
    batch, height, width, channels = nhwc(node.attrs, inputs[0].shape)
    if node.op == "resize_bilinear":
        rows, columns = node.attrs["size"]
        return max(rows * height, columns * width, batch * height * columns * channels)
    if node.op == "transpose_conv":
        spread = (n * s + 2 * k for n, s, k in zip((height, width), node.attrs["stride"], _kernel(node, inputs)))
        return batch * channels * prod(spread)
    if "padding" in node.attrs:
        margins = Window.over(node.attrs, (height, width), _kernel(node, inputs)).margins((height, width))
        return batch * channels * prod(n + sum(margin) for n, margin in zip((height, width), margins))
    return prod(output.shape)
