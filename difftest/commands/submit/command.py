"""Hands bugs to a tracker, each once, and only after they have failed again here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec

from difftest.bugs.former_ids import FormerIds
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
from difftest.store.observation import Observation
from difftest.triage import evidence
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
        by_bug: dict[str, list[Candidate]] = {}
        for candidate in chosen:
            by_bug.setdefault(candidate.bug, []).append(candidate)
        for bug, own in by_bug.items():
            for ticket, group in self._by_ticket(own):
                written = self._written
                try:
                    action = self._handle(group, ticket)
                except Rejected as rejection:  # it concerns this issue alone, and must not use up the others' limit
                    self._written = written
                    action = Action(group[0].id, Verb.SKIPPED if rejection.is_locked else Verb.FAILED, str(rejection))
                if action:
                    yield replace(action, bug=bug)

    def _by_ticket(self, own: list[Candidate]) -> list[tuple[Ticket | None, list[Candidate]]]:
        """Share out one bug's cases among its tickets. It has several if its findings were filed one by one."""
        found = [self._ticket_of(candidate) for candidate in own]
        first = self.tracker.find(tickets.key_of(own[0].bug)) or next(filter(None, found), None)
        groups: dict[Ticket | None, list[Candidate]] = {}
        for candidate, ticket in zip(own, found):
            groups.setdefault(ticket if ticket and ticket.last else first, []).append(candidate)
        return list(groups.items())

    def _ticket_of(self, candidate: Candidate) -> Ticket | None:
        """Look for a ticket under the ids that the case has had, and those that its bug has had.

        An older id may cover several errors, so an issue under it counts only if it reports this one.
        """
        finding = candidate.finding
        ids = [] if candidate.shares_its_id else [candidate.id, *candidate.former_ids]
        for id in (*ids, *(finding.former_bugs if finding else ())):
            if ticket := self.tracker.find(tickets.key_of(id)):
                return ticket
        if finding and finding.former and isinstance(self.tracker, GitHub):
            key = tickets.key_of(finding.former.id)
            if self.former.is_stored_as(finding, finding.former.id, self.tracker.message(key)):
                return self.tracker.find(key)
        return None

    def _handle(self, group: list[Candidate], ticket: Ticket | None) -> Action | None:
        first = group[0]
        # Runs that pass do not show that an intermittent failure is fixed, so it never gets a comment.
        if ticket and (ticket.last is None or any(each.is_intermittent for each in group)):
            return Action(first.id, Verb.KNOWN, ticket.place)
        if ticket or (first.finding and not first.ticket):
            return self._rerun_and_write(group, ticket)
        return Action(first.id, Verb.KNOWN, first.ticket) if first.finding else None

    def _rerun_and_write(self, group: list[Candidate], ticket: Ticket | None) -> Action:
        """Rerun one bug's cases, then file it or comment on it. It fails if any case does, and is fixed if all pass."""
        id = group[0].id
        reruns: list[_Rerun] = []
        try:
            for each in group:
                tester = self.testers.get(each.target)
                reruns.append(_Rerun(each, tester, *observe(tester, each.prepared, each.finding)))
                if reruns[-1].fails_as_before:
                    break
        except (TargetUnavailable, UsageError) as error:
            return Action(id, Verb.FAILED, f"it cannot be run here: {error}")
        last = reruns[-1]
        is_fixed = all(rerun.observed.is_rid_of(rerun.candidate.result) for rerun in reruns)
        platform = last.tester.machine.platform
        mark = Mark.of(last.candidate.key, "fixed" if is_fixed else "failing", last.tester.version, platform)
        if ticket:
            if ticket.last and (last.fails_as_before or is_fixed) and mark.is_news_after(ticket.last):
                return self._comment(id, ticket, replace(mark, key=ticket.last.key), platform)
            return Action(id, Verb.KNOWN, ticket.place)
        if last.fails_as_before and last.candidate.finding:
            return self._file(last, group, mark)
        if not last.fails_as_before and group[0].is_intermittent:
            return Action(id, Verb.SKIPPED, "it is intermittent, and did not fail in its replays here")
        return Action(id, Verb.SKIPPED, f"it does not fail here as it did, but gives {reruns[0].observed.word}")

    def _comment(self, id: str, ticket: Ticket, mark: Mark, platform: str) -> Action:
        if not self._take_write():
            return self._over_limit(id)
        if not self.dry and isinstance(self.tracker, GitHub):
            self.tracker.comment(mark.key, tickets.comment(mark, platform))
        change = "fixed" if mark.state == "fixed" else "back"
        return Action(id, Verb.COMMENTED, f"{change} in {mark.version}: {ticket.place}")

    def _file(self, rerun: "_Rerun", group: list[Candidate], mark: Mark) -> Action:
        """File a bug with the case that has failed again. The ticket is then found under the id of any of its cases."""
        id, tester, finding = rerun.candidate.id, rerun.tester, rerun.candidate.finding
        assert finding and rerun.failure
        finding = msgspec.structs.replace(finding, version=tester.version, platform=tester.machine.platform)
        others = [each.finding for each in group if each.finding and each is not rerun.candidate]
        keys = list(dict.fromkeys([mark.key, *map(tickets.key_of, (finding.bug, *(each.key for each in group)))]))
        title, body = tickets.issue(finding, evidence.gather(tester, rerun.failure), mark, others, keys[1:])
        if isinstance(self.tracker, GitHub) and len(body) > MAX_BODY:
            return Action(id, Verb.FAILED, f"with its reproducer it has {len(body):,} characters, and {MAX_BODY:,} fit")
        if not self._take_write():
            return self._over_limit(id)
        return Action(id, Verb.FILED, title if self.dry else self.tracker.file(finding, keys, title, body))

    def _take_write(self) -> bool:
        """Count one more issue or comment, and return whether it is within the limit."""
        self._written += 1
        return self._written <= self.limit

    def _over_limit(self, id: str) -> Action:
        return Action(id, Verb.SKIPPED, f"over the limit of {self.limit} for one run")


class _Rerun(NamedTuple):
    """What a candidate did when it was run again. `failure` is the run, if it failed."""

    candidate: Candidate
    tester: Tester
    observed: Observation
    failure: RunResult | None

    @property
    def fails_as_before(self) -> bool:
        expected = self.candidate.result or self.observed.result
        return self.failure is not None and self.observed.shows(expected, self.candidate.error)
