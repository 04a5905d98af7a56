"""Passes that simplify data."""

import numpy as np

from difftest.edit.sources import sources, values_of, with_values
from difftest.ops.table import POSITIVE_OPERAND
from difftest.reduce.reducer import Reducer

_PIECES = 16


def keep_one_sample(reducer: Reducer) -> None:
    case = reducer.best
    reducer.first(case.sample(index) for index in range(case.samples))


def clear_values(reducer: Reducer) -> None:
    """Set runs of elements to real zero, so that those left are the ones that matter."""
    graph = reducer.best.graph
    positive = {node.inputs[POSITIVE_OPERAND[node.op]] for node in graph.nodes if node.op in POSITIVE_OPERAND}
    for tensor in (tensor for tensor in sources(reducer.best) if tensor.name not in positive):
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
