"""Builds cases of one node: the canaries that show whether a board works, and the questions that `probe` asks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from difftest.graph import DTYPES, Array, Case, Graph, Node, Quantization, Shape, Tensor
from difftest.ops import OPERATORS


def probe_case(
    op: str, dtype: str, shape: Shape, weights: Array | None = None, multiplier: float = 1, **attrs: Any
) -> Case:
    """Build a case of one operator, whose inputs and `weights` have scale 1 and whose inputs cover a byte's range.

    The result is rescaled by `multiplier`.
    """

    def tensor(name: str, dtype: str, shape: Shape, scale: float = 1, steps: Array | None = None) -> Tensor:
        middle = DTYPES[dtype].middle
        data = None if steps is None else (steps + middle).astype(dtype)
        return Tensor(name, dtype, shape, Quantization.per_tensor(scale, middle), data)

    operands = [tensor("x", dtype, shape)]
    if weights is not None:
        operands.append(tensor("w", "uint8" if dtype == "uint8" else "int8", weights.shape, steps=weights))
        units = weights.shape[-1 if op == "depthwise_conv_2d" else 0]
        wide = "int64" if dtype == "int16" else "int32"
        operands.append(Tensor("b", wide, (units,), Quantization.per_tensor(1, 0), np.zeros(units, wide)))
    else:
        operands *= min(OPERATORS[op].arity)
    node = Node(op, tuple(x.name for x in operands), ("y",), {**OPERATORS[op].defaults, **attrs})
    y = tensor("y", dtype, OPERATORS[op].shapes(node.attrs, *(x.shape for x in operands))[0], 1 / multiplier)
    values = operands[0].store(np.random.default_rng(0).integers(-128, 128, (1, *shape)).astype(np.float64))
    return Case(Graph({t.name: t for t in (*operands, y)}, (node,), ("x",), ("y",)), {"x": values})


def canaries() -> Iterator[Case]:
    """Cases that any working target gets right. Nothing in them is rounded, so its arithmetic does not matter."""
    for dtype in ("int8", "uint8", "int16"):
        yield probe_case("conv_2d", dtype, (1, 4, 4, 4), np.eye(4, dtype=int)[::-1].reshape(4, 1, 1, 4))
        yield probe_case("relu", dtype, (1, 4, 4, 4))
        yield probe_case("fully_connected", dtype, (1, 16), np.eye(16, dtype=int)[::-1])
