"""From an alarm to a finding on disk, or to one more hit on a known one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from difftest.campaign import evidence
from difftest.campaign.bench import Bench, Examination, Trial
from difftest.campaign.search import Search
from difftest.campaign.subject import Subject
from difftest.corpus import findings
from difftest.corpus.findings import FindingStore
from difftest.graph import Node
from difftest.ops import OPERATORS
from difftest.reports.folder import render
from difftest.results.errors import Stopped, UsageError
from difftest.results.finding import Finding, Signature
from difftest.results.outcome import Kind
from difftest.results.tally import Tally


@dataclass
class Triage:
    """`allowance` is the time that one finding's details may take to reduce, or None to reduce nothing.

    `replayed` is the finding whose own case is being run: if that fails as before, it needs no second folder.

    In `one_model` there are few failures, and the user wants each cause. So nodes also differ by the options that they
    set, and no folder of an earlier run stands in for one.
    """

    store: FindingStore
    tally: Tally
    claim: Callable[[Signature, bool], Signature | None]
    stopping: Callable[[], bool]
    allowance: float | None
    replayed: Finding | None = None
    one_model: bool = False

    def handle(self, bench: Bench, examination: Examination, origin: str) -> bool:
        """False when the alarm could not be made to happen again, and is not reported."""
        alarm = examination.alarm
        assert alarm
        known = self.replayed
        if known and (known.target, known.kind, known.title) == (bench.target.name, alarm.kind, alarm.title):
            replayed = self.signature(bench, alarm)
            self.tally.filed[replayed], self.tally.hits[replayed] = known, 1
            return True
        search = Search(bench, alarm, self.stopping)
        try:
            signature = self._identify(bench, search, alarm, examination.layers)
            if signature is None or search.best is None:
                return False
            if signature not in self.tally.hits:
                keep_whole = self.allowance is None and not alarm.layered
                search.best = search.confirm((alarm if keep_whole else search.best).subject)
                if search.best is None:
                    return False
                if self.claim(signature, False) is None:
                    self.tally.filed[signature] = self._file(bench, search, signature, origin)
        except Stopped:
            if search.best is None:
                raise
            rough = self.signature(bench, search.best)
            repeated = self.claim(rough, True)
            if repeated is None:
                self.tally.filed[rough] = self.write(bench, search.best, rough, origin, reduced=False)
            signature = repeated or rough
        self.tally.hits[signature] += 1
        return True

    def _identify(self, bench: Bench, search: Search, alarm: Trial, layers: Trial | None) -> Signature | None:
        """As few runs as it takes to tell a repeat from something new."""
        search.locate(layers)
        if search.best is None:
            return None
        signature = self.signature(bench, search.best)
        if not signature.ops:
            return signature
        if self.allowance is not None:
            search.reduce_nodes()
            return self.signature(bench, search.best)
        verdict = search.best.verdict
        guilty = (search.best.case.graph.producers[verdict.violations[0].tensor].op,) if verdict else ()
        return replace(signature, ops=guilty)

    def _file(self, bench: Bench, search: Search, signature: Signature, origin: str) -> Finding:
        trial = search.best
        assert trial
        try:
            if earlier := self._still_failing(bench, search, signature):
                return earlier
            if self.allowance is None:
                return self.write(bench, trial, signature, origin, reduced=False)
            if not signature.ops:
                search.reduce_nodes()
            search.reduce_details(self.allowance)
            assert search.best
            small = search.confirm(search.best.subject)
            final = self.signature(bench, small or trial)
            earlier = next((finding for finding in self.tally.filed.values() if finding.id == final.id), None)
            if earlier is None and final != signature:
                earlier = self._still_failing(bench, search, final)
            return earlier or self.write(bench, small or trial, final, origin, reduced=small is not None)
        except Stopped:
            return self.write(bench, trial, signature, origin, reduced=False)

    def _still_failing(self, bench: Bench, search: Search, signature: Signature) -> Finding | None:
        """A folder of this or an earlier run that shows the same failure, and so saves reducing it again."""
        for folder in () if self.one_model else self.store.folders(signature.id):
            try:
                stored = findings.load(folder)
            except UsageError:
                continue  # left as it is, for its owner to look at
            usable = stored.finding.version == bench.supervisor.version and (
                stored.finding.reduced or self.allowance is None
            )
            if usable and search.confirm(Subject(stored.case, stored.models)):
                return stored.finding
        return None

    def write(self, bench: Bench, trial: Trial, signature: Signature, origin: str, reduced: bool) -> Finding:
        proof = evidence.gather(bench, trial)
        finding = evidence.describe(bench, trial, proof, signature.id, origin, reduced)
        self.store.prepare()
        return self.store.write(finding, proof.case, render(finding, proof))

    def signature(self, bench: Bench, trial: Trial) -> Signature:
        assert trial.kind
        target = bench.target
        by_text = trial.kind in (Kind.COMPILE_ERROR, Kind.RUN_ERROR) and target.definition.errors_name_their_cause
        ops = () if by_text else tuple(self._form(node, target.format) for node in trial.case.graph.nodes)
        return Signature(target.name, trial.kind, trial.title, ops)

    def _form(self, node: Node, format: str) -> str:
        """In some spellings a node is another ONNX operator."""
        spellings = sorted(node.spelling & {"qlinear", "integer"}) if format == "onnx" else []
        plain = OPERATORS[node.op].defaults if self.one_model and node.op in OPERATORS else {}
        options = [name for name, value in plain.items() if node.attrs[name] != value and name != "channels_first"]
        return "+".join(["_".join([*spellings, node.op]), *options])
