"""Inputs for a model that came without any."""

from math import prod

import numpy as np

from difftest.graph import INTEGER_RANGE, OPAQUE, Array, Case, Graph, Tensor
from difftest.graph.tensor import OTHER
from difftest.graph.validity import tensor_faults
from difftest.ops import validate
from difftest.ops.evaluate import stays_in_domain
from difftest.ops.table import POSITIVE_OPERAND

_SMALL = 1 << 18
"""A model with fewer computed elements gets three samples."""


def generated_inputs(graph: Graph, seed: int, amplitude: float = 1) -> dict[str, Array]:
    """`amplitude` scales the real values of inputs that are float or quantized."""
    rng, count = (
        np.random.default_rng(seed),
        3 if sum(prod(graph.tensors[n].shape) for n in graph.producers) < _SMALL else 1,
    )
    inputs = {name: random_values(rng, graph, graph.tensors[name], count) for name in graph.inputs}
    for tensor in (graph.tensors[name] for name in graph.inputs if amplitude != 1):
        if tensor.is_float or tensor.quantization:
            inputs[tensor.name] = tensor.store(tensor.real(inputs[tensor.name]) * amplitude)
    return inputs if _is_defined(graph, inputs) else _positive_if_that_helps(graph, inputs)


def _is_defined(graph: Graph, inputs: dict[str, Array]) -> bool:
    """Whether no root, power or division leaves its domain. A graph that cannot be computed is not asked."""
    if POSITIVE_OPERAND.keys().isdisjoint(graph.ops) or validate(graph):
        return True
    return stays_in_domain(Case(graph, inputs))


def _positive_if_that_helps(graph: Graph, inputs: dict[str, Array]) -> dict[str, Array]:
    """The inputs with their real values mirrored above zero, and away from it, if that mends the domain."""
    positive = dict(inputs)
    for name, values in inputs.items():
        tensor = graph.tensors[name]
        if tensor.is_float or tensor.quantization:
            sizes = np.abs(tensor.real(values))
            least = sizes.max() / 32 if tensor.is_float else np.max(tensor.step)
            positive[name] = tensor.store(np.maximum(sizes, least))
    return positive if _is_defined(graph, positive) else inputs


def random_values(rng: np.random.Generator, graph: Graph, tensor: Tensor, count: int) -> Array:
    """Over the whole range that the tensor's scale, or that of its first quantize, allows. Indices are 0 or 1."""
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
                lowest, highest = INTEGER_RANGE[stored.dtype]
                return stored.real(rng.uniform(lowest, highest, shape)).astype(tensor.dtype)
        return rng.uniform(-1, 1, shape).astype(tensor.dtype)
    if tensor.dtype == OTHER:
        return np.zeros(shape, np.uint8)
    lowest, highest = INTEGER_RANGE[tensor.dtype] if np.dtype(tensor.storage).itemsize <= 2 else (0, 1)
    return rng.integers(lowest, highest, shape, endpoint=True).astype(tensor.storage)
