"""Writes out the arithmetic of one wrong element, so that a reader can check it on paper."""

from collections.abc import Iterator
from math import prod

import numpy as np

from difftest.graph import Array, Tensor
from difftest.ops.evaluate import exact
from difftest.oracle.patterns import WrongValues

_MOST_ELEMENTS, _MOST_SHOWN = 1024, 40
Index = tuple[int, ...]


def worked_example(errors: WrongValues) -> str:
    """Work out the first wrong element of the last wrong sample. Return "" if the operands are too large to search."""
    graph, node, y = errors.case.graph, errors.node, errors.y
    if sum(prod(x.shape) for x in graph.inputs_of(node)) > _MOST_ELEMENTS:
        return ""
    sample = int(np.argwhere(errors.wrong)[-1, 0])
    index = tuple(np.argwhere(errors.wrong[sample])[0].tolist())
    operands = list(dict.fromkeys(_operands(errors, sample, index)))
    if len(operands) > _MOST_SHOWN:
        operands[_MOST_SHOWN:] = [f"and {len(operands) - _MOST_SHOWN} more elements"]
    at = (sample, *index)
    real, unclamped, stored = errors.real[at], errors.unclamped[at], errors.values[y.name][at]
    lines = [*operands, f"{node.op} gives {unclamped:.9g}"]
    if real != unclamped:
        lines.append(f"{node.attrs['activation']} makes that {real:.9g}")
    if y.quantization:
        scale, zero_point = _parameters(y, index)
        steps = real / scale + zero_point
        verb = "rounds" if abs(steps - stored) <= 0.5 else "is clamped"
        lines.append(f"{real:.9g} / {scale:.9g} + {zero_point} = {steps:.7g}, which {verb} to {stored}")
    return "\n".join([*lines, f"{y.name}{list(index)} should be {stored!s}, and is {errors.actual[at]!s}"])


def _parameters(tensor: Tensor, index: Index) -> tuple[float, int]:
    return np.broadcast_to(tensor.scale, tensor.shape)[index], np.broadcast_to(tensor.zero_point, tensor.shape)[index]


def _operands(errors: WrongValues, sample: int, index: Index) -> Iterator[str]:
    """Describe the input elements that one result depends on: those that change it when they are replaced by NaN."""
    graph, node = errors.case.graph, errors.node
    inputs, outputs = graph.inputs_of(node), graph.outputs_of(node)
    stored = [errors.values[x.name][sample, ...] if x.data is None else x.data for x in inputs]
    reals = [x.real(values[None]) for x, values in zip(inputs, stored)]

    def result() -> Array:
        return exact(node, inputs, reals, outputs)[node.outputs.index(errors.y.name)][(0, *index)]

    plain = result()
    for x, values, real in zip(inputs, stored, reals):
        for place in np.ndindex(x.shape):
            kept, real[(0, *place)] = real[(0, *place)], np.nan
            matters = result() != plain
            real[(0, *place)] = kept
            if matters:
                scale, zero_point = _parameters(x, place)
                decoding = f"({values[place]} - {zero_point}) * {scale:.9g} = " if x.quantization else ""
                yield f"{x.name}{list(place)} = {decoding}{kept:.9g}"
