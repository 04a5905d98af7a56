"""From an alarm to a finding on disk, or to one more hit on a known one."""

import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from msgspec import structs

from difftest.adapters.titles import MEMORY_CORRUPTION, stored_titles
from difftest.artifacts.folder import render
from difftest.execution.pool import Peers
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import CaseResult, RunResult
from difftest.execution.tester import Tester
from difftest.features import removable_features
from difftest.graph import Case
from difftest.results.errors import Stopped
from difftest.results.status import Kind
from difftest.runs.stats import RunStats
from difftest.store.finding import INTERMITTENT, Diagnosis, Finding, Rate, Signature
from difftest.triage import evidence
from difftest.triage.diagnosis import diagnose
from difftest.triage.identity import cause_of, signature_of
from difftest.triage.intermittent import Cases, Measurement, unrepeated
from difftest.triage.minimizer import FLAKY_RUNS, Minimizer
from difftest.triage.registry import Registry

_DOUBT_EVERY, _IN_FULL_EVERY = 3, 24
"""Lest a known cause hide another, one in so many repeats has its needs found anew, and one is reduced in full."""

_DECIDING_RUNS = 4
"""So many reruns tell whether an alarm that reduction could not confirm is intermittent."""

_UNREDUCED_SECONDS = 5.0
"""Stands for the allowance in measuring an intermittent failure, where nothing is reduced."""


class Hit(NamedTuple):
    """A failure's cause, and the smallest case that was seen to show it."""

    cause: Signature
    witness: Case


