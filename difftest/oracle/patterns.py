"""What the wrong elements of a tensor have in common."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from difftest.graph import INTEGER_RANGE, OPAQUE, Array, Case, Node, Tensor, Values
from difftest.ops import evaluate
from difftest.ops.evaluate import exact_of, limits_of
from difftest.oracle.verdict import Bounds, Verdict

TRUNCATES, STOPS_SHORT = "truncates", "stops a step short of the limit"
_MULTIPLIER_ERRORS = (1, 1 - 1e-6, 1 + 1e-6)
"""A whole number of steps may come out just beside itself."""

_ENOUGH = 4
"""Fewer wrong elements show no pattern in space."""


@dataclass(frozen=True, eq=False)
class WrongValues:
    """The first wrong tensor of a run. `values` are the case's exactly rounded ones."""

    case: Case
    y: Tensor
    actual: Array
    legal: Bounds
    values: Values

    @staticmethod
    def of(case: Case, verdict: Verdict | None, outputs: Values) -> "WrongValues | None":
        if verdict is None or not verdict.violations or OPAQUE in case.graph.ops:
            return None
        name = verdict.violations[0].tensor
        return WrongValues(case, case.graph.tensors[name], outputs[name], verdict.bounds[name], evaluate(case))

    @property
    def node(self) -> Node:
        return self.case.graph.producers[self.y.name]

    @cached_property
    def wrong(self) -> Array:
        return ~self.legal.admit(self.actual)

    def _real(self, node: Node) -> Array:
        real = exact_of(self.case.graph, node, self.values)[node.outputs.index(self.y.name)]
        return np.broadcast_to(real, self.actual.shape)

    @cached_property
    def real(self) -> Array:
        return self._real(self.node)

    @cached_property
    def unclamped(self) -> Array:
        """The real result before a fused activation."""
        return self._real(self.node.with_attrs(activation="none")) if "activation" in self.node.attrs else self.real

    @cached_property
    def habits(self) -> dict[str, list[Array]]:
        """What a target with each habit would store, for each way to have it. Any operator can show these."""
        if self.y.quantization is None:
            return {}
        y, exact = self.y, self.values[self.y.name].astype(np.float64)
        offset, (lowest, highest) = self.real / y.scale, INTEGER_RANGE[y.dtype]
        limits = [y.clamp(np.rint(y.steps(np.array(end)))) for end in limits_of(self.node) or (-np.inf, np.inf)]
        bottom, top = np.maximum(np.minimum(*limits), lowest), np.minimum(np.maximum(*limits), highest)
        return {
            TRUNCATES: [
                y.clamp(cut(offset * m) + y.zero_point) for cut in (np.floor, np.trunc) for m in _MULTIPLIER_ERRORS
            ],
            STOPS_SHORT: [exact - (exact == top), exact + (exact == bottom)],
        }

    @cached_property
    def distance(self) -> float:
        """The largest from an unrounded result, in steps. Rounding to nearest stays within a half."""
        if self.y.quantization is None:
            return np.inf
        return float(np.abs(self.actual - self.y.clamp(self.y.steps(self.real)))[self.wrong].max())

    def _fits(self, habit: str) -> Array:
        return self.wrong & np.logical_or.reduce([self.actual == stored for stored in self.habits[habit]])

    @cached_property
    def kinds(self) -> list[str]:
        """The habits that would explain some wrong element, after "" if there is one that none explains."""
        unexplained = self.wrong & ~np.logical_or.reduce([self.wrong & False, *map(self._fits, self.habits)])
        return [""] * bool(unexplained.any()) + [habit for habit in self.habits if self._fits(habit).any()]

    def has_habit(self, habit: str) -> bool:
        """Whether it shows in nearly every element in which it could. A few values may look truncated by chance."""
        least = _ENOUGH if habit == TRUNCATES else 1
        chances = (
            (stored[could := ~self.legal.admit(stored)], self.actual[could]) for stored in self.habits.get(habit, ())
        )
        return any(len(np.unique(would)) >= least and (would == does).mean() >= 0.9 for would, does in chances)

    @property
    def fails_to_saturate(self) -> bool:
        """Whether each wrong element should have stopped at an end of its type, and is nowhere near it."""
        if self.y.quantization is None or ("activation" in self.node.attrs and self.node.attrs["activation"] != "none"):
            return False
        free, (lowest, highest) = self.y.steps(self.real)[self.wrong], INTEGER_RANGE[self.y.dtype]
        far = np.abs(self.actual[self.wrong] - self.y.clamp(free)) > (highest - lowest) / 4
        return bool((((free < lowest - 0.5) | (free > highest + 0.5)) & far).all())

    @property
    def unclamped_tensor(self) -> Tensor | None:
        """One between two nodes, if the wrong values are those that follow when it is neither rounded nor clamped."""
        graph, got = self.case.graph, self.actual[self.wrong].astype(np.float64)
        for tensor in (graph.tensors[name] for name in graph.producers if name not in graph.outputs):
            if tensor.quantization:
                free = graph.with_tensors(Tensor(tensor.name, "float64", tensor.shape))
                values = evaluate(Case(free, self.case.inputs))
                beyond = np.abs(tensor.steps(values[tensor.name]) - self.values[tensor.name]) > 1
                would, should = (v[self.y.name][self.wrong].astype(np.float64) for v in (values, self.values))
                if beyond.any() and (np.abs(got - would) <= np.abs(got - should) / 8).all():
                    return tensor
        return None

    def patterns(self) -> Iterator[str]:
        y, got = self.y, self.actual[self.wrong].astype(np.float64)
        if y.quantization:
            lowest, highest = INTEGER_RANGE[y.dtype]
            with np.errstate(invalid="ignore"):
                free, span = y.steps(self.unclamped)[self.wrong], highest - lowest + 1
                beyond = (free < lowest - 0.5) | (free > highest + 0.5)
                if beyond.all() and (np.abs((got - free + span / 2) % span - span / 2) <= 1).all():
                    yield "wraps around"
            if (
                self.unclamped is not self.real
                and (np.abs(got - y.clamp(free)) <= 0.6).all()
                and (np.abs(got - self.values[y.name][self.wrong]) > 1).any()
            ):
                yield "skips the activation"
        if len(got) < _ENOUGH:
            return
        if (got == got[0]).all() and len(np.unique(self.values[y.name][self.wrong])) > 1:
            yield f"gives {got[0]:g} wherever it is wrong"
        if "channels_first" in self.node.attrs and len(y.shape) == 4:
            image = np.moveaxis(self.wrong, 2, -1) if self.node.attrs["channels_first"] else self.wrong
            inner = image[:, :, 1:-1, 1:-1]
            if 3 * inner.size >= image.size and not inner.any():
                yield "borders only"
            yield from _one_channel(image)
        elif y.shape:
            yield from _one_channel(self.wrong)


def _one_channel(wrong: Array) -> Iterator[str]:
    channels = np.flatnonzero(wrong.reshape(-1, wrong.shape[-1]).any(0))
    if len(channels) == 1 < wrong.shape[-1]:
        yield f"channel {channels[0]} only"
