"""Finds out whether a target fails even to copy a tensor of some size, as a chip with limits on its DMA may.

Such a bug shows in every operator. Minimizing makes tensors small, and so would slide from any other bug into it.
"""

from collections.abc import Iterator
from math import prod

import numpy as np

from difftest.edit.sources import sources
from difftest.execution.prepared import PreparedCase
from difftest.execution.tester import Tester
from difftest.graph import Case, Graph, Node, Quantization, Tensor
from difftest.results.status import Kind

_ROUND_SIZE, _LARGEST = 64, 1 << 14


def _copy(size: int) -> Case:
    encoding = Quantization.per_tensor(0.5, 0)
    tensors = {"x": Tensor("x", "int8", (size,), encoding), "y": Tensor("y", "int8", (1, size), encoding)}
    node = Node("reshape", ("x",), ("y",), {"shape": (1, size)})
    return Case(Graph(tensors, (node,), ("x",), ("y",)), {"x": (np.arange(size) % 90 + 10).astype(np.int8)[None]})


class CopyCheck:
    """Tries copies on one target, each size once."""

    def __init__(self, tester: Tester) -> None:
        self._tester = tester
        self._is_wrong_by_size: dict[int, bool] = {}

    def wrong_copies(self, case: Case) -> Iterator[Case]:
        """The copies that the target gets wrong, among those with as many bytes as one of the case's operands.

        There are none if even a copy of a round size is wrong. Only the emulator and users' programs are asked.
        """
        if self._tester.target.capabilities.is_vendor_runtime:
            return
        for size in sorted({prod(x.shape) * np.dtype(x.storage).itemsize for x in sources(case) if not x.is_float}):
            if size <= _LARGEST and self._is_wrong(size) and not self._is_wrong(_ROUND_SIZE):
                yield _copy(size)

    def _is_wrong(self, size: int) -> bool:
        if size not in self._is_wrong_by_size:
            self._is_wrong_by_size[size] = self._tester.run_and_judge(PreparedCase(_copy(size))).kind == Kind.MISMATCH
        return self._is_wrong_by_size[size]
