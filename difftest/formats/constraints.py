"""What a format demands of a graph, and helpers for the demands that several formats share."""

from collections.abc import Iterator, Mapping

import numpy as np

from difftest.graph import Array, Graph, Node, Quantization, Tensor
from difftest.ops import operator_of

BIAS_LIMIT = {"int32": 2**30, "int64": 2**40}
"""The largest bias that difftest makes. It leaves room for the sum of products, in 32 bits or in the 48 bits of 16x8
kernels."""


class Constraints:
    """The rules that a format sets for a graph. This base class sets none.

    Writers and `lint` ask whether a node obeys them. The generator and the reducer ask what to choose so that it does.
    """

    positive_scales: bool = False
    """Whether `violations` reports a negative scale. If not, `lint` warns of it."""
    accumulator_bias_scale: bool = False
    """Whether `violations` reports a bias whose scale is not the accumulator's. If not, `lint` warns of it."""
    symmetric_int8_weights: bool = False
    """Whether the specification excludes -128 from int8 weights. If so, `lint` warns of it."""
    nearest_rounding: Mapping[str, str] = {}
    """The coordinate modes of a resize, each with the rounding that comes with it. Empty if any pair will do."""

    def violations(self, graph: Graph, node: Node) -> Iterator[tuple[Tensor, str]]:
        """The rules that a node breaks, each with the tensor at fault. Any of them makes a file invalid."""
        return iter(())

    def limits(self, graph: Graph, node: Node) -> Iterator[str]:
        """The reasons why a node cannot be written with the same meaning, although it may break no rule."""
        return iter(())

    def objections(self, graph: Graph, node: Node) -> Iterator[str]:
        """Every reason why a node cannot be written: first the limits, then the violations."""
        yield from self.limits(graph, node)
        for _, rule in self.violations(graph, node):
            yield rule

    def allows(self, graph: Graph) -> bool:
        """Whether there is no objection to any node of the graph."""
        return not any(any(self.objections(graph, node)) for node in graph.nodes)

    def has_kernel(self, op: str, dtype: str) -> bool:
        """Whether the operator exists for activations of this type."""
        return True

    def keeps_parameters(self, op: str) -> bool:
        """Whether the operator's output must have the scale and zero point of its input."""
        return False

    def fixed_parameters(self, op: str, dtype: str) -> Quantization | None:
        """The scale and zero point that are prescribed for the operator's output, or None if they are free."""
        return None

    def activation_type(self, dtype: str) -> str:
        """The type to use for activations when `dtype` is asked for: itself, or the nearest that the format has."""
        return dtype

    def is_symmetric(self, dtype: str) -> bool:
        """Whether activations of this type must have zero point 0."""
        return False

    def bias_type(self, dtype: str) -> str:
        """The type of the bias in a quantized operator whose activations have this type."""
        return "int32"


def activations(graph: Graph, node: Node) -> list[Tensor]:
    """The node's inputs and outputs that carry values, as opposed to weights, conditions and indices."""
    inputs, outputs = graph.inputs_of(node), graph.outputs_of(node)
    if operator_of(node).has_weights:
        return inputs[:1] + outputs
    if node.op == "select":
        return inputs[:2] + outputs
    if node.op == "arg_max":
        return inputs
    return inputs + outputs


def bias_scales(x: Tensor, weights: Tensor) -> Array:
    """The accumulator's scales: input scale times weight scale. A bias with these adds straight to the accumulator."""
    assert weights.quantization
    return np.array(weights.quantization.scale, np.float32) * np.float32(x.scale)


def has_accumulator_scale(x: Tensor, weights: Tensor, bias: Tensor) -> bool:
    """Whether the bias has zero point 0 and the accumulator's scale.

    The scale may be off by a few roundings of float32, since converters multiply in either precision.
    """
    if not (x.quantization and weights.quantization and bias.quantization):
        return False
    if x.quantization.axis is not None or weights.quantization.block:
        return False
    actual, wanted = np.array(bias.quantization.scale), bias_scales(x, weights)
    if len({1, len(actual), len(wanted)}) > 2 or any(bias.quantization.zero_point):
        return False
    return bool((np.abs(actual - wanted) <= 2.0**-21 * np.abs(wanted)).all())
