"""Reads and replaces the values of a case's sources: its inputs and its constants, which are edited alike."""

from dataclasses import replace

from difftest.graph import Array, Case, Tensor


def sources(case: Case) -> list[Tensor]:
    """The tensors that no node writes: the inputs and the constants."""
    return [tensor for name, tensor in case.graph.tensors.items() if name not in case.graph.producers]


def values_of(case: Case, tensor: Tensor) -> Array:
    """The stored values of an input or a constant, with a leading axis of samples. A constant has one sample."""
    return case.inputs[tensor.name] if tensor.data is None else tensor.data[None]


def with_values(case: Case, tensor: Tensor, values: Array) -> Case:
    """The case with `tensor` in place of the source of the same name, holding `values` and taking their shape."""
    tensor = replace(tensor, shape=values.shape[1:], data=None if tensor.data is None else values[0, ...])
    inputs = {**case.inputs, tensor.name: values} if tensor.data is None else case.inputs
    return Case(case.graph.with_tensors(tensor), inputs)
