"""Searches for the edits that predict a target's wrong values, and confirms them on further runs."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, tee

import numpy as np

from difftest.explain.edits import edits_of
from difftest.explain.evidence import Evidence, Score
from difftest.explain.fitted_edits import fitted_edits
from difftest.explain.replay import edits_named
from difftest.explain.simulate import Edit, simulate, step_of
from difftest.explain.variations import variations, with_more_inputs
from difftest.graph import OPAQUE, Case, Node, Values

_MOST_KNOWN = 6
"""How many other bugs a hypothesis is tried on top of."""

_MOST_NODES, _MOST_ELEMENTS = 6, 1 << 14
"""A larger case was not minimized. It would take long to search, and its edits would be too many to tell apart."""

_LEAST_RIGHT = 0.9
"""The share of an edit's predictions of wrong values that must come true, for a run to support it."""

_LEAST_COVERED = 0.5
"""The share of the wrong values in all runs together that an edit must predict. The rest may be other bugs'."""

_TELLING_VALUES, _LEAST_RIGHT_IF_TELLING = 6, 0.75
"""An edit that predicts this many different wrong values may be spoilt by other bugs more often."""

_SIBLINGS_WANTED, _MOST_SIBLINGS, _LEAST_SIBLINGS = 4, 12, 2
_SUPPORT_PER_CONTRADICTION = 4
"""Another bug may spoil a sibling, so one that contradicts an edit is outweighed by this many that support it."""


@dataclass(frozen=True)
class Hypothesis:
    """That the target computes one node with an edit."""

    node: Node
    edit: Edit
    is_partial: bool = False

    on_top_of: "Hypothesis | None" = None
    """Another bug of the target, which this case meets too."""

    def __str__(self) -> str:
        return f"{self.node.op} {self.edit.text}{', in some of its elements' if self.is_partial else ''}"

    def predict(self, evidence: Evidence) -> Values | None:
        edits, other = {self.node.name: self.edit}, self.on_top_of
        if other:
            edits[other.node.name] = other.edit.and_also(self.edit) if other.node is self.node else other.edit
        return simulate(evidence.case, edits, evidence.actual)

    def is_visible(self, evidence: Evidence) -> bool:
        """Whether it predicts any wrong value."""
        predicted = self.predict(evidence)
        return predicted is not None and evidence.is_illegal(predicted)


@dataclass
class _Trial:
    """How a hypothesis has fared so far. `gross` says whether it is to explain gross errors, or slight ones."""

    hypothesis: Hypothesis
    gross: bool

    supported: int = 0
    contradicted: int = 0

    telling: int = 0
    """The supporting runs in which it predicted many different values."""

    absent: int = 0
    """The runs in which it predicted wrong values, and the target gave none of them."""

    is_partial: bool = False
    """Whether it holds only for some of the result's elements."""

    hits: int = 0
    unexplained: int = 0

    def test(self, evidence: Evidence) -> Score:
        predicted = self.hypothesis.predict(evidence)
        if predicted is None:
            self.contradicted += evidence.fails
            return Score(0, 0, 0, 0, 0, 0)
        score = evidence.score(predicted, self.gross)
        if not self.hypothesis.edit.may_be_partial:
            score = score._replace(absent=score.absent + score.spared, spared=0)
        self.hits += score.hits
        self.unexplained += score.misses + score.unpredicted
        is_telling = score.values >= _TELLING_VALUES
        least = _LEAST_RIGHT_IF_TELLING if is_telling else _LEAST_RIGHT
        if self.hypothesis.edit.is_refitted and score.covers(_LEAST_RIGHT):  # its number is only roughly right
            least = _LEAST_COVERED
        if score.hits and score.hits >= least * (score.hits + score.misses + score.absent):
            self.telling += is_telling
            self.supported += 1
            self.is_partial |= score.spared > (1 - _LEAST_RIGHT) * score.hits
        elif score.hits or score.misses:
            self.contradicted += 1
        elif score.absent or score.spared:
            self.absent += 1
        return score

    def predicts_in_full(self, failure: Evidence) -> bool:
        score = self.test(failure)
        return self.supported > 0 and score.covers(_LEAST_RIGHT)

    @property
    def siblings(self) -> int:
        """The number of siblings that have supported it."""
        return self.supported - 2

    @property
    def is_confirmed(self) -> bool:
        if self.telling > _LEAST_SIBLINGS and self.siblings >= self.contradicted:
            return True
        enough = max(_LEAST_SIBLINGS, _SUPPORT_PER_CONTRADICTION * self.contradicted)
        return self.siblings >= enough and self.hits >= _LEAST_COVERED * (self.hits + self.unexplained)


@dataclass(frozen=True)
class Study:
    """What further runs have shown of a wrong result."""

    hypotheses: list[Hypothesis]
    """Those that are confirmed, and predict about as much as the best one, which comes first."""

    siblings: int
    """The number of siblings whose wrong values the best one has predicted."""

    likely: list[Hypothesis]
    """Those that predict the wrong values on the case's own parameters, though perhaps too many, or on no sibling."""

    relative_error: float
    """The largest `Evidence.relative_error` on the case's own parameters."""


Experiment = Callable[[Case], Evidence | None]
"""Runs a case on the target. It gives None if the target gave no values."""


