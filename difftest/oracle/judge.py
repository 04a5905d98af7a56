"""Judges a target's outputs against their bounds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import combinations

import numpy as np

from difftest.graph import OPAQUE, Array, Case, Graph, Tensor, Values
from difftest.ops import evaluate
from difftest.oracle.arithmetic import Arithmetic
from difftest.oracle.bounds import propagate, tight_width
from difftest.oracle.deviation import Shortcut
from difftest.oracle.verdict import Bounds, UsedShortcut, Verdict, Violation

TIGHT_SHARE = 0.9
"""The share of a tensor's elements that must have narrow bounds for it to count as judged."""

_ENUMERATED_SHORTCUTS = 6
"""This many shortcuts are tried taken and not taken, in every combination. Further ones widen the bounds instead."""


class Judge:
    """Judges outputs of one case under one arithmetic. Targets with the same arithmetic share a judge.

    A case that ran as a part of a larger `model` may take the shortcuts that the nodes around it allow.
    """

    def __init__(self, case: Case, arithmetic: Arithmetic, model: Graph | None = None) -> None:
        self._case = case
        self._arithmetic = arithmetic
        self._model = model or case.graph

    @cached_property
    def _plain(self) -> dict[str, Bounds]:
        """The outputs' bounds without any shortcut."""
        return propagate(self._case, self._arithmetic)

    def prepare(self) -> None:
        """Compute the plain bounds now. They need no outputs, so this can overlap with the target's run."""
        _ = self._plain

    @property
    def is_loose(self) -> bool:
        """Whether the bounds of some output are too wide to judge it without the values of inner tensors."""
        return not all(is_tight(self._case.graph.tensors[name], legal) for name, legal in self._plain.items())

    def whole(self, outputs: Values) -> Verdict:
        """Judge the outputs end to end, by bounds that depend on nothing but the case."""
        return self._judge(outputs, self._plain, None)

    def layers(self, outputs: Values, recorded: Values | None = None) -> Verdict:
        """Judge each node on the target's own values of its inputs, as far as they are `recorded` or in `outputs`."""
        recorded = recorded or outputs
        return self._judge(outputs, propagate(self._case, self._arithmetic, recorded), recorded)

    def envelope(self) -> dict[str, Bounds]:
        """The outputs' bounds over every choice of shortcuts. Whatever `whole` accepts lies within them."""
        choices = [self._plain, *(propagate(self._case, self._arithmetic, None, *each) for each in self._choices())]
        return {
            name: reduce(_union, (bounds[name] for bounds in choices))
            for name in self._case.graph.outputs
            if name in self._plain
        }

    def _judge(self, outputs: Values, plain: dict[str, Bounds], recorded: Values | None) -> Verdict:
        """Judge by the `plain` bounds first, and try the shortcuts only if those refuse the outputs."""
        verdict = self._compare(outputs, plain)
        if verdict.violations:
            return self._with_excuses(outputs, verdict, recorded)
        if not (verdict.tight or OPAQUE in self._case.graph.ops):
            return replace(verdict, tight=self._is_near_exact(outputs, verdict.bounds, recorded))
        return verdict

    def _with_excuses(self, outputs: Values, plain: Verdict, recorded: Values | None) -> Verdict:
        """Judge outputs that the plain bounds refuse, by the first choice of shortcuts that admits them.

        If none does, the envelope of all choices decides. A value that lies only between the results of two choices
        raises no alarm, but nothing explains it either, so that verdict is not tight.
        """
        envelope, needed = plain.bounds, self._shortcuts
        explained = {name: legal.admit(outputs[name]) for name, legal in plain.bounds.items()}
        for taken, possible in self._choices():
            bounds = propagate(self._case, self._arithmetic, recorded, taken, possible)
            verdict = self._compare(outputs, bounds)
            if not verdict.violations:
                needed = [*taken, *self._needed_of(possible, taken, outputs, recorded)]
                break
            envelope = {name: _union(old, bounds[name]) for name, old in envelope.items()}
            explained = {name: old | bounds[name].admit(outputs[name]) for name, old in explained.items()}
        else:
            verdict = self._compare(outputs, envelope)
            if not (verdict.violations or all(each.all() for each in explained.values())):
                verdict = replace(verdict, tight=False)
        wrong = {violation.tensor for violation in verdict.violations}
        saved = [violation for violation in plain.violations if violation.tensor not in wrong]
        excused = (each for violation in saved for each in self._excuses(violation, needed, recorded))
        return replace(verdict, excused=tuple(excused))

    def _needed_of(
        self, possible: Sequence[Shortcut], taken: Sequence[Shortcut], outputs: Values, recorded: Values | None
    ) -> Sequence[Shortcut]:
        """Drop from `possible` each kind of shortcut without which the outputs stay legal."""
        for kind in dict.fromkeys(shortcut.kind for shortcut in possible):
            fewer = [shortcut for shortcut in possible if shortcut.kind != kind]
            if not self._compare(outputs, propagate(self._case, self._arithmetic, recorded, taken, fewer)).violations:
                possible = fewer
        return possible

    def _excuses(
        self, violation: Violation, shortcuts: Sequence[Shortcut], recorded: Values | None
    ) -> list[UsedShortcut]:
        """Report each kind of shortcut that lies on the way to the violation's tensor."""
        graph = self._case.graph
        leading = {node.name for node in graph.cone([graph.producers[violation.tensor]], recorded or ())}
        kinds = dict.fromkeys(shortcut.kind for shortcut in shortcuts if shortcut.reader in leading)
        return [UsedShortcut(kind, violation.tensor, violation.excess) for kind in kinds]

    def _is_near_exact(self, outputs: Values, bounds: dict[str, Bounds], recorded: Values | None) -> bool:
        """Whether the outputs count as judged although their bounds are loose, because they match exact rounding.

        For a node on known inputs the next value counts too, as it does within tight bounds.
        """
        graph, exact = self._case.graph, evaluate(self._case, recorded=recorded)
        known = {*graph.inputs, *(recorded or ())}
        for name, legal in bounds.items():
            alone = len(graph.cone([graph.producers[name]], known)) == 1
            with np.errstate(invalid="ignore"):
                error = np.abs(outputs[name].astype(np.float64) - exact[name])
                width = np.where(alone | (error == 0), np.fmin(error, legal.hi - legal.lo), legal.hi - legal.lo)
            if not is_tight(graph.tensors[name], legal, width):
                return False
        return True

    @cached_property
    def _shortcuts(self) -> list[Shortcut]:
        """The shortcuts that the target's optimizer may take in this case."""
        return [each for each in self._arithmetic.shortcuts(self._model) if each.reader in self._case.graph.producers]

    def _choices(self) -> Iterator[tuple[Sequence[Shortcut], Sequence[Shortcut]]]:
        """List the choices of shortcuts to try, as (taken, only possible), with the fewest taken first."""
        tried, rest = self._shortcuts[:_ENUMERATED_SHORTCUTS], self._shortcuts[_ENUMERATED_SHORTCUTS:]
        fewest = 0 if rest else 1  # with nothing taken and nothing possible, the bounds are the plain ones
        for count in range(fewest, len(tried) + 1):
            for taken in combinations(tried, count):
                yield taken, rest

    def _compare(self, outputs: Values, bounds: dict[str, Bounds]) -> Verdict:
        """Give the verdict on `outputs` by one set of bounds."""
        judged = {name: legal for name, legal in bounds.items() if name in outputs}
        assert judged.keys() == outputs.keys() & self._case.graph.producers.keys(), "an output has no bounds"
        violations = [found for name, legal in judged.items() if (found := _violation(name, outputs[name], legal))]
        tight = all(is_tight(self._case.graph.tensors[name], legal) for name, legal in judged.items())
        return Verdict(judged, violations, tight)


def _union(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(np.minimum(a.lo, b.lo), np.maximum(a.hi, b.hi))


def _violation(name: str, actual: Array, legal: Bounds) -> Violation | None:
    """Describe the element of a tensor that lies farthest outside its bounds, if any does."""
    inside = legal.admit(actual)
    if inside.all():
        return None
    with np.errstate(invalid="ignore"):
        excess = np.where(inside, 0, np.maximum(legal.lo - actual, actual - legal.hi))
    excess[np.isnan(excess)] = np.inf
    sample, *index = map(int, np.unravel_index(excess.argmax(), excess.shape))
    return Violation(name, sample, tuple(index), float(excess.max()), int((~inside[sample]).sum()))


def is_tight(tensor: Tensor, legal: Bounds, width: Array | None = None) -> bool:
    """Whether the bounds of nine elements in ten are no wider than `tight_width`."""
    width = legal.hi - legal.lo if width is None else width
    return bool(np.count_nonzero(width <= tight_width(tensor, legal)) >= TIGHT_SHARE * width.size)
