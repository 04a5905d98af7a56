"""How far a failure is minimized. Each command chooses one of these modes.

Minimizing has two phases. `identify` runs for every failure, and does as little as it takes to tell a repeat from
something new. `finish` runs only for a new failure, which is to be filed.
"""

import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from difftest.features import removable_features
from difftest.reduce.reducer import TIME_BUDGET
from difftest.store.finding import Signature
from difftest.triage.identity import signature_of
from difftest.triage.minimizer import Minimizer

_RECHECK_EVERY, _IN_FULL_EVERY = 3, 24
"""A known cause could hide another. So one apparent repeat in 3 has its features minimized, and one in 24 all of it."""


class Mode(Protocol):
    """A way to minimize failures."""

    @property
    def reduces(self) -> bool:
        """Whether findings are minimized at all."""

    @property
    def time_budget(self) -> float:
        """The seconds that one step of minimizing may take. Measuring an intermittent failure gets twice that."""

    def identify(self, minimizer: Minimizer) -> Signature:
        """Return the signature by which this failure is counted."""

    def finish(self, minimizer: Minimizer, signature: Signature) -> None:
        """Minimize the rest of the way."""


class KeepAsDrawn:
    """For `fuzz --no-reduce`. Nothing is minimized, and a wrong result is known by the first wrong operator alone."""

    reduces = False
    time_budget = 5.0

    def identify(self, minimizer: Minimizer) -> Signature:
        signature, best = signature_so_far(minimizer), minimizer.best
        assert best
        if not signature.ops:
            return signature
        wrong_ops: tuple[str, ...] = ()
        if best.verdict:
            wrong_ops = (best.case.graph.producers[best.verdict.violations[0].tensor].op,)
        needs = signature.needs if minimizer.failure.prepared.defect else ()
        return replace(signature, ops=wrong_ops, needs=needs, error_pattern="")

    def finish(self, minimizer: Minimizer, signature: Signature) -> None:
        pass


class MinimizeModel:
    """For `check`. Every failure is minimized, and keeps its operator: users want to see the one in their model."""

    reduces = True
    time_budget = TIME_BUDGET

    def identify(self, minimizer: Minimizer) -> Signature:
        signature = signature_so_far(minimizer)
        if not signature.ops:  # the error's text names the cause
            return signature
        minimizer.reduce_nodes()
        minimizer.reduce_features(self.time_budget)
        return signature_so_far(minimizer)

    def finish(self, minimizer: Minimizer, signature: Signature) -> None:
        if not signature.ops:
            minimizer.reduce_nodes()
        minimizer.reduce_details(self.time_budget)


@dataclass(frozen=True)
class MinimizeNew:
    """For `fuzz`, where most failures are repeats. One that looks like a known cause is mostly not minimized again."""

    time_budget: float = TIME_BUDGET

    known_causes: Callable[[str], Collection[Signature]] = lambda target: ()
    """Gives the signatures that the run has met on the target of this name."""

    reduces = True

    def identify(self, minimizer: Minimizer) -> Signature:
        known = self.known_causes(minimizer.tester.target.name)
        signature = signature_so_far(minimizer)
        if not signature.ops and signature in known:
            return signature
        minimizer.reduce_nodes()
        provisional = provisional_signature(minimizer)
        matches = [cause for cause in known if cause.explains(provisional) and cause.ops == provisional.ops]
        # The inputs decide which repeats get a second look, so that a seed gives the same run every time.
        checksum = zlib.crc32(b"".join(x.tobytes() for x in minimizer.failure.case.inputs.values()))
        if matches and checksum % _RECHECK_EVERY:
            return min(matches, key=lambda cause: (len(cause.needs), cause.id, cause.in_full))
        assert minimizer.best
        in_full = bool(matches and minimizer.best.verdict) and checksum % _IN_FULL_EVERY == 0
        minimizer.reduce_features(self.time_budget)
        if in_full:
            self.finish(minimizer, signature)
        return replace(signature_so_far(minimizer), in_full=in_full)

    def finish(self, minimizer: Minimizer, signature: Signature) -> None:
        minimizer.reduce_details(self.time_budget)
        minimizer.reduce_operator(self.time_budget)


def signature_so_far(minimizer: Minimizer) -> Signature:
    """The signature of the smallest case so far."""
    assert minimizer.best
    return replace(signature_of(minimizer.tester.target, minimizer.best), differs=minimizer.differs)


def provisional_signature(minimizer: Minimizer) -> Signature:
    """The signature of a case whose features are not minimized. It lists all that the case has, needed or not."""
    assert minimizer.best
    signature = signature_so_far(minimizer)
    if not signature.ops:
        return signature
    return replace(signature, needs=tuple(sorted(removable_features(minimizer.best.case.graph))))
