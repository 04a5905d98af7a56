"""Draws each case of a fuzzing run to suit one target, and steers by what that target has done so far.

1. `TargetLimits.narrow` takes out of the generator's config what the target cannot take.
2. Each group of 16 case numbers gets its own list of operators to draw from. Operators that went badly are rarer in it.
3. A candidate is a new graph or, now and then, a sibling of a case that found a bug or reached a rare kernel.
4. A candidate is kept with its `learning.acceptance_probability`. Otherwise another is drawn.
5. For a slow target several candidates are kept, and it gets the one with the highest `learning.novelty`.

Without feedback, only step 1 steers. Any change to the order or number of random draws changes what a seed gives.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import partial
from itertools import islice
from random import Random

from msgspec.structs import replace

from difftest.features import features
from difftest.formats import FORMATS
from difftest.formats.defects import defect_of
from difftest.fuzzing.feedback import Feedback
from difftest.fuzzing.learning import acceptance_probability, novelty
from difftest.fuzzing.target_limits import TargetLimits
from difftest.generators.config import GeneratorConfig
from difftest.generators.siblings import draw_sibling
from difftest.generators.strategies import STRATEGIES, draw_case, weighted_ops
from difftest.generators.stream import Recipe, RecipeStream
from difftest.graph import Case, Setting

_GROUP_SIZE = 16
"""The number of consecutive case numbers that are drawn from one list of operators."""

_OFTEN_REWRITTEN = ["pad", "transpose", "reshape", "concatenation", "split", "relu", "clip", "quantize", "dequantize"]
"""Operators that are added to a short list, since optimizers rewrite them next to almost any other."""

_SIBLINGS_OF_FINDINGS = 0.04
"""The share of candidates that vary a case which found a bug."""

_SIBLINGS_OF_RARE_KERNELS = 0.07
"""The share of candidates that vary a case which reached a kernel that few cases reach."""

_SIBLINGS_KEEPING_SETTINGS = 0.7
"""The share of siblings that keep the compiler settings of their original."""

_DRAWS_PER_CANDIDATE = 5
"""The most draws that are spent on each candidate that a target needs."""

_DRAWS_FOR_NARROW_FORMAT = 30
"""The most draws for a target whose format has no form for most cases."""


@dataclass(frozen=True)
class DrawnCase:
    """A drawn case with its features, which are computed once and used many times."""

    case: Case
    features: Set[str]


@dataclass(frozen=True)
class _Group:
    """What one group of consecutive case numbers is drawn from, for one target."""

    index: int
    sibling_config: GeneratorConfig
    new_graph_config: GeneratorConfig
    weighted_ops: list[str]
    """Each operator, as often as it should be drawn."""


class Guide:
    """Draws numbered cases for targets.

    A case depends only on the seed, its number, the target's limits and the feedback that is `known` of the
    target. So any job can draw any case.

    With `around`, case 0 is that case and all others are its siblings. `variants` are groups of compiler settings: a
    case gets one from each group, where None leaves the default.
    """

    def __init__(
        self,
        config: GeneratorConfig,
        seed: int,
        feedback: bool,
        around: Case | None = None,
        variants: Sequence[Sequence[Setting | None]] = (),
    ) -> None:
        self._config = config
        self._seed = seed
        self._uses_feedback = feedback
        self._around = around
        self._variants = variants
        self._stream = RecipeStream(seed)
        self._latest_groups: dict[TargetLimits, _Group] = {}

    def draw(self, number: int, limits: TargetLimits, known: Feedback) -> DrawnCase:
        """Draw case `number` for a target. If no candidate is kept, give the one that was most likely to be."""
        if self._around and number == 0:
            return DrawnCase(self._around, features(self._around.graph))
        rng = Random(f"{self._seed}:{number}")
        needed = limits.candidates if self._uses_feedback else 1
        most_draws = _DRAWS_PER_CANDIDATE * limits.candidates
        if limits.has_narrow_format:
            most_draws = _DRAWS_FOR_NARROW_FORMAT
        kept: list[DrawnCase] = []
        rejected: list[tuple[float, DrawnCase]] = []
        for drawn in islice(self._candidates(number, limits, known, rng), most_draws):
            probability = self.acceptance_probability(drawn, known)
            if rng.random() >= probability:
                rejected.append((probability, drawn))
            elif not limits.wants(drawn.case):
                rejected.append((0, drawn))
            else:
                kept.append(drawn)
                if len(kept) == needed:
                    break
        if not kept:
            return max(rejected, key=lambda pair: pair[0])[1]
        if len(kept) == 1:
            return kept[0]
        return max(kept, key=lambda drawn: novelty(drawn.case, drawn.features, known))

    def feedback_changed(self) -> None:
        """Forget the lists of operators that were chosen by older feedback. They would differ from job to job."""
        self._latest_groups.clear()

    def acceptance_probability(self, drawn: DrawnCase, known: Feedback) -> float:
        """The probability with which this run keeps a case for a target. Around a finding, failures are welcome."""
        if not self._uses_feedback:
            return 1.0
        return acceptance_probability(drawn.features, known, avoid_failures=self._around is None)

    def _candidates(self, number: int, limits: TargetLimits, known: Feedback, rng: Random) -> Iterator[DrawnCase]:
        """Draw one candidate after another for case `number`."""
        group = self._group(number // _GROUP_SIZE, limits, known)
        for attempt in range(1000):
            original = self._around
            if original is None and self._uses_feedback:
                original = _case_to_vary(known, rng)
            recipe: Recipe
            if original:
                recipe = partial(draw_sibling, original=original, config=group.sibling_config, ops=group.weighted_ops)
            else:
                recipe = partial(draw_case, config=group.new_graph_config, ops=group.weighted_ops)
            case = self._stream.case(recipe, f"{number}.{attempt}")
            if case is None or (self._around is None and _has_foreign_defect(case, limits.format)):
                continue
            if self._variants and not (original and rng.random() < _SIBLINGS_KEEPING_SETTINGS):
                case = _with_settings(case, map(rng.choice, self._variants))
            yield DrawnCase(case, features(case.graph))
        raise RuntimeError("no valid case in a thousand draws")

    def _group(self, index: int, limits: TargetLimits, known: Feedback) -> _Group:
        """What group `index` is drawn from. The latest answer for each target is cached."""
        group = self._latest_groups.get(limits)
        if group is None or group.index != index:
            group = self._latest_groups[limits] = self._new_group(index, limits, known)
        return group

    def _new_group(self, index: int, limits: TargetLimits, known: Feedback) -> _Group:
        """Choose the operators of a group. With feedback, every other group of a fast target gets only a few."""
        rng = Random(f"{self._seed}:batch {index}")
        config = new_graph_config = limits.narrow(self._config)
        ops = weighted_ops(config)
        if self._uses_feedback:
            ops = _thinned_by_feedback(rng, ops, known)
            if index % 2 and not limits.is_slow:
                ops = _few_of(rng, ops)
                new_graph_config = replace(config, networks=0)
        return _Group(index, sibling_config=config, new_graph_config=new_graph_config, weighted_ops=ops)


def _thinned_by_feedback(rng: Random, ops: list[str], known: Feedback) -> list[str]:
    """Keep each entry of `ops` with its operator's acceptance probability. If none is left, keep all."""
    probabilities = {op: acceptance_probability({op}, known) for op in STRATEGIES}
    return [op for op in ops if rng.random() < probabilities[op]] or ops


