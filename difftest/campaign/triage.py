"""From an alarm to a finding on disk, or to one more hit on a known one."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from msgspec import structs

from difftest.adapters.titles import MEMORY_CORRUPTION, stored_titles
from difftest.campaign import evidence
from difftest.campaign.bench import Bench
from difftest.campaign.causes import cause_of, signature_of
from difftest.campaign.desk import Desk
from difftest.campaign.diagnosis import diagnose
from difftest.campaign.intermittent import Cases, Measurement, unrepeated
from difftest.campaign.parent import Parent
from difftest.campaign.peers import Peers
from difftest.campaign.search import FLAKY_RUNS, Search
from difftest.campaign.subject import Subject
from difftest.campaign.trial import Examination, Trial
from difftest.features import marks
from difftest.graph import Case
from difftest.reports.folder import render
from difftest.results.errors import Stopped
from difftest.results.experience import Experience
from difftest.results.finding import INTERMITTENT, Diagnosis, Finding, Rate, Signature
from difftest.results.outcome import Kind
from difftest.results.tally import Tally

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
    """`allowance` is the time that one finding's details may take to reduce, or None to reduce nothing.

    `replayed` is the finding whose own case is being run: if that fails as before, it needs no second folder.

    In `one_model` there are few failures, and the user wants each cause, so no folder of an earlier run stands in for
    one. `known` holds the causes that may stand for a failure which has all that they need. The cases are `private` if
    they come from a user's model.
    """

    desk: Desk | Parent
    tally: Tally
    peers: Peers
    stopping: Callable[[], bool]
    allowance: float | None
    private: bool
    replayed: Finding | None = None
    one_model: bool = False
    known: Mapping[str, Experience] = field(default_factory=dict)

    def handle(self, bench: Bench, examination: Examination, origin: str) -> Hit | None:
        """File an alarm, or count it on a finding that is there.

        Return None if it is not reported: it shows only with the target's intermediate values exposed, the device was
        down when it was run again, or the run ended first.
        """
        alarm = examination.alarm
        assert alarm
        known = self.replayed
        is_alike = known and (known.target, known.kind) == (bench.target.name, alarm.kind)
        if known and is_alike and known.title in stored_titles(alarm.outcome):
            replayed = replace(signature_of(bench.target, alarm), differs=self._search(bench, alarm).contrasts(alarm))
            self.tally.filed[replayed], self.tally.hits[replayed] = known, 1
            return Hit(replayed, alarm.case)
        try:
            is_flaky = alarm.kind in bench.flaky
            # Reducing a failure that came by chance would take long, and lead anywhere.
            if (is_flaky or bench.board) and (failure := unrepeated(bench, alarm, FLAKY_RUNS if is_flaky else 1)):
                return self._intermittent(bench, failure, origin)
            if hit := self._steady(bench, alarm, examination.layers, origin):
                return hit
            if failure := unrepeated(bench, alarm, _DECIDING_RUNS):
                return self._intermittent(bench, failure, origin)
            if alarm.layered or not self._search(bench, alarm).confirm(alarm.subject):
                return None
            # The alarm is steady, so its reduction was led astray by a failure that is not.
            _note_flaky(bench, alarm)
            hit = self._steady(bench, alarm, examination.layers, origin)
            return hit or self._unreduced(bench, self._search(bench, alarm), origin)
        except Stopped:
            if alarm.layered or bench.target.name == self.peers.baseline:
                raise
            return None

    def _search(self, bench: Bench, alarm: Trial) -> Search:
        return Search(bench, alarm, self.stopping, self.peers.contrast(bench), bench.target.name == self.peers.baseline)

    def _steady(self, bench: Bench, alarm: Trial, layers: Trial | None, origin: str) -> Hit | None:
        """Reduce and file a failure. Return None if no case that it comes down to fails in a fresh worker."""
        search, is_baseline = self._search(bench, alarm), bench.target.name == self.peers.baseline
        try:
            signature = self._identify(bench, search, alarm, layers)
            if signature is None or search.best is None:
                return None
            witness, signature = search.best.case, replace(signature, differs=search.differs)
            if is_baseline and not search.differs:  # it is filed under the target that fails too
                return Hit(signature, witness)
            if signature not in self.tally.hits:
                keep_whole = self.allowance is None and not alarm.layered
                search.best = search.confirm((alarm if keep_whole else search.best).subject)
                if search.best is None:
                    return None
                self._claim(signature, lambda: self._file(bench, search, signature, origin))
        except Stopped:
            if search.best is None or (is_baseline and not search.differs):
                raise
            if search.best is alarm and alarm.kind == Kind.CRASH:  # whatever ends the run may have killed the worker
                raise
            if (bench.board or alarm.kind in bench.flaky) and not search.confirmed:
                raise
            return self._unreduced(bench, search, origin)
        self.tally.hit(signature, bench.machine.cpu)
        return Hit(signature, witness)

    def _unreduced(self, bench: Bench, search: Search, origin: str) -> Hit:
        best, rough = search.best, self._rough(bench, search)
        assert best
        signature = self._claim(
            rough, lambda: self.write(bench, best, replace(rough, needs=()), origin, reduced=False), rough=True
        )
        self.tally.hit(signature, bench.machine.cpu)
        return Hit(signature, best.case)

    def _claim(self, signature: Signature, file: Callable[[], Finding], rough: bool = False) -> Signature:
        """Call `file`, unless the failure is claimed already. Return the signature under which it counts.

        If filing raises, the claim is given back, so that the failure is filed when it is next met.
        """
        if claimed := self.desk.claim(signature, rough):
            return claimed
        try:
            self.tally.filed[signature] = file()
        except Exception:
            self.desk.release(signature)
            raise
        return signature

    def _intermittent(self, bench: Bench, failure: Trial, origin: str) -> Hit:
        _note_flaky(bench, failure)
        seconds = 2 * (self.allowance or _UNREDUCED_SECONDS)
        return self.count_intermittent(
            bench, failure, origin, lambda trial: Measurement(bench, trial, self.stopping, seconds).run()
        )

    def count_intermittent(
        self, bench: Bench, failure: Trial, origin: str, measure: Callable[[Trial], tuple[Cases, Rate]]
    ) -> Hit:
        """File or count a failure that a rerun did not show. All with the same kind and error text are one finding.

        `measure` gives the preceding cases to keep and the rate. It is called only if a folder is to be written.
        """
        assert failure.kind
        differs = self.peers.baseline not in (None, bench.target.name)
        signature = Signature(bench.target.name, failure.kind, failure.title, (), (INTERMITTENT,), differs=differs)

        def file() -> Finding:
            for stored in () if self.one_model else self.desk.earlier(signature.id):
                is_less_public = stored.finding.private and not (self.private or _holds_canary(bench, failure))
                if stored.finding.version == bench.supervisor.version and not is_less_public:
                    return stored.finding
            before, rate = measure(failure)
            return self.write(bench, replace(failure, before=before), signature, origin, reduced=False, rate=rate)

        if signature not in self.tally.hits:
            self._claim(signature, file)
        self.tally.hit(signature, bench.machine.cpu)
        return Hit(signature, failure.case)

    def _identify(self, bench: Bench, search: Search, alarm: Trial, layers: Trial | None) -> Signature | None:
        """As few runs as it takes to tell a repeat from something new."""
        search.locate(layers)
        if search.best is None:
            return None
        signature = replace(signature_of(bench.target, search.best), differs=search.differs)
        causes = self.known[bench.target.name].causes if self.known else {}
        if not signature.ops and (signature in causes or self.allowance is None or not self.known):
            return signature
        if self.allowance is None:
            verdict = search.best.verdict
            guilty = (search.best.case.graph.producers[verdict.violations[0].tensor].op,) if verdict else ()
            return replace(signature, ops=guilty, needs=signature.needs if alarm.subject.defect else (), habit="")
        search.reduce_nodes()
        rough = self._rough(bench, search)
        repeated = [cause for cause in causes if cause.explains(rough) and cause.ops == rough.ops]
        lot = zlib.crc32(b"".join(x.tobytes() for x in alarm.case.inputs.values()))
        if repeated and lot % _DOUBT_EVERY:
            return min(repeated, key=lambda cause: (len(cause.needs), cause.id, cause.in_full))
        in_full = bool(repeated and search.best.verdict) and lot % _IN_FULL_EVERY == 0
        search.reduce_marks(self.allowance)
        if in_full:
            search.reduce_details(self.allowance)
            search.reduce_operator(self.allowance)
        return replace(signature_of(bench.target, search.best), in_full=in_full)

    def _rough(self, bench: Bench, search: Search) -> Signature:
        """With all that the case has, not only what it needs."""
        assert search.best
        signature = replace(signature_of(bench.target, search.best), differs=search.differs)
        return replace(signature, needs=tuple(sorted(marks(search.best.case.graph)))) if signature.ops else signature

    def _file(self, bench: Bench, search: Search, signature: Signature, origin: str) -> Finding:
        rough = search.best
        assert rough
        examined = set[str]()
        try:
            if earlier := self._still_failing(bench, search, signature, examined):
                return earlier
            if self.allowance is None:
                return self.write(bench, rough, signature, origin, reduced=False)
            if not (signature.ops or self.known):
                search.reduce_nodes()
            search.reduce_details(self.allowance)
            if not self.one_model:  # a user wants to see the operator that their model has
                search.reduce_operator(self.allowance)
            assert search.best
            small = search.confirm(search.best.subject)
            trial = small or rough
            cause = cause_of(bench, trial)
            if earlier := self._still_failing(bench, search, cause, examined):
                return earlier
            diagnosis = diagnose(bench, trial, rough, cause, self.peers.others(bench))
            if diagnosis.reproduced < diagnosis.runs:
                _note_flaky(bench, trial)
            papers = self._papers(bench, trial, cause, origin, small is not None, diagnosis)
            while True:  # another job or run may come to the same cause meanwhile
                found = self.desk.write(*papers, None if self.one_model else examined)
                if found := found or self._still_failing(bench, search, cause, examined):
                    return found
        except Stopped:
            return self.write(bench, rough, signature, origin, reduced=False)

    def _still_failing(self, bench: Bench, search: Search, signature: Signature, examined: set[str]) -> Finding | None:
        """A folder of this or an earlier run that shows the same failure, and so saves reducing it again."""
        for other, finding in self.tally.filed.items():
            if finding.id == signature.id and other.differs == search.differs:
                return finding
        for stored in () if self.one_model else self.desk.earlier(signature.id):
            examined.add(stored.finding.path)
            if stored.finding.private and not self.private:  # `file` and `merge` would skip it
                continue
            usable = stored.finding.version == bench.supervisor.version and (
                stored.finding.reduced or self.allowance is None
            )
            if usable and search.confirm(Subject(stored.case, stored.models)):
                return stored.finding
        return None

    def write(
        self, bench: Bench, trial: Trial, signature: Signature, origin: str, reduced: bool, rate: Rate | None = None
    ) -> Finding:
        finding = self.desk.write(*self._papers(bench, trial, signature, origin, reduced, None, rate), None)
        assert finding
        return finding

    def _papers(
        self,
        bench: Bench,
        trial: Trial,
        signature: Signature,
        origin: str,
        reduced: bool,
        diagnosis: Diagnosis | None,
        rate: Rate | None = None,
    ) -> tuple[Finding, Case, dict[str, bytes]]:
        proof = evidence.gather(bench, trial)
        finding = evidence.describe(bench, trial, proof, signature, origin, reduced)
        holds_canary = rate and _holds_canary(bench, trial)
        finding = structs.replace(finding, diagnosis=diagnosis, rate=rate, private=bool(self.private or holds_canary))
        return finding, proof.case, render(finding, proof)


def _holds_canary(bench: Bench, trial: Trial) -> bool:
    """Whether the user's own canary model is among the cases that ran before the trial."""
    return bench.board is not None and any(bench.board.is_users_canary(each.case) for each in trial.before)


def _note_flaky(bench: Bench, failure: Trial) -> None:
    """Have later failures of this kind rerun more often, before and while they are reduced.

    Hangs take too long for that. Corrupted memory crashes a runtime by chance, yet has a cause that reduction finds.
    """
    if failure.kind != Kind.TIMEOUT and (bench.board or failure.title != MEMORY_CORRUPTION):
        bench.flaky.add(failure.kind)
