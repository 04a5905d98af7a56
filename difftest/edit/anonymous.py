"""Removes a model's names, weights and inputs from a case, so that the case can be shared."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from difftest.edit.sources import sources, values_of, with_values
from difftest.graph import Array, Case, Graph, Tensor


def renamed(case: Case) -> Case:
    """The case with its tensors renamed to t0, t1 and so on."""
    graph = case.graph
    new = {name: f"t{position}" for position, name in enumerate(graph.tensors)}

    def each(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(new[name] for name in names)

    tensors = {new[name]: replace(tensor, name=new[name]) for name, tensor in graph.tensors.items()}
    nodes = tuple(replace(node, inputs=each(node.inputs), outputs=each(node.outputs)) for node in graph.nodes)
    inputs = {new[name]: values for name, values in case.inputs.items()}
    return Case(Graph(tensors, nodes, each(graph.inputs), each(graph.outputs), graph.spelling, graph.settings), inputs)


def refilled(case: Case, rng: np.random.Generator) -> Iterator[Case]:
    """Yield copies of the case without end, each with random values in all inputs and constants.

    All that is kept of a tensor's values is their magnitude, rounded up to a power of two.
    """
    while True:
        changed = case
        signs = rng.choice([-1, 0, 0, 1], len(sources(case)))
        for tensor, sign in zip(sources(case), signs):
            changed = with_values(changed, tensor, _noise(rng, tensor, values_of(case, tensor), sign))
        yield changed


def _noise(rng: np.random.Generator, tensor: Tensor, like: Array, sign: int) -> Array:
    """Random values about as large as `like`. They lie on the side `sign` of real zero, or on both if it is 0."""
    if tensor.dtype == "bool":
        return rng.random(like.shape) < 0.5
    peak = np.abs(like.astype(np.float64) - tensor.zero_point).max()
    reach = 2 ** np.ceil(np.log2(peak)) if peak else 0
    sizes = rng.uniform(rng.choice([0, 0.7]), 1, like.shape) * reach
    noise = sizes * (sign or rng.choice([-1, 1], like.shape)) + tensor.zero_point
    if not tensor.is_float:
        noise = tensor.type.clamp(tensor.type.round(noise))
    return noise.astype(like.dtype)
