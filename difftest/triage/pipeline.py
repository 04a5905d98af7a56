"""Takes a failed run to a finding on disk, or to one more hit on a finding that is there.

The steps are: minimize as far as needed, identify, confirm in a fresh worker, minimize the rest, diagnose and store.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from difftest.adapters.titles import stored_titles
from difftest.bugs.clues import stated_clues
from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.execution.references import PLAINEST
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.graph import Case
from difftest.results.errors import Stopped
from difftest.results.status import Kind
from difftest.store.clues import Clues
from difftest.store.finding import Finding, Rate, Signature
from difftest.store.findings import StoredFinding
from difftest.triage import evidence
from difftest.triage.accounting import accounts_for
from difftest.triage.baseline import counterpart_of
from difftest.triage.beyond import Beyond
from difftest.triage.diagnosis import curing_ablations, diagnose
from difftest.triage.examine import examine
from difftest.triage.filer import Filer
from difftest.triage.identity import final_signature, signature_of
from difftest.triage.intermittent import Cases, Measurement, unrepeated
from difftest.triage.minimizer import FLAKY_RUNS, Minimizer
from difftest.triage.modes import Mode, provisional_signature
from difftest.triage.target_state import TargetState

_DECIDING_RUNS = 4
"""How many reruns tell whether a failure that minimizing could not confirm is intermittent."""

_MOST_SECONDS_FOR_AN_OPINION = 0.1
"""A target that takes longer for a case is not asked what it does with another target's finding."""


class Hit(NamedTuple):
    """One counted failure: its cause, and the smallest case that was seen to show it."""

    cause: Signature
    case: Case


