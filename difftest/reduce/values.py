"""Passes that simplify data."""

import numpy as np

from difftest.edit.sources import sources, values_of, with_values
from difftest.ops import operator_of
from difftest.reduce.reducer import Reducer

_PIECES = 16
"""Runs of elements stop being halved once a tensor is cut into this many."""


def keep_one_sample(reducer: Reducer) -> None:
    """Keep only one of the case's sets of inputs."""
    case = reducer.best
    reducer.first(case.sample(index) for index in range(case.samples))


def clear_values(reducer: Reducer) -> None:
    """Set runs of elements to real zero, so that those left are the ones that matter."""
    must_stay_positive = set()
    for node in reducer.best.graph.nodes:
        if (position := operator_of(node).positive_operand) is not None:
            must_stay_positive.add(node.inputs[position])
    for tensor in sources(reducer.best):
        if tensor.name in must_stay_positive:
            continue
        size = values_of(reducer.best, tensor).size
        length = size
        while True:
            for start in range(0, size, length):
                values = values_of(reducer.best, tensor).copy()
                zeros = np.broadcast_to(tensor.zero_point, values.shape)
                values.flat[start : start + length] = zeros.flat[start : start + length]
                reducer.attempt(with_values(reducer.best, tensor, values))
            if length == 1 or size >= length * _PIECES:
                break
            length = (length + 1) // 2
