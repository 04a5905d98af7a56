"""From an alarm to a finding on disk, or to one more hit on a known one."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from msgspec import structs

from difftest.campaign import evidence
from difftest.campaign.bench import Bench
from difftest.campaign.causes import cause_of, signature_of
from difftest.campaign.desk import Desk
from difftest.campaign.diagnosis import diagnose
from difftest.campaign.parent import Parent
from difftest.campaign.peers import Peers
from difftest.campaign.search import Search
from difftest.campaign.subject import Subject
from difftest.campaign.trial import Examination, Trial
from difftest.features import marks
from difftest.graph import Case
from difftest.reports.folder import render
from difftest.results.errors import Stopped
from difftest.results.experience import Experience
from difftest.results.finding import Diagnosis, Finding, Signature
from difftest.results.outcome import Kind
from difftest.results.tally import Tally

_DOUBT_EVERY, _IN_FULL_EVERY = 3, 24
"""Lest a known cause hide another, one in so many repeats has its needs found anew, and one is reduced in full."""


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
        """None when the alarm could not be made to happen again, and is not reported."""
        alarm = examination.alarm
        assert alarm
        known, is_baseline = self.replayed, bench.target.name == self.peers.baseline
        search = Search(bench, alarm, self.stopping, self.peers.contrast(bench), is_baseline)
        if known and (known.target, known.kind, known.title) == (bench.target.name, alarm.kind, alarm.title):
            replayed = replace(signature_of(bench.target, alarm), differs=search.contrasts(alarm))
            self.tally.filed[replayed], self.tally.hits[replayed] = known, 1
            return Hit(replayed, alarm.case)
        try:
            signature = self._identify(bench, search, alarm, examination.layers)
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
                if self.desk.claim(signature, False) is None:
                    self.tally.filed[signature] = self._file(bench, search, signature, origin)
        except Stopped:
            if search.best is None or (is_baseline and not search.differs):
                raise
            if search.best is alarm and alarm.kind == Kind.CRASH:  # whatever ends the run may have killed the worker
                return None
            if bench.board and not search.confirmed:
                return None
            rough, witness = self._rough(bench, search), search.best.case
            repeated = self.desk.claim(rough, True)
            if repeated is None:
                self.tally.filed[rough] = self.write(
                    bench, search.best, replace(rough, needs=()), origin, reduced=False
                )
            signature = repeated or rough
        self.tally.hit(signature, bench.machine.cpu)
        return Hit(signature, witness)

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
            usable = stored.finding.version == bench.supervisor.version and (
                stored.finding.reduced or self.allowance is None
            )
            if usable and search.confirm(Subject(stored.case, stored.models)):
                return stored.finding
        return None

    def write(self, bench: Bench, trial: Trial, signature: Signature, origin: str, reduced: bool) -> Finding:
        finding = self.desk.write(*self._papers(bench, trial, signature, origin, reduced, None), None)
        assert finding
        return finding

    def _papers(
        self, bench: Bench, trial: Trial, signature: Signature, origin: str, reduced: bool, diagnosis: Diagnosis | None
    ) -> tuple[Finding, Case, dict[str, bytes]]:
        proof = evidence.gather(bench, trial)
        finding = evidence.describe(bench, trial, proof, signature, origin, reduced)
        finding = structs.replace(finding, diagnosis=diagnosis, private=self.private)
        return finding, proof.case, render(finding, proof)
