"""Looks behind a failure that seems to repeat a finding, for another bug in the same operators."""

import time
from collections import Counter
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.explain.replay import predicts
from difftest.results.errors import Stopped
from difftest.store.clues import Clues
from difftest.store.finding import Signature
from difftest.triage.accounting import accounts_for
from difftest.triage.examine import evidence_of, names_of, studied
from difftest.triage.minimizer import Minimizer
from difftest.triage.modes import provisional_signature, signature_so_far
from difftest.triage.registry import Registry
from difftest.triage.target_state import TargetState

_MOST_BEYOND = 3
"""The most findings that a run files behind one signature. Further failures count on the last."""

_POLL_SECONDS = 0.05

_STUDIED_REPEATS = (2, 4, 8, 16, 32, 64)
"""Which repeats of an unexplained finding are searched for an explanation of their own."""


class Beyond:
    """Tells, for one job, which apparent repeats are something else. Each experiment gets `seconds`."""

    def __init__(self, registry: Registry, seconds: float) -> None:
        self._registry, self._seconds = registry, seconds
        self._repeats = Counter[Signature]()
        self._clues: dict[Signature, Clues] = {}

    def clues_on(self, target: str) -> dict[Signature, Clues]:
        """The clues of the run's findings on a target."""
        return {signature: clues for signature, clues in self._registry.clues(target).items() if clues}

    def clues_of(self, signature: Signature, tester: Tester) -> Clues | None:
        """The clues of one finding, or None if it has no folder. If another job is still filing it, wait for that."""
        while signature not in self._clues:
            claimed = self._registry.clues(signature.target)
            if signature not in claimed:
                return None
            if clues := claimed[signature]:
                self._clues[signature] = clues
            elif tester.stopping():
                raise Stopped
            else:
                time.sleep(_POLL_SECONDS)
        return self._clues[signature]

    def search(
        self, state: TargetState, failure: RunResult, signature: Signature
    ) -> tuple[Minimizer, Signature] | None:
        """If the finding with this signature does not account for the failure, minimize it so that this stays so.

        Return the minimizer and the signature to file or count it under. None means that it is a repeat after all.
        """
        own = self.clues_of(signature, state.tester) if evidence_of(failure) else None
        if own is None or not own.is_examined or (own.edits and accounts_for(own, (), failure)):
            return None
        filed = self.clues_on(signature.target)
        is_accounted_for = partial(accounts_for, own, filed.values())
        if not is_accounted_for(failure):
            minimizer = Minimizer(state, failure, lambda result: not is_accounted_for(result))
        elif edits := self._own_explanation(state, failure, signature, filed):
            minimizer = Minimizer(state, failure, partial(_is_predicted_by, edits))
        else:
            return None
        provisional = provisional_signature(minimizer)
        for other, clues in filed.items():
            if other.beyond and other.explains(provisional) and accounts_for(clues, (), failure):
                return minimizer, other
        minimizer.reduce_features(self._seconds)
        for count in range(1, _MOST_BEYOND + 1):
            other = replace(signature_so_far(minimizer), beyond=count)
            earlier = self.clues_of(other, state.tester)
            if earlier is None or accounts_for(earlier, (), failure):
                break
        return minimizer, other

    def _own_explanation(
        self, state: TargetState, failure: RunResult, signature: Signature, filed: Mapping[Signature, Clues]
    ) -> tuple[str, ...]:
        """An unexplained finding predicts nothing. So a repeat is taken for another bug if it has an explanation."""
        self._repeats[signature] += 1
        if self._clues[signature].edits or self._repeats[signature] not in _STUDIED_REPEATS:
            return ()
        found = studied(state.tester, failure, self._seconds)
        edits = names_of(found.hypotheses) if found else ()
        explained = {edit for clues in filed.values() for edit in (*clues.edits, *clues.likely_edits)}
        return edits if explained.isdisjoint(edits) else ()


def _is_predicted_by(edits: tuple[str, ...], result: RunResult) -> bool:
    evidence = evidence_of(result)
    return evidence is not None and predicts(edits, evidence)
