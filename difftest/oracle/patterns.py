"""Finds what the wrong elements of a tensor have in common."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from difftest.graph import OPAQUE, Array, Case, Node, Tensor, Values
from difftest.ops import evaluate
from difftest.ops.evaluate import exact_of, limits_of
from difftest.oracle.verdict import Bounds, Verdict

# The error patterns that any operator can show
TRUNCATES = "truncates"
STOPS_SHORT = "stops a step short of the limit"

_MULTIPLIER_ERRORS = (1, 1 - 1e-6, 1 + 1e-6)
"""Factors for an inexact multiplier, by which a whole number of steps may come out just below or above itself."""

_ENOUGH = 4
"""The fewest wrong elements in which a pattern is believed."""


@dataclass(frozen=True, eq=False)
class WrongValues:
    """The first wrong tensor of a run, `y`, with what is needed to describe its errors."""

    case: Case
    y: Tensor
    actual: Array
    """What the target stored in `y`."""
    legal: Bounds
    values: Values
    """The exactly rounded values of the case's tensors."""

    @staticmethod
    def of(case: Case, verdict: Verdict | None, outputs: Values) -> "WrongValues | None":
        """Take the first violation of a verdict. None if there is none, or if the case has opaque nodes."""
        if verdict is None or not verdict.violations or OPAQUE in case.graph.ops:
            return None
        name = verdict.violations[0].tensor
        return WrongValues(case, case.graph.tensors[name], outputs[name], verdict.bounds[name], evaluate(case))

    @property
    def node(self) -> Node:
        return self.case.graph.producers[self.y.name]

    @cached_property
    def wrong(self) -> Array:
        """A mask of the elements that lie outside their bounds."""
        return ~self.legal.admit(self.actual)

    def _real(self, node: Node) -> Array:
        real = exact_of(self.case.graph, node, self.values)[node.outputs.index(self.y.name)]
        return np.broadcast_to(real, self.actual.shape)

    @cached_property
    def real(self) -> Array:
        """The exact real result, before it is stored."""
        return self._real(self.node)

    @cached_property
    def unclamped(self) -> Array:
        """The real result before a fused activation."""
        return self._real(self.node.with_attrs(activation="none")) if "activation" in self.node.attrs else self.real

    @cached_property
    def predictions(self) -> dict[str, list[Array]]:
        """For each error pattern, the values that a target with it would store: one array for each variant."""
        if self.y.quantization is None:
            return {}
        y, exact = self.y, self.values[self.y.name].astype(np.float64)
        offset = self.real / y.scale
        lowest, highest = y.type.range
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
        """The largest distance of a wrong element from its unrounded result, in steps. Rounding gives at most 0.5."""
        if self.y.quantization is None:
            return np.inf
        return float(np.abs(self.actual - self.y.clamp(self.y.steps(self.real)))[self.wrong].max())

    def _fits(self, pattern: str) -> Array:
        """A mask of the wrong elements that the error pattern explains."""
        return self.wrong & np.logical_or.reduce([self.actual == stored for stored in self.predictions[pattern]])

    @cached_property
    def kinds(self) -> list[str]:
        """The error patterns that explain some wrong element. "" comes first if there is one that none explains."""
        unexplained = self.wrong & ~np.logical_or.reduce([self.wrong & False, *map(self._fits, self.predictions)])
        kinds = [pattern for pattern in self.predictions if self._fits(pattern).any()]
        return ["", *kinds] if unexplained.any() else kinds

    def has_pattern(self, pattern: str) -> bool:
        """Whether an error pattern shows in nearly every element in which it could.

        A few values may look truncated by chance, so truncation needs several distinct ones.
        """
        least = _ENOUGH if pattern == TRUNCATES else 1
        for predicted in self.predictions.get(pattern, ()):
            visible = ~self.legal.admit(predicted)
            if (
                len(np.unique(predicted[visible])) >= least
                and (predicted[visible] == self.actual[visible]).mean() >= 0.9
            ):
                return True
        return False

    def patterns(self) -> Iterator[str]:
        """Describe in words what the wrong elements have in common, such as "wraps around" or "borders only"."""
        y, got = self.y, self.actual[self.wrong].astype(np.float64)
        if y.quantization:
            lowest, highest = y.type.range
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
    """Name the channel, if all wrong elements lie in one of several."""
    channels = np.flatnonzero(wrong.reshape(-1, wrong.shape[-1]).any(0))
    if len(channels) == 1 < wrong.shape[-1]:
        yield f"channel {channels[0]} only"
