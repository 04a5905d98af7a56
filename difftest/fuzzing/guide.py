"""Chooses the case to draw for a target, by what is known of it."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from random import Random

from msgspec.structs import replace

from difftest.features import features
from difftest.formats import CHANNELS_FIRST, encode, operators
from difftest.formats.defects import DEFECTS, defect_of
from difftest.fuzzing.feedback import Feedback
from difftest.fuzzing.learning import appeal, novelty
from difftest.generators.config import GeneratorConfig
from difftest.generators.siblings import draw_sibling
from difftest.generators.strategies import STRATEGIES, draw_case, weighted_ops
from difftest.generators.stream import Recipe, RecipeStream
from difftest.graph import Case, Setting
from difftest.npu.hardware import Hardware
from difftest.npu.verify import verify
from difftest.results.errors import Unsupported

_BATCH = 16
"""Every other run of so many case numbers shares one random subset of the operators."""

_NEIGHBOURS = ["pad", "transpose", "reshape", "concatenation", "split", "relu", "clip", "quantize", "dequantize"]
"""Optimizers rewrite these, next to anything."""

_SIBLINGS_OF_FINDINGS, _SIBLINGS_OF_RARE = 0.04, 0.07
_LIMITS = ("max_kernel", "max_stride", "max_dimension")
_DRAWS = 5
"""For each case that a target may choose among."""


@dataclass(frozen=True, eq=False)
class Capabilities:
    """What is known of a target before anything is drawn. A slow one takes the most novel of several `choices`.

    `hardware` is the profile that it follows, if it does.
    """

    format: str
    lacks: tuple[str, ...] = ()
    choices: int = 1
    hardware: Hardware | None = None

    @property
    def is_narrow(self) -> bool:
        """Whether its format has no form for most cases."""
        return len(operators(self.format)) < len(STRATEGIES)

    def wants(self, case: Case) -> bool:
        """Worth asking only where a refusal costs much, or can be foreseen."""
        if self.hardware:
            problems = verify(case.graph, self.hardware)
            return all(p.severity == "warning" for p in problems) and len({p.node for p in problems}) < len(
                case.graph.nodes
            )
        with suppress(Unsupported):
            return (self.choices == 1 and not self.is_narrow) or bool(encode(case.graph, self.format))
        return False


@dataclass(frozen=True)
class Drawn:
    case: Case
    features: Set[str]


def narrowed(mix: GeneratorConfig, taker: Capabilities) -> GeneratorConfig:
    """Without what the target cannot take, unless nothing else was asked for."""
    portable, lacks = mix.portable if taker.format == "onnx" else 1.0, set(taker.lacks)
    if hardware := taker.hardware:
        lacks |= {"int8", "uint8", "int16", "uint16"} - set(hardware.types)
        limits = {key: min(getattr(mix, key), limit) for key in _LIMITS if (limit := getattr(hardware, key))}
        ops = tuple(op for op in mix.ops or STRATEGIES if op not in hardware.missing_ops)
        mix = replace(mix, ops=ops or mix.ops, **limits)
    types = [dtype.replace("uint16", "int16") if portable == 1 else dtype for dtype in mix.types]
    kept = tuple(asked for asked, dtype in zip(mix.types, types) if dtype not in lacks)
    # In the other order an exporter wraps each spatial node in transposes, and those keep it from fusing.
    first = (mix.channels_first + CHANNELS_FIRST.get(taker.format, mix.channels_first)) / 2
    if not set(written := operators(taker.format)).issuperset(mix.ops or STRATEGIES):
        mix = replace(mix, ops=tuple(op for op in mix.ops or STRATEGIES if op in written) or mix.ops)
    return replace(
        mix,
        channels_first=first,
        types=kept or mix.types,
        portable=portable,
        invalid=mix.invalid * any(taker.format in defect.formats for defect in DEFECTS.values()),
    )


class Guide:
    """A case depends on the seed, its number, its taker and what is `known` of that, and on nothing else.

    With `around`, case 0 is that case, and all others are its siblings. Each case also gets one setting from each group
    of `variants`, where None is the default.
    """

    def __init__(
        self,
        mix: GeneratorConfig,
        seed: int,
        feedback: bool,
        around: Case | None = None,
        variants: Sequence[Sequence[Setting | None]] = (),
    ) -> None:
        self._variants = variants
        self._mix, self._seed, self._feedback, self._around = mix, seed, feedback, around
        self._stream = RecipeStream(seed)
        self._subsets: dict[Capabilities, tuple[int, GeneratorConfig, GeneratorConfig, list[str]]] = {}

    def draw(self, number: int, taker: Capabilities, known: Feedback) -> Drawn:
        if self._around and number == 0:
            return Drawn(self._around, features(self._around.graph))
        rng = Random(f"{self._seed}:{number}")
        kept, spare = list[Drawn](), list[tuple[float, Drawn]]()
        for drawn in islice(
            self._candidates(number, taker, known, rng), _DRAWS * (6 if taker.is_narrow else taker.choices)
        ):
            share = self.appeal(drawn, known)
            if rng.random() < share:
                if taker.wants(drawn.case):
                    kept.append(drawn)
                else:
                    share = 0
            if len(kept) == (taker.choices if self._feedback else 1):
                break
            spare.append((share, drawn))
        if len(kept) > 1:
            return max(kept, key=lambda drawn: novelty(drawn.case, drawn.features, known))
        return kept[0] if kept else max(spare, key=lambda pair: pair[0])[1]

    def reconsider(self) -> None:
        """After more has become known. Choices that rest on the old state would differ from job to job."""
        self._subsets.clear()

    def appeal(self, drawn: Drawn, known: Feedback) -> float:
        """Around a finding, failing cases are the ones that are wanted."""
        return appeal(drawn.features, known, shun_failures=self._around is None) if self._feedback else 1.0

    def _candidates(self, number: int, taker: Capabilities, known: Feedback, rng: Random) -> Iterator[Drawn]:
        whole, mix, weighted = self._subset(number // _BATCH, taker, known)
        for attempt in range(1000):
            parent = self._around or (self._parent(known, rng) if self._feedback else None)
            case = self._stream.case(_recipe(parent, whole if parent else mix, weighted), f"{number}.{attempt}")
            defect = case and defect_of(case.graph)
            if case and (not defect or taker.format in DEFECTS[defect[1]].formats or self._around):
                if self._variants and not (parent and rng.random() < 0.7):
                    case = _with_variants(case, map(rng.choice, self._variants))
                yield Drawn(case, features(case.graph))
        raise RuntimeError("no valid case in a thousand draws")

    def _parent(self, known: Feedback, rng: Random) -> Case | None:
        """Now and then a finding, or a case that reached a kernel which few do."""
        roll = rng.random()
        if roll < _SIBLINGS_OF_FINDINGS:
            seeds = sorted(known.causes.values(), key=lambda seed: seed[0])
            parent = rng.choice(seeds)[1] if seeds else None
        elif roll < _SIBLINGS_OF_FINDINGS + _SIBLINGS_OF_RARE and (names := sorted(known.reached)):
            parent = known.reached[rng.choices(names, [known.kernels[name] ** -2 for name in names])[0]][1]
        else:
            return None
        return None if parent is None or defect_of(parent.graph) else parent

    def _subset(
        self, batch: int, taker: Capabilities, known: Feedback
    ) -> tuple[GeneratorConfig, GeneratorConfig, list[str]]:
        """Few operators at a time meet each other, and themselves, far more often than all do."""
        if self._subsets.get(taker, (None,))[0] != batch:
            rng, whole = Random(f"{self._seed}:batch {batch}"), (mix := narrowed(self._mix, taker))
            weighted = weighted_ops(mix)
            if self._feedback:
                weighted = _by_appeal(rng, weighted, known)
                if batch % 2 and taker.choices == 1:
                    neighbours = [op for op in weighted if op in _NEIGHBOURS]
                    weighted = rng.choices(weighted, k=rng.randint(1, 4))
                    weighted += rng.choices(neighbours, k=rng.randint(0, 3)) if neighbours else []
                    mix = replace(mix, networks=0)
            self._subsets[taker] = batch, whole, mix, weighted
        return self._subsets[taker][1:]


def _with_variants(case: Case, settings: Iterable[Setting | None]) -> Case:
    return Case(dataclasses.replace(case.graph, settings=frozenset(filter(None, settings))), case.inputs)


def _recipe(parent: Case | None, mix: GeneratorConfig, weighted: Sequence[str]) -> Recipe:
    return lambda choose: draw_sibling(choose, parent, mix, weighted) if parent else draw_case(choose, mix, weighted)


def _by_appeal(rng: Random, weighted: list[str], known: Feedback) -> list[str]:
    shares = {op: appeal({op}, known) for op in STRATEGIES}
    return [op for op in weighted if rng.random() < shares[op]] or weighted