@dataclass
class Triage:
    """`time_budget` is the time that one finding's details may take to reduce, or None to reduce nothing.

    `replayed` is the finding whose own case is being run: if that fails as before, it needs no second folder.

    In `one_model` there are few failures, and the user wants each cause, so no folder of an earlier run stands in for
    one. `known` holds the causes that may stand for a failure which has all that they need. The cases are `private` if
    they come from a user's model.
    """

    registry: Registry
    stats: RunStats
    pool: Peers
    stopping: Callable[[], bool]
    time_budget: float | None
    private: bool
    replayed: Finding | None = None
    one_model: bool = False
    known: Callable[[str], Collection[Signature]] | None = None

    def handle(self, tester: Tester, case_result: CaseResult, origin: str) -> Hit | None:
        """File an alarm, or count it on a finding that is there.

        Return None if it is not reported: it shows only with the target's intermediate values exposed, the device was
        down when it was run again, or the run ended first.
        """
        alarm = case_result.failure
        assert alarm
        known = self.replayed
        is_alike = known and (known.target, known.kind) == (tester.target.name, alarm.kind)
        if known and is_alike and known.title in stored_titles(alarm.outcome):
            replayed = replace(signature_of(tester.target, alarm), differs=self._search(tester, alarm).contrasts(alarm))
            self.stats.filed[replayed], self.stats.hits[replayed] = known, 1
            return Hit(replayed, alarm.case)
        try:
            is_flaky = alarm.kind in tester.flaky
            # Reducing a failure that came by chance would take long, and lead anywhere.
            if (is_flaky or tester.board) and (failure := unrepeated(tester, alarm, FLAKY_RUNS if is_flaky else 1)):
                return self._intermittent(tester, failure, origin)
            if hit := self._steady(tester, alarm, case_result.layers, origin):
                return hit
            if failure := unrepeated(tester, alarm, _DECIDING_RUNS):
                return self._intermittent(tester, failure, origin)
            if alarm.layered or not self._search(tester, alarm).confirm(alarm.prepared):
                return None
            # The alarm is steady, so its reduction was led astray by a failure that is not.
            _note_flaky(tester, alarm)
            hit = self._steady(tester, alarm, case_result.layers, origin)
            return hit or self._unreduced(tester, self._search(tester, alarm), origin)
        except Stopped:
            if alarm.layered or tester.target.name == self.pool.baseline:
                raise
            return None

    def _search(self, tester: Tester, alarm: RunResult) -> Minimizer:
        return Minimizer(
            tester, alarm, self.stopping, self.pool.contrast(tester), tester.target.name == self.pool.baseline
        )

    def _steady(self, tester: Tester, alarm: RunResult, layers: RunResult | None, origin: str) -> Hit | None:
        """Reduce and file a failure. Return None if no case that it comes down to fails in a fresh worker."""
        search, is_baseline = self._search(tester, alarm), tester.target.name == self.pool.baseline
        try:
            signature = self._identify(tester, search, alarm, layers)
            if signature is None or search.best is None:
                return None
            witness, signature = search.best.case, replace(signature, differs=search.differs)
            if is_baseline and not search.differs:  # it is filed under the target that fails too
                return Hit(signature, witness)
            if signature not in self.stats.hits:
                keep_whole = self.time_budget is None and not alarm.layered
                search.best = search.confirm((alarm if keep_whole else search.best).prepared)
                if search.best is None:
                    return None
                self._claim(signature, lambda: self._file(tester, search, signature, origin))
        except Stopped:
            if search.best is None or (is_baseline and not search.differs):
                raise
            if search.best is alarm and alarm.kind == Kind.CRASH:  # whatever ends the run may have killed the worker
                raise
            if (tester.board or alarm.kind in tester.flaky) and not search.confirmed:
                raise
            return self._unreduced(tester, search, origin)
        self.stats.hit(signature, tester.machine.cpu)
        return Hit(signature, witness)

    def _unreduced(self, tester: Tester, search: Minimizer, origin: str) -> Hit:
        best, rough = search.best, self._rough(tester, search)
        assert best
        signature = self._claim(
            rough, lambda: self.write(tester, best, replace(rough, needs=()), origin, reduced=False), rough=True
        )
        self.stats.hit(signature, tester.machine.cpu)
        return Hit(signature, best.case)

    def _claim(self, signature: Signature, file: Callable[[], Finding], rough: bool = False) -> Signature:
        """Call `file`, unless the failure is claimed already. Return the signature under which it counts.

        If filing raises, the claim is given back, so that the failure is filed when it is next met.
        """
        if claimed := self.registry.claim(signature, rough):
            return claimed
        try:
            self.stats.filed[signature] = file()
        except Exception:
            self.registry.release(signature)
            raise
        return signature

    def _intermittent(self, tester: Tester, failure: RunResult, origin: str) -> Hit:
        _note_flaky(tester, failure)
        seconds = 2 * (self.time_budget or _UNREDUCED_SECONDS)
        return self.count_intermittent(
            tester, failure, origin, lambda result: Measurement(tester, result, self.stopping, seconds).run()
        )

    def count_intermittent(
        self, tester: Tester, failure: RunResult, origin: str, measure: Callable[[RunResult], tuple[Cases, Rate]]
    ) -> Hit:
        """File or count a failure that a rerun did not show. All with the same kind and error text are one finding.

        `measure` gives the preceding cases to keep and the rate. It is called only if a folder is to be written.
        """
        assert failure.kind
        differs = self.pool.baseline not in (None, tester.target.name)
        signature = Signature(tester.target.name, failure.kind, failure.title, (), (INTERMITTENT,), differs=differs)

        def file() -> Finding:
            for stored in () if self.one_model else self.registry.earlier(signature.id):
                is_less_public = stored.finding.private and not (self.private or _holds_canary(tester, failure))
                if stored.finding.version == tester.supervisor.version and not is_less_public:
                    return stored.finding
            before, rate = measure(failure)
            return self.write(tester, replace(failure, before=before), signature, origin, reduced=False, rate=rate)

        if signature not in self.stats.hits:
            self._claim(signature, file)
        self.stats.hit(signature, tester.machine.cpu)
        return Hit(signature, failure.case)

    def _identify(
        self, tester: Tester, search: Minimizer, alarm: RunResult, layers: RunResult | None
    ) -> Signature | None:
        """As few runs as it takes to tell a repeat from something new."""
        search.locate(layers)
        if search.best is None:
            return None
        signature = replace(signature_of(tester.target, search.best), differs=search.differs)
        causes = self.known(tester.target.name) if self.known else ()
        if not signature.ops and (signature in causes or self.time_budget is None or not self.known):
            return signature
        if self.time_budget is None:
            verdict = search.best.verdict
            guilty = (search.best.case.graph.producers[verdict.violations[0].tensor].op,) if verdict else ()
            return replace(signature, ops=guilty, needs=signature.needs if alarm.prepared.defect else (), habit="")
        search.reduce_nodes()
        rough = self._rough(tester, search)
        repeated = [cause for cause in causes if cause.explains(rough) and cause.ops == rough.ops]
        lot = zlib.crc32(b"".join(x.tobytes() for x in alarm.case.inputs.values()))
        if repeated and lot % _DOUBT_EVERY:
            return min(repeated, key=lambda cause: (len(cause.needs), cause.id, cause.in_full))
        in_full = bool(repeated and search.best.verdict) and lot % _IN_FULL_EVERY == 0
        search.reduce_marks(self.time_budget)
        if in_full:
            search.reduce_details(self.time_budget)
            search.reduce_operator(self.time_budget)
        return replace(signature_of(tester.target, search.best), in_full=in_full)

    def _rough(self, tester: Tester, search: Minimizer) -> Signature:
        """With all that the case has, not only what it needs."""
        assert search.best
        signature = replace(signature_of(tester.target, search.best), differs=search.differs)
        return (
            replace(signature, needs=tuple(sorted(removable_features(search.best.case.graph))))
            if signature.ops
            else signature
        )

    def _file(self, tester: Tester, search: Minimizer, signature: Signature, origin: str) -> Finding:
        rough = search.best
        assert rough
        examined = set[str]()
        try:
            if earlier := self._still_failing(tester, search, signature, examined):
                return earlier
            if self.time_budget is None:
                return self.write(tester, rough, signature, origin, reduced=False)
            if not (signature.ops or self.known):
                search.reduce_nodes()
            search.reduce_details(self.time_budget)
            if not self.one_model:  # a user wants to see the operator that their model has
                search.reduce_operator(self.time_budget)
            assert search.best
            small = search.confirm(search.best.prepared)
            result = small or rough
            cause = cause_of(tester, result)
            if earlier := self._still_failing(tester, search, cause, examined):
                return earlier
            diagnosis = diagnose(tester, result, rough, cause, self.pool.others(tester))
            if diagnosis.reproduced < diagnosis.runs:
                _note_flaky(tester, result)
            papers = self._papers(tester, result, cause, origin, small is not None, diagnosis)
            while True:  # another job or run may come to the same cause meanwhile
                found = self.registry.write(*papers, None if self.one_model else examined)
                if found := found or self._still_failing(tester, search, cause, examined):
                    return found
        except Stopped:
            return self.write(tester, rough, signature, origin, reduced=False)

    def _still_failing(
        self, tester: Tester, search: Minimizer, signature: Signature, examined: set[str]
    ) -> Finding | None:
        """A folder of this or an earlier run that shows the same failure, and so saves reducing it again."""
        for other, finding in self.stats.filed.items():
            if finding.id == signature.id and other.differs == search.differs:
                return finding
        for stored in () if self.one_model else self.registry.earlier(signature.id):
            examined.add(stored.finding.path)
            if stored.finding.private and not self.private:  # `file` and `merge` would skip it
                continue
            usable = stored.finding.version == tester.supervisor.version and (
                stored.finding.reduced or self.time_budget is None
            )
            if usable and search.confirm(PreparedCase(stored.case, stored.models)):
                return stored.finding
        return None

    def write(
        self,
        tester: Tester,
        result: RunResult,
        signature: Signature,
        origin: str,
        reduced: bool,
        rate: Rate | None = None,
    ) -> Finding:
        finding = self.registry.write(*self._papers(tester, result, signature, origin, reduced, None, rate), None)
        assert finding
        return finding

    def _papers(
        self,
        tester: Tester,
        result: RunResult,
        signature: Signature,
        origin: str,
        reduced: bool,
        diagnosis: Diagnosis | None,
        rate: Rate | None = None,
    ) -> tuple[Finding, Case, dict[str, bytes]]:
        proof = evidence.gather(tester, result)
        finding = evidence.describe(tester, result, proof, signature, origin, reduced)
        holds_canary = rate and _holds_canary(tester, result)
        finding = structs.replace(finding, diagnosis=diagnosis, rate=rate, private=bool(self.private or holds_canary))
        return finding, proof.case, render(finding, proof)


def _holds_canary(tester: Tester, result: RunResult) -> bool:
    """Whether the user's own canary model is among the cases that ran before the trial."""
    return tester.board is not None and any(tester.board.is_users_canary(each.case) for each in result.before)


def _note_flaky(tester: Tester, failure: RunResult) -> None:
    """Have later failures of this kind rerun more often, before and while they are reduced.

    Hangs take too long for that. Corrupted memory crashes a runtime by chance, yet has a cause that reduction finds.
    """
    if failure.kind != Kind.TIMEOUT and (tester.board or failure.title != MEMORY_CORRUPTION):
        tester.flaky.add(failure.kind)
