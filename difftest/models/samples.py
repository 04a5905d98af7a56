"""Generates inputs for a model that came without any."""

from math import prod

import numpy as np

from difftest.graph import OPAQUE, OTHER, Array, Case, Graph, Tensor
from difftest.graph.validity import tensor_faults
from difftest.ops import operator_of, validate
from difftest.ops.evaluate import stays_in_domain

_SMALL = 1 << 18
"""A model with fewer computed elements gets three samples."""


def generated_inputs(graph: Graph, seed: int, amplitude: float = 1) -> dict[str, Array]:
    """Random samples for each input. `amplitude` scales the real values of inputs that are float or quantized."""
    rng = np.random.default_rng(seed)
    count = 3 if sum(prod(graph.tensors[name].shape) for name in graph.producers) < _SMALL else 1
    inputs = {name: random_values(rng, graph, graph.tensors[name], count) for name in graph.inputs}
    for name in graph.inputs:
        tensor = graph.tensors[name]
        if amplitude != 1 and (tensor.is_float or tensor.quantization):
            inputs[name] = tensor.store(tensor.real(inputs[name]) * amplitude)
    return inputs if _is_defined(graph, inputs) else _positive_if_that_helps(graph, inputs)


def _is_defined(graph: Graph, inputs: dict[str, Array]) -> bool:
    """Whether no root, power or division leaves its domain. An invalid graph cannot be computed, and passes."""
    if all(operator_of(node).positive_operand is None for node in graph.nodes) or validate(graph):
        return True
    return stays_in_domain(Case(graph, inputs))


def _positive_if_that_helps(graph: Graph, inputs: dict[str, Array]) -> dict[str, Array]:
    """Make all inputs positive if that keeps every operator in its domain. If not, return them unchanged."""
    positive = dict(inputs)
    for name, values in inputs.items():
        tensor = graph.tensors[name]
        if tensor.is_float or tensor.quantization:
            sizes = np.abs(tensor.real(values))
            least = sizes.max() / 32 if tensor.is_float else np.max(tensor.step)
            positive[name] = tensor.store(np.maximum(sizes, least))
    return positive if _is_defined(graph, positive) else inputs


def random_values(rng: np.random.Generator, graph: Graph, tensor: Tensor, count: int) -> Array:
    """Draw `count` samples of a tensor, over the whole range that its scale allows.

    A float tensor takes the range of its first quantize, or else [-1, 1]. Wide integers may be indices, so are 0 or 1.
    """
    shape = (count, *tensor.shape)
    if tensor.is_float:
        for reader in graph.consumers[tensor.name]:
            stored = graph.tensors[reader.name]
            if (
                reader.op != OPAQUE
                and stored.quantization
                and stored.shape == tensor.shape
                and not any(tensor_faults(stored))
            ):
                lowest, highest = stored.type.range
                return stored.real(rng.uniform(lowest, highest, shape)).astype(tensor.dtype)
        return rng.uniform(-1, 1, shape).astype(tensor.dtype)
    if tensor.dtype == OTHER:
        return np.zeros(shape, np.uint8)
    lowest, highest = tensor.type.range if np.dtype(tensor.storage).itemsize <= 2 else (0, 1)
    return rng.integers(lowest, highest, shape, endpoint=True).astype(tensor.storage)
