"""How far two sets of outputs are apart, and whether rounding could explain that."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from difftest.graph import OPAQUE, Array, Case, Graph, Tensor, Values
from difftest.ops import evaluate
from difftest.oracle.verdict import Bounds


@dataclass(frozen=True)
class Distance:
    """How far apart the outputs of two runs on equal inputs are. `first` and `second` name the runs."""

    first: str
    second: str
    tensor: str
    """The output with the largest difference."""
    largest: float | None
    """That difference. None if only one side is finite."""
    unit: str
    """The unit of `largest`: "steps", or "" for plain values."""
    share: float
    """The fraction of all output elements that differ."""

    @property
    def order(self) -> float:
        """A key that sorts distances from small to large."""
        return float("inf") if self.largest is None else self.largest

    def __str__(self) -> str:
        if self.largest is None:
            return f"NaN or infinite on one side only, in {self.tensor!r}"
        if not self.largest:
            return "equal"
        unit = "step" if (self.largest, self.unit) == (1, "steps") else self.unit
        amount = f"{self.largest:.4g} {unit}".strip()
        return f"up to {amount} apart, in {self.tensor!r}; {self.share:.1%} of elements differ"


_MARGIN = 3
"""A difference is clear when it is this many times what rounding was seen to do."""

_NUDGES = 4
"""The number of nudged copies of a case that are run."""

_FLOAT_SHARE = 0.01
"""What rounding may do to a float, as a share of its tensor's largest magnitude. It covers 8 bits, and bfloat16."""


def _gaps(first: Array, second: Array) -> Array:
    """The absolute differences. They are infinite where only one side is NaN."""
    with np.errstate(invalid="ignore"):
        gaps = np.abs(first.astype(np.float64) - second)
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    return np.where(same, 0, np.where(np.isnan(gaps), np.inf, gaps))


def distance(graph: Graph, first: tuple[str, Values], second: tuple[str, Values]) -> Distance | None:
    """Measure how far apart two runs are, each given as a name and its outputs. None if they share no output."""
    ours, theirs = first[1], second[1]
    gaps = {name: _gaps(ours[name], theirs[name]) for name in graph.outputs if name in ours and name in theirs}
    if not gaps:
        return None
    tensor = max(gaps, key=lambda name: gaps[name].max(initial=0))
    largest = float(gaps[tensor].max(initial=0))
    share = sum(map(np.count_nonzero, gaps.values())) / max(1, sum(each.size for each in gaps.values()))
    unit = "steps" if graph.tensors[tensor].quantization else ""
    return Distance(first[0], second[0], tensor, largest if np.isfinite(largest) else None, unit, float(share))


def distance_from_exact(case: Case, name: str, outputs: Values) -> list[Distance]:
    """Measure how far outputs are from exact rounding, for a run that has no other to be compared with.

    The list is empty if a node's meaning is not known.
    """
    if OPAQUE in case.graph.ops:
        return []
    found = distance(case.graph, ("exact rounding", evaluate(case)), (name, outputs))
    return [found] if found else []


def _eight_bit_step(tensor: Tensor) -> int:
    """The stored units in 1/255 of the range of an integer type of up to 16 bits."""
    return max(1, tensor.type.span // 255)


def _is_narrow(tensor: Tensor) -> bool:
    """Whether the tensor holds quantized integers of up to 16 bits."""
    return tensor.may_be_quantized and tensor.type.is_integer and tensor.type.bits <= 16


def _magnitude(values: Array) -> float:
    """The largest finite absolute value."""
    return float(np.abs(values[np.isfinite(values)].astype(np.float64)).max(initial=0))


def nudged(case: Case, rng: np.random.Generator, fixed: Iterable[str] = ()) -> Case:
    """Copy the case with each input moved up or down as far as rounding it to 8 bits could.

    Indices, single numbers such as scales, and the `fixed` inputs stay.
    """
    inputs = dict(case.inputs)
    for name in sorted(inputs.keys() - set(fixed)):
        tensor, values = case.graph.tensors[name], inputs[name]
        if values[0].size == 1 and not tensor.quantization:
            continue
        signs = rng.choice([-1, 1], values.shape)
        if tensor.is_float:
            inputs[name] = (values + signs * _magnitude(values) / 254).astype(values.dtype)
        elif _is_narrow(tensor):
            inputs[name] = tensor.clamp(values + signs * _eight_bit_step(tensor)).astype(values.dtype)
    return Case(case.graph, inputs)


def nudged_cases(case: Case, fixed: Iterable[str] = ()) -> Iterator[Case]:
    """A few nudged copies of the case, the same ones each time."""
    rng = np.random.default_rng(0)
    return (nudged(case, rng, fixed) for _ in range(_NUDGES))


def near(graph: Graph, outputs: Values, nudged_outputs: Iterable[Values] = ()) -> dict[str, Bounds]:
    """Bound the values that do not clearly differ from `outputs`, given the same target's outputs for nudged inputs.

    That covers a runtime which rounds activations on the fly, and an operator which jumps. These are not legal bounds:
    lying within them never makes a pass.
    """
    others = list(nudged_outputs)
    found = {}
    for name, values in outputs.items():
        tensor = graph.tensors[name]
        if _is_narrow(tensor):
            rounding = float(_eight_bit_step(tensor))
        elif tensor.is_float or tensor.quantization:
            rounding = _FLOAT_SHARE * _magnitude(values) + 1e-6
        else:
            rounding = 0.0
        defined = np.isfinite(values)
        for other in others:
            gaps = _gaps(values, other[name]) if name in other else np.full(values.shape, np.inf)
            defined = defined & np.isfinite(gaps)
            rounding = max(rounding, float(gaps.max(where=defined, initial=0)))
        centre = np.where(defined, values, 0).astype(np.float64)
        reach = np.where(defined, _MARGIN * rounding, np.inf)
        found[name] = Bounds(centre - reach, centre + reach)
    return found


def are_within(bounds: dict[str, Bounds], outputs: Values) -> bool:
    """Whether all outputs lie within their bounds.

    An output may be missing, as one of another shape is, only where the bounds allow any value.
    """
    for name, legal in bounds.items():
        if name in outputs:
            if not legal.admit(outputs[name]).all():
                return False
        elif not (legal.hi.size and np.isinf(legal.hi).all()):
            return False
    return True
