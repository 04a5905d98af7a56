"""Inputs and constants, edited alike."""

from dataclasses import replace

from difftest.graph import Array, Case, Tensor


def sources(case: Case) -> list[Tensor]:
    return [tensor for name, tensor in case.graph.tensors.items() if name not in case.graph.producers]


def values_of(case: Case, tensor: Tensor) -> Array:
    """With a leading axis of samples, for a constant too."""
    return case.inputs[tensor.name] if tensor.data is None else tensor.data[None]


def with_values(case: Case, tensor: Tensor, values: Array) -> Case:
    """`tensor` replaces its namesake, and takes the shape of `values`."""
    tensor = replace(tensor, shape=values.shape[1:], data=None if tensor.data is None else values[0, ...])
    inputs = {**case.inputs, tensor.name: values} if tensor.data is None else case.inputs
    return Case(case.graph.with_tensors(tensor), inputs)
