"""Files each failure once, and counts its repeats."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from msgspec import structs

from difftest.artifacts.folder import render
from difftest.bugs.clues import clues_of, stated_clues
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.graph import Case
from difftest.results.errors import Stopped
from difftest.runs.stats import RunStats
from difftest.store.clues import Clues
from difftest.store.finding import INTERMITTENT, Diagnosis, Finding, Rate, Signature
from difftest.triage import evidence
from difftest.triage.corpus_lookup import CorpusLookup
from difftest.triage.examine import Examined, evidence_of, with_fitting_edits
from difftest.triage.intermittent import Cases
from difftest.triage.registry import Registry


class Draft(NamedTuple):
    """A finding that is ready to be written, with its case and the other files of its folder."""

    finding: Finding
    case: Case
    files: dict[str, bytes]


@dataclass(frozen=True)
class Filer:
    """Writes findings through the `registry`, and counts failures in the run's `stats`."""

    registry: Registry
    stats: RunStats

    private: bool
    """Whether the cases come from a user's model, and so may hold its weights."""

    corpus: CorpusLookup | None = None
    """None for a command that reports a bug even if it is known."""

    def claim(
        self, tester: Tester, signature: Signature, file: Callable[[], Finding], provisional: bool = False
    ) -> Signature:
        """Call `file`, unless the failure is claimed already. Return the signature under which it counts.

        If filing raises, the claim is given back, so that the failure is filed when it is next met.
        """
        if claimed := self.registry.claim(signature, provisional):
            return claimed
        try:
            finding = file()
            if self.corpus and finding.clues and tester.target.name != self.stats.baseline:
                finding = self.corpus.applied(tester, finding)
            self.stats.filed[signature] = finding
        except Exception:
            self.registry.release(signature)
            raise
        self.registry.publish(signature, finding.clues or stated_clues(finding))
        return signature

    def count(self, tester: Tester, signature: Signature) -> None:
        self.stats.hit(signature, tester.machine.cpu)

    def file_as_it_is(
        self, tester: Tester, failure: RunResult, signature: Signature, origin: str, provisional: bool = False
    ) -> None:
        """File or count a failure that cannot be run again, and so cannot be minimized."""
        signature = self.claim(
            tester, signature, lambda: self.write_unreduced(tester, failure, signature, origin), provisional
        )
        self.count(tester, signature)

    def file_intermittent(
        self, tester: Tester, failure: RunResult, origin: str, measure: Callable[[RunResult], tuple[Cases, Rate]]
    ) -> Signature:
        """File or count a failure that a rerun did not show. All with the same kind and error text are one finding.

        `measure` gives the preceding cases to keep, and the rate. It is called only if a folder is to be written.
        """
        assert failure.kind
        differs = self.stats.baseline not in (None, tester.target.name)
        signature = Signature(tester.target.name, failure.kind, failure.title, (), (INTERMITTENT,), differs=differs)

        def file() -> Finding:
            is_private = self.private or _follows_users_canary(tester, failure)
            for stored in self.registry.earlier(signature.id):
                if stored.finding.version == tester.version and (is_private or not stored.finding.private):
                    return structs.replace(stored.finding, clues=clues_of(stored.finding, stored.case.graph))
            before, rate = measure(failure)
            measured = replace(failure, before=before)
            return self.write(self.draft(tester, measured, signature, origin, reduced=False, rate=rate))

        if signature not in self.stats.hits:
            self.claim(tester, signature, file)
        self.count(tester, signature)
        return signature

    def write_unreduced(self, tester: Tester, failure: RunResult, signature: Signature, origin: str) -> Finding:
        return self.write(self.draft(tester, failure, signature, origin, reduced=False))

    def write(self, draft: Draft) -> Finding:
        """Write a new folder, also if the finding has one already."""
        finding = self.registry.write(*draft, None)
        assert finding
        return finding

    def draft(
        self,
        tester: Tester,
        failure: RunResult,
        signature: Signature,
        origin: str,
        *,
        reduced: bool,
        diagnosis: Diagnosis | None = None,
        rate: Rate | None = None,
        examine: Callable[[Clues], Examined] | None = None,
    ) -> Draft:
        """Describe a failure, and render its files. `origin` says in words where its case came from."""
        proof = evidence.gather(tester, failure)
        finding = evidence.describe(tester, failure, proof, signature, origin, reduced)
        private = self.private or (rate is not None and _follows_users_canary(tester, failure))
        finding = structs.replace(finding, diagnosis=diagnosis, rate=rate, private=private)
        finding = _with_clues(finding, failure, examine)
        return Draft(finding, proof.case, render(finding, proof))


def _with_clues(finding: Finding, failure: RunResult, examine: Callable[[Clues], Examined] | None) -> Finding:
    """Add the clues that experiments give, or if there is no time for them, those that the failure gives by itself."""
    stated = stated_clues(finding, failure.case.graph)
    if examine and finding.diagnosis:
        with suppress(Stopped):
            clues, explanation = examine(stated)
            diagnosis = structs.replace(finding.diagnosis, explanation=explanation, stack=list(clues.stack))
            # An explanation says itself whether saturation is the cause.
            notes = [note for note in finding.notes if not (explanation and note == evidence.SATURATION_NOTE)]
            return structs.replace(finding, clues=clues, diagnosis=diagnosis, notes=notes)
    return structs.replace(finding, clues=with_fitting_edits(stated, evidence_of(failure)))


def _follows_users_canary(tester: Tester, failure: RunResult) -> bool:
    """Whether the user's own canary model is among the cases that ran before the failure."""
    return tester.canary is not None and any(tester.canary.is_users_canary(each.case) for each in failure.before)
