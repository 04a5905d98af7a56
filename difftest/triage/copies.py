"""Whether a target fails even to copy a tensor of some size, as a chip with limits on its DMA may.

Such a bug shows in every operator, and reduction, which makes tensors small, would slide from any other bug into it.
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


def _is_wrong(tester: Tester, size: int) -> bool:
    known = tester.wrong_copies
    if size not in known:
        known[size] = tester.run_and_judge(PreparedCase(_copy(size))).kind == Kind.MISMATCH
    return known[size]


def wrong_copies(tester: Tester, case: Case) -> Iterator[Case]:
    """Those of as many bytes as one of the case's operands, if a copy of a round size is right.

    Only the emulator and users' programs are asked.
    """
    if tester.target.is_vendors:
        return
    for size in sorted({prod(x.shape) * np.dtype(x.storage).itemsize for x in sources(case) if not x.is_float}):
        if size <= _LARGEST and _is_wrong(tester, size) and not _is_wrong(tester, _ROUND_SIZE):
            yield _copy(size)