def can_explain(case: Case) -> bool:
    graph = case.graph
    elements = sum(int(np.prod(tensor.shape)) for tensor in graph.tensors.values())
    return OPAQUE not in graph.ops and len(graph.nodes) <= _MOST_NODES and elements <= _MOST_ELEMENTS


def study(
    failure: Evidence, run: Experiment, samples: int = 48, known: Collection[str] = (), drawn: Case | None = None
) -> Study | None:
    """Find the edits that predict the target's values on this case, on more inputs, and on siblings.

    A minimized case is often so plain that many edits fit it by chance, so only the further runs count as proof.
    Each has about `samples` sets of inputs. A sibling on which the target is right disproves nothing, since a bug may
    need more than the edit says. But of several edits, the one that is also right about those wins.

    `known` names the edits of the target's other bugs. If no edit will do alone, each is tried on top of those.
    `drawn` is the case before its shapes and values were minimized. It is the best of siblings.
    """
    rng = np.random.default_rng(0)
    wider = run(with_more_inputs(failure.case, rng, samples)) if can_explain(failure.case) else None
    if wider is None or not wider.fails:
        return None
    siblings = variations(failure.case, rng)
    if drawn and can_explain(drawn) and _outline(drawn) == _outline(failure.case):
        siblings = chain([drawn], siblings)
    runs = (run(with_more_inputs(each, rng, samples)) for each in islice(siblings, _MOST_SIBLINGS))
    first_pass, second_pass = tee(filter(None, runs))
    best, likely = _put_to_the_test(_hypotheses(wider), failure, wider, first_pass)
    if not best:
        best, _ = _put_to_the_test(_on_top_of(known, wider), failure, wider, second_pass)
    confirmed = [replace(trial.hypothesis, is_partial=trial.is_partial) for trial in best]
    return Study(confirmed, best[0].siblings if best else 0, likely, wider.relative_error)


def _outline(case: Case) -> list[tuple[object, ...]]:
    """What two cases must share for one's edits to apply to the other."""
    graph = case.graph
    return [
        (node.name, node.op, [(x.dtype, len(x.shape)) for x in graph.inputs_of(node) + graph.outputs_of(node)])
        for node in graph.nodes
    ]


def _put_to_the_test(
    hypotheses: Iterable[Hypothesis], failure: Evidence, wider: Evidence, siblings: Iterator[Evidence]
) -> tuple[list[_Trial], list[Hypothesis]]:
    """Return the best of the hypotheses that are confirmed, and those that are likely. Siblings are run as needed."""
    trials = [_Trial(each, failure.is_gross) for each in hypotheses]
    trials = [trial for trial in trials if trial.predicts_in_full(failure)]
    likely = [trial.hypothesis for trial in trials if trial.test(wider).covers(_LEAST_RIGHT)]
    trials = [trial for trial in trials if trial.supported == 2]
    while trials and not _is_settled(trials) and (sibling := next(siblings, None)):
        for trial in trials:
            trial.test(sibling)
        trials = [trial for trial in trials if trial.contradicted < 2 + 2 * trial.telling]
    return _best([trial for trial in trials if trial.is_confirmed]), likely


def _is_settled(trials: list[_Trial]) -> bool:
    return any(trial.is_confirmed and trial.siblings >= _SIBLINGS_WANTED + (len(trials) > 1) for trial in trials)


def _on_top_of(known: Collection[str], wider: Evidence) -> Iterator[Hypothesis]:
    """Each hypothesis, together with each known edit that makes a difference to this case."""
    others = [Hypothesis(wider.case.graph.producers[node], edit) for node, edit in edits_named(known, wider)]
    for other in islice(filter(lambda each: each.is_visible(wider), others), _MOST_KNOWN):
        for each in _hypotheses(wider):
            if not (each.edit.is_refitted or each.edit.is_pair):
                yield replace(each, on_top_of=other)


def fitting(failure: Evidence) -> list[Hypothesis]:
    """The hypotheses that predict one failure, for when the target cannot be run. Many may fit by chance."""
    if not can_explain(failure.case):
        return []
    return [each for each in _hypotheses(failure) if _Trial(each, failure.is_gross).predicts_in_full(failure)]


def _best(confirmed: list[_Trial]) -> list[_Trial]:
    """Keep those that predict nearly as many values as any. The first has been wrong least, and is the plainest."""
    most = max((trial.hits for trial in confirmed), default=0)
    best = [trial for trial in confirmed if trial.hits >= _LEAST_RIGHT * most]
    best = [trial for trial in best if not trial.is_partial] or best
    singles = [trial for trial in best if not trial.hypothesis.edit.is_pair]
    return sorted(
        singles or best, key=lambda trial: (trial.contradicted, trial.hypothesis.edit.is_refitted, trial.absent)
    )


def _hypotheses(evidence: Evidence) -> Iterator[Hypothesis]:
    """Each edit of each node. The last node comes first, since an error shows most directly where it is made."""
    graph = evidence.case.graph
    for node in reversed(graph.nodes):
        step = step_of(graph, node, node.name, evidence.exact, evidence.actual)
        for edit in (*edits_of(step, is_inner=node.name not in graph.outputs), *fitted_edits(step)):
            yield Hypothesis(node, edit)