def _few_of(rng: Random, ops: list[str]) -> list[str]:
    """Pick up to four of `ops`, and up to three that optimizers rewrite.

    A few operators meet each other, and themselves, far more often than they would among all.
    """
    few = rng.choices(ops, k=rng.randint(1, 4))
    if rewritten := [op for op in ops if op in _OFTEN_REWRITTEN]:
        few += rng.choices(rewritten, k=rng.randint(0, 3))
    return few


def _case_to_vary(known: Feedback, rng: Random) -> Case | None:
    """Now and then, pick a valid case that found a bug or reached a rare kernel. None means: draw a new graph."""
    roll = rng.random()
    if roll < _SIBLINGS_OF_FINDINGS:
        if not known.causes:
            return None
        example = rng.choice(sorted(known.causes.values(), key=lambda example: example.number))
    elif roll < _SIBLINGS_OF_FINDINGS + _SIBLINGS_OF_RARE_KERNELS and known.reached:
        kernels = sorted(known.reached)
        (kernel,) = rng.choices(kernels, weights=[known.kernels[name] ** -2 for name in kernels])
        example = known.reached[kernel]
    else:
        return None
    return None if defect_of(example.case.graph) else example.case


def _has_foreign_defect(case: Case, format: str) -> bool:
    """Whether the case has a planted defect that would not make a file of this format invalid."""
    planted = defect_of(case.graph)
    return planted is not None and planted[1] not in FORMATS[format].defects


def _with_settings(case: Case, settings: Iterable[Setting | None]) -> Case:
    return Case(dataclasses.replace(case.graph, settings=frozenset(filter(None, settings))), case.inputs)