class Triage:
    """Handles the failures of the targets in the `pool`. The `mode` minimizes them, and the `filer` stores them.

    With `beyond`, a wrong result counts as a repeat only if the finding that it resembles accounts for its values.
    """

    def __init__(self, filer: Filer, pool: TesterPool, mode: Mode, beyond: Beyond | None = None) -> None:
        self.filer, self.stats = filer, filer.stats
        self._pool, self._mode, self._beyond = pool, mode, beyond
        self._states: dict[Tester, TargetState] = {}

    def state_of(self, tester: Tester) -> TargetState:
        if tester not in self._states:
            self._states[tester] = TargetState(tester, counterpart_of(tester, self.stats.baseline, self._pool))
        return self._states[tester]

    def rechecked_finding(self, tester: Tester, kind: Kind | None) -> Finding | None:
        """The stored finding whose case is being run again, if it is of this target and kind. See `RecheckTriage`."""
        return None

    def handle(self, tester: Tester, failure: RunResult, origin: str, layers: RunResult | None = None) -> Hit | None:
        """File a failure, or count it on a finding that is there. `layers` is the case's run by layers, if any.

        Return None if it is not reported: it shows only with the inner tensors as outputs, the device was down when it
        was run again, or the run ended first.
        """
        state = self.state_of(tester)
        try:
            # Minimizing a failure that came by chance would take long, and lead anywhere.
            if state.is_flaky(failure) or tester.target.device:
                reruns = FLAKY_RUNS if state.is_flaky(failure) else 1
                if by_chance := unrepeated(tester, failure, reruns):
                    return self._intermittent(state, by_chance, origin)
            if hit := self._steady(state, failure, layers, origin):
                return hit
            if by_chance := unrepeated(tester, failure, _DECIDING_RUNS):
                return self._intermittent(state, by_chance, origin)
            if failure.layered or not Minimizer(state, failure).confirm(failure.prepared):
                return None
            # The failure is steady, so its minimizing was led astray by one that is not.
            state.note_flaky(failure)
            return self._steady(state, failure, layers, origin) or self._unreduced(Minimizer(state, failure), origin)
        except Stopped:
            if failure.layered or state.is_baseline:
                raise
            return None

    def _intermittent(self, state: TargetState, failure: RunResult, origin: str) -> Hit:
        """File or count a failure that came by chance."""
        state.note_flaky(failure)

        def measure(failure: RunResult) -> tuple[Cases, Rate]:
            return Measurement(state.tester, failure, seconds=2 * self._mode.time_budget).run()

        return Hit(self.filer.file_intermittent(state.tester, failure, origin, measure), failure.case)

    def _steady(self, state: TargetState, failure: RunResult, layers: RunResult | None, origin: str) -> Hit | None:
        """Minimize and file a failure. Return None if the minimized case does not fail in a fresh worker."""
        minimizer = Minimizer(state, failure)
        try:
            minimizer.locate(layers)
            if minimizer.best is None:
                return None
            signature = replace(self._mode.identify(minimizer), differs=minimizer.differs)
            hit = Hit(signature, minimizer.best.case)
            if state.is_baseline and not minimizer.differs:  # it is filed under the target that fails too
                return hit
            if signature not in self.stats.hits:
                kept = minimizer.best if self._mode.reduces or failure.layered else failure
                if not minimizer.settle_on(kept.prepared):
                    return None
                self.filer.claim(state.tester, signature, lambda: self._file(minimizer, signature, origin))
        except Stopped:
            if not _stands_when_cut_short(state, minimizer):
                raise
            return self._unreduced(minimizer, origin)
        self.filer.count(state.tester, self._past_known_bug(state, minimizer, signature, origin) or signature)
        return hit

    def _past_known_bug(
        self, state: TargetState, first: Minimizer, signature: Signature, origin: str
    ) -> Signature | None:
        """File the failure apart if its finding does not account for it, and return the signature that it then has."""
        if self._beyond is None or first.best is None:
            return None
        with suppress(Stopped):
            if not self._mode.reduces:
                return self._past_corpus(state.tester, first.best, signature, origin)
            if first.with_fewest_nodes and (found := self._beyond.search(state, first.with_fewest_nodes, signature)):
                minimizer, other = found
                if other in self.stats.hits:
                    return other
                if minimizer.best and minimizer.settle_on(minimizer.best.prepared):
                    return self.filer.claim(state.tester, other, lambda: self._file(minimizer, other, origin))
        return None

    def _past_corpus(self, tester: Tester, failure: RunResult, signature: Signature, origin: str) -> Signature | None:
        """Without minimizing, the run has no explanations of its own. So a repeat is held to those of the corpus."""
        assert self._beyond
        clues = self._beyond.clues_of(signature, tester) if failure.verdict else None
        if not (clues and self.filer.corpus and self.filer.corpus.hides(clues, failure)):
            return None
        other = replace(signature, beyond=1)
        return self.filer.claim(tester, other, lambda: self.filer.write_unreduced(tester, failure, other, origin))

    def _unreduced(self, minimizer: Minimizer, origin: str) -> Hit:
        """File or count a failure whose minimizing could not be finished."""
        tester, best, provisional = minimizer.tester, minimizer.best, provisional_signature(minimizer)
        assert best

        def file() -> Finding:
            return self.filer.write_unreduced(tester, best, replace(provisional, needs=()), origin)

        signature = self.filer.claim(tester, provisional, file, provisional=True)
        self.filer.count(tester, signature)
        return Hit(signature, best.case)

    def _file(self, minimizer: Minimizer, signature: Signature, origin: str) -> Finding:
        """Finish minimizing a new failure, and write its folder, unless a stored finding turns out to show it."""
        tester, start = minimizer.tester, minimizer.best
        assert start
        examined: set[str] = set()
        try:
            if existing := self._existing_finding(minimizer, signature, examined):
                return existing
            if not self._mode.reduces:
                return self.filer.write_unreduced(tester, start, signature, origin)
            self._mode.finish(minimizer, signature)
            assert minimizer.best
            smallest = minimizer.confirm(minimizer.best.prepared)
            failure = smallest or start
            cures = curing_ablations(tester, failure)
            cause = final_signature(tester, failure)
            if existing := self._existing_finding(minimizer, cause, examined):
                return existing
            diagnosis = diagnose(tester, failure, start, cause.error_pattern, cures, self._second_opinions(tester))
            if diagnosis.reproduced < diagnosis.runs:
                self.state_of(tester).note_flaky(failure)
            experiments = partial(
                examine,
                tester,
                failure,
                pool=self._pool,
                seconds=self._mode.time_budget,
                others=self._clues_of(tester),
                drawn=start.case,
            )
            draft = self.filer.draft(
                tester, failure, cause, origin, reduced=smallest is not None, diagnosis=diagnosis, examine=experiments
            )
            while True:  # another job or run may come to the same cause meanwhile
                found = self.filer.registry.write(*draft, examined)
                if found := found or self._existing_finding(minimizer, cause, examined):
                    return found
        except Stopped:
            return self.filer.write_unreduced(tester, start, signature, origin)

    def _existing_finding(self, minimizer: Minimizer, signature: Signature, examined: set[str]) -> Finding | None:
        """Return a finding of this or an earlier run that shows the same failure. Folders tried go into `examined`."""
        for other, finding in self.stats.filed.items():
            if finding.id == signature.id and other.differs == minimizer.differs and self._covers(finding, minimizer):
                return finding
        for stored in self.filer.registry.earlier(signature.id):
            examined.add(stored.finding.path)
            earlier = self._if_it_still_fails(stored, minimizer)
            if earlier and self._covers(earlier, minimizer):
                return earlier
        return None

    def _if_it_still_fails(self, stored: StoredFinding, minimizer: Minimizer) -> Finding | None:
        """Return a stored finding with its clues, if it is as good as a new one and its case fails as it did."""
        finding, tester = stored.finding, minimizer.tester
        if finding.private and not self.filer.private:  # `file` and `merge` would skip it
            return None
        if finding.version != tester.version or (self._mode.reduces and not finding.reduced):
            return None
        rerun = Minimizer(self.state_of(tester), minimizer.best or minimizer.failure).confirm(
            PreparedCase(stored.case, stored.models)
        )
        if rerun is None:
            return None
        error = evidence.max_error(evidence.gather(tester, rerun))
        if error and finding.max_error and not 0.5 <= error / finding.max_error <= 2:
            return None
        if finding.clues and (finding.clues.is_examined or not self._mode.reduces):
            return finding
        clues = stated_clues(replace(finding, title=rerun.title), stored.case.graph)
        if self._mode.reduces:
            clues = examine(tester, rerun, clues, self._pool, self._mode.time_budget).clues
        return replace(finding, clues=clues)

    def _clues_of(self, tester: Tester) -> list[Clues]:
        """Those of the run's findings on this target so far."""
        return list(self._beyond.clues_on(tester.target.name).values()) if self._beyond else []

    def _covers(self, finding: Finding, minimizer: Minimizer) -> bool:
        """Whether a finding with the failure's id also accounts for its values."""
        if not (self._beyond and finding.clues and finding.clues.is_examined and minimizer.best):
            return True
        return accounts_for(finding.clues, self._clues_of(minimizer.tester), minimizer.best)

    def _second_opinions(self, tester: Tester) -> Iterator[Tester]:
        """The other targets on which a new finding is run: the plainest of each format, and the run's quick ones."""
        for name in PLAINEST.values():
            if name not in self._pool.testers:
                yield self._pool.built_in(name)
        for name, other in self._pool.testers.items():
            is_quick = 0 < other.seconds_per_run < _MOST_SECONDS_FOR_AN_OPINION
            if other is not tester and (is_quick or name in PLAINEST.values()):
                yield other


