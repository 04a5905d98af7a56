"""Hands findings to a tracker, each once, and only after they have failed again here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from difftest.artifacts.sharing import Redactor
from difftest.commands.submit import tickets
from difftest.commands.submit.github import MAX_BODY, Rejected
from difftest.commands.submit.tickets import Mark
from difftest.commands.submit.trackers import GitHub, Program
from difftest.execution.pool import Benches
from difftest.execution.prepared import PreparedCase
from difftest.results.errors import TargetUnavailable, UsageError
from difftest.results.status import Kind
from difftest.store import entries, findings
from difftest.store.entries import Entry
from difftest.store.finding import Finding
from difftest.store.findings import FindingStore, StoredFinding
from difftest.triage import evidence
from difftest.triage.former_ids import FormerIds
from difftest.triage.replay import observe


@dataclass(frozen=True)
class Candidate:
    """One from the corpus has no `finding`, and can only be commented on. `result` None stands for any failure.

    `former_ids` are those under which the same bug is stored here, and so may have been filed.
    """

    id: str
    target: str
    prepared: PreparedCase
    result: str | None = None
    error: str | None = None
    finding: Finding | None = None
    former_ids: tuple[str, ...] = ()


@dataclass(frozen=True)
class Action:
    """`verb` is "filed", "commented", "known", "skipped" or "failed". In a dry run the first two did not happen."""

    id: str
    verb: str
    detail: str


def candidates(
    workspace: Path, out: Path, named: Sequence[Path], redactor: Redactor
) -> tuple[list[Candidate], list[Action]]:
    """The named findings, or else those in `out` that cannot be private, and the corpus. And what is left out."""
    in_out, damaged = FindingStore(out).everything()
    in_corpus, more = entries.load_all(entries.folders(workspace / "corpus"))
    stored, corpus = in_out, in_corpus
    if named:
        stored, corpus, damaged, more = [*map(findings.load_unlinked, named)], [], [], []
    if not (named or corpus or more or out.is_dir()):
        raise UsageError(f"{out} is not a folder. Give the --out folder of `fuzz` or `merge`")
    found, left = [], [Action("", "failed", message) for message in damaged + more]
    for each in stored:
        f = redactor.finding(each)
        if f.kind == Kind.DISAGREEMENT:
            left.append(Action(f.id, "skipped", "a disagreement blames no runtime, so it has no tracker to go to"))
        elif f.private and not named:
            left.append(
                Action(f.id, "skipped", "it may hold a private model's weights, so it is filed only when named")
            )
        else:
            found.append(Candidate(f.id, f.target, PreparedCase(each.case, each.models), f.kind, f.title, f))
    for entry in corpus:
        if entry.expected.finding and entry.expected.expect:
            row = entry.expected.expect[0]
            failure = (row.result, row.error) if row.result in tuple(Kind) else (None, None)
            found.append(
                Candidate(entry.expected.finding, row.target, PreparedCase(entry.case, entry.models), *failure)
            )
    return _under_todays_ids(found, [*stored, *in_out], in_corpus, FormerIds(workspace)), left


def _under_todays_ids(
    chosen: Sequence[Candidate], stored: Sequence[StoredFinding], corpus: Sequence[Entry], former: FormerIds
) -> list[Candidate]:
    """Give one id to the candidates that are one bug, where older folders and entries hold it under a former id."""
    former_ids: dict[str, set[str]] = {}
    todays_ids: dict[str, str] = {}
    folders = [each.finding for each in stored]
    older = [each for each in folders if not each.former]
    for finding in (each for each in folders if each.former):
        same = {old.id for old in older if former.is_stored_as(finding, old.id, old.message, [old.title])}
        same |= {entry.expected.finding for entry in corpus if entry.expected.holds(finding, former.is_stored_as)}
        former_ids.setdefault(finding.id, set()).update(same - {finding.id})
        todays_ids |= dict.fromkeys(same, finding.id)
    renamed = []
    for candidate in chosen:
        id = candidate.id if candidate.id in former_ids else todays_ids.get(candidate.id, candidate.id)
        renamed.append(replace(candidate, id=id, former_ids=tuple(sorted(former_ids.get(id, ())))))
    return renamed


@dataclass
class Filing:
    """`limit` counts issues and comments together."""

    tracker: GitHub | Program
    testers: Benches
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
                filed = self.tracker.find(tickets.key_of(filed_as))
                # Runs that pass do not show that an intermittent failure is fixed, so there is never news of one.
                if filed and (filed[1] is None or any(each.finding and each.finding.rate for each in group)):
                    yield Action(id, "known", filed[0])
                elif filed or group[0].finding:
                    yield self._settle(id, group, filed, filed_as)
            except Rejected as rejection:  # it concerns this issue alone, and must not use up the limit of the others
                self._written = written
                yield Action(id, "skipped" if rejection.is_locked else "failed", str(rejection))

    def _filed_as(self, group: list[Candidate]) -> str:
        """The id under which the tracker has this bug, or else today's. An issue itself says which error it is of."""
        for id in (group[0].id, *group[0].former_ids):
            if self.tracker.find(tickets.key_of(id)):
                return id
        for finding in (each.finding for each in group):
            if finding and finding.former and isinstance(self.tracker, GitHub):
                id = finding.former.id
                if self.former.is_stored_as(finding, id, self.tracker.message(tickets.key_of(id))):
                    return id
        return group[0].id

    def _settle(self, id: str, group: list[Candidate], filed: tuple[str, Mark | None] | None, filed_as: str) -> Action:
        """It fails if any of its cases does, and is fixed if all pass."""
        try:
            tester = self.testers.get(group[0].target)
            seen = [(c, *observe(tester, c.prepared, c.finding)) for c in group]
        except (TargetUnavailable, UsageError) as error:
            return Action(id, "failed", f"it cannot be run here: {error}")
        failing = [(c, result) for c, now, result in seen if result and now.shows(c.result or now.result, c.error)]
        fixed, platform = all(now.is_rid_of(c.result) for c, now, _ in seen), tester.machine.platform
        mark = Mark.of(filed_as, "fixed" if fixed else "failing", tester.supervisor.version, platform)
        if filed:
            url, last = filed
            if not (last and (failing or fixed) and mark.is_news_after(last)):
                return Action(id, "known", url)
            if not self._may_write():
                return self._over_limit(id)
            if not self.dry and isinstance(self.tracker, GitHub):
                self.tracker.comment(mark.key, tickets.comment(mark, platform))
            return Action(id, "commented", f"{'fixed' if fixed else 'back'} in {mark.version}: {url}")
        if not failing and group[0].finding and group[0].finding.rate:
            return Action(id, "skipped", "it is intermittent, and did not fail in its replays here")
        if not failing or failing[0][0].finding is None:
            return Action(id, "skipped", f"it does not fail here as it did, but gives {seen[0][1].result}")
        finding = msgspec.structs.replace(failing[0][0].finding, version=tester.supervisor.version, platform=platform)
        title, body = tickets.issue(finding, evidence.gather(tester, failing[0][1]), mark)
        if isinstance(self.tracker, GitHub) and len(body) > MAX_BODY:
            return Action(id, "failed", f"with its reproducer it has {len(body):,} characters, and {MAX_BODY:,} fit")
        if not self._may_write():
            return self._over_limit(id)
        return Action(id, "filed", title if self.dry else self.tracker.file(finding, mark.key, title, body))

    def _may_write(self) -> bool:
        self._written += 1
        return self._written <= self.limit

    def _over_limit(self, id: str) -> Action:
        return Action(id, "skipped", f"over the limit of {self.limit} for one run")
