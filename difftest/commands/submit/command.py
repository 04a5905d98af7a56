"""Hands findings to a tracker, each once, and only after they have failed again here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from difftest.commands.submit import tickets
from difftest.commands.submit.actions import Action, Verb
from difftest.commands.submit.candidates import Candidate
from difftest.commands.submit.github import MAX_BODY, Rejected
from difftest.commands.submit.tickets import Mark
from difftest.commands.submit.trackers import GitHub, Program, Ticket
from difftest.execution.pool import TesterPool
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.results.errors import TargetUnavailable, UsageError
from difftest.store.finding import Finding
from difftest.store.observation import Observation
from difftest.triage import evidence
from difftest.triage.former_ids import FormerIds
from difftest.triage.replay import observe


@dataclass
class Submitter:
    """Reruns the candidates, files those that still fail, and comments on issues that are fixed or back.

    It writes at most `limit` issues and comments together, and none in a `dry` run.
    """

    tracker: GitHub | Program
    testers: TesterPool
    limit: int
    dry: bool
    former: FormerIds
    _written: int = field(default=0, init=False)

    def run(self, chosen: Sequence[Candidate]) -> Iterator[Action]:
        by_id: dict[str, list[Candidate]] = {}
        for candidate in chosen:
            by_id.setdefault(candidate.id, []).append(candidate)
        for id, group in by_id.items():
            written = self._written
            try:
                filed_as = self._filed_as(group)
                ticket = self.tracker.find(tickets.key_of(filed_as))
                # Runs that pass do not show that an intermittent failure is fixed, so it never gets a comment.
                if ticket and (ticket.last is None or any(each.is_intermittent for each in group)):
                    yield Action(id, Verb.KNOWN, ticket.place)
                elif ticket or group[0].finding:
                    yield self._rerun_and_write(group, ticket, filed_as)
            except Rejected as rejection:  # it concerns this issue alone, and must not use up the limit of the others
                self._written = written
                yield Action(id, Verb.SKIPPED if rejection.is_locked else Verb.FAILED, str(rejection))

    def _filed_as(self, group: list[Candidate]) -> str:
        """Return the id under which the tracker has this bug, or else today's id.

        An older id may cover several errors, so an issue under it counts only if it reports this one.
        """
        for id in (group[0].id, *group[0].former_ids):
            if self.tracker.find(tickets.key_of(id)):
                return id
        for finding in (each.finding for each in group):
            if finding and finding.former and isinstance(self.tracker, GitHub):
                id = finding.former.id
                if self.former.is_stored_as(finding, id, self.tracker.message(tickets.key_of(id))):
                    return id
        return group[0].id

    def _rerun_and_write(self, group: list[Candidate], ticket: Ticket | None, filed_as: str) -> Action:
        """Rerun one bug's cases, then file it or comment on it. It fails if any case does, and is fixed if all pass."""
        id = group[0].id
        try:
            tester = self.testers.get(group[0].target)
            reruns = [_Rerun(each, *observe(tester, each.prepared, each.finding)) for each in group]
        except (TargetUnavailable, UsageError) as error:
            return Action(id, Verb.FAILED, f"it cannot be run here: {error}")
        failing = next((rerun for rerun in reruns if rerun.fails_as_before), None)
        is_fixed = all(rerun.observed.is_rid_of(rerun.candidate.result) for rerun in reruns)
        platform = tester.machine.platform
        mark = Mark.of(filed_as, "fixed" if is_fixed else "failing", tester.version, platform)
        if ticket:
            if ticket.last and (failing or is_fixed) and mark.is_news_after(ticket.last):
                return self._comment(id, ticket, mark, platform)
            return Action(id, Verb.KNOWN, ticket.place)
        if failing and failing.failure and failing.candidate.finding:
            return self._file(id, tester, failing.candidate.finding, failing.failure, mark)
        if not failing and group[0].is_intermittent:
            return Action(id, Verb.SKIPPED, "it is intermittent, and did not fail in its replays here")
        return Action(id, Verb.SKIPPED, f"it does not fail here as it did, but gives {reruns[0].observed.word}")

    def _comment(self, id: str, ticket: Ticket, mark: Mark, platform: str) -> Action:
        if not self._take_write():
            return self._over_limit(id)
        if not self.dry and isinstance(self.tracker, GitHub):
            self.tracker.comment(mark.key, tickets.comment(mark, platform))
        change = "fixed" if mark.state == "fixed" else "back"
        return Action(id, Verb.COMMENTED, f"{change} in {mark.version}: {ticket.place}")

    def _file(self, id: str, tester: Tester, finding: Finding, failure: RunResult, mark: Mark) -> Action:
        finding = msgspec.structs.replace(finding, version=tester.version, platform=tester.machine.platform)
        title, body = tickets.issue(finding, evidence.gather(tester, failure), mark)
        if isinstance(self.tracker, GitHub) and len(body) > MAX_BODY:
            return Action(id, Verb.FAILED, f"with its reproducer it has {len(body):,} characters, and {MAX_BODY:,} fit")
        if not self._take_write():
            return self._over_limit(id)
        return Action(id, Verb.FILED, title if self.dry else self.tracker.file(finding, mark.key, title, body))

    def _take_write(self) -> bool:
        """Count one more issue or comment, and return whether it is within the limit."""
        self._written += 1
        return self._written <= self.limit

    def _over_limit(self, id: str) -> Action:
        return Action(id, Verb.SKIPPED, f"over the limit of {self.limit} for one run")


class _Rerun(NamedTuple):
    """What a candidate did when it was run again. `failure` is the run, if it failed."""

    candidate: Candidate
    observed: Observation
    failure: RunResult | None

    @property
    def fails_as_before(self) -> bool:
        expected = self.candidate.result or self.observed.result
        return self.failure is not None and self.observed.shows(expected, self.candidate.error)