class RecheckTriage(Triage):
    """For `check` of a stored finding. If its case fails as it did, that counts on the finding, with no new folder."""

    def __init__(self, filer: Filer, pool: TesterPool, mode: Mode, finding: Finding) -> None:
        super().__init__(filer, pool, mode)
        self._finding = finding

    def rechecked_finding(self, tester: Tester, kind: Kind | None) -> Finding | None:
        return self._finding if (self._finding.target, self._finding.kind) == (tester.target.name, kind) else None

    def handle(self, tester: Tester, failure: RunResult, origin: str, layers: RunResult | None = None) -> Hit | None:
        finding = self.rechecked_finding(tester, failure.kind)
        if finding is None or finding.title not in stored_titles(failure.outcome):
            return super().handle(tester, failure, origin, layers)
        signature = replace(signature_of(tester.target, failure), differs=self.state_of(tester).differs(failure))
        self.stats.filed[signature] = finding
        self.stats.hits[signature] = 1
        return Hit(signature, failure.case)


def _stands_when_cut_short(state: TargetState, minimizer: Minimizer) -> bool:
    """Whether a failure is certain enough to be filed, although the run ended while it was being minimized."""
    failure = minimizer.failure
    if minimizer.best is None or (state.is_baseline and not minimizer.differs):
        return False
    if minimizer.best is failure and failure.kind == Kind.CRASH:  # whatever ends the run may have killed the worker
        return False
    may_be_chance = state.tester.target.device or state.is_flaky(failure)
    return minimizer.confirmed or not may_be_chance
