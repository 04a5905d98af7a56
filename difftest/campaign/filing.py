"""Hands findings to a tracker, each once, and only after they have failed again here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from difftest.campaign import evidence
from difftest.campaign.replay import Benches, observe
from difftest.campaign.subject import Subject
from difftest.corpus import entries, findings
from difftest.corpus.findings import FindingStore
from difftest.reports import tickets
from difftest.reports.github import MAX_BODY, Rejected
from difftest.reports.sharing import Redactor
from difftest.reports.tickets import Mark
from difftest.reports.trackers import GitHub, Program
from difftest.results.errors import TargetUnavailable, UsageError
from difftest.results.finding import Finding
from difftest.results.outcome import Kind


@dataclass(frozen=True)
class Candidate:
    """One from the corpus has no `finding`, and can only be commented on. `result` None stands for any failure."""

    id: str
    target: str
    subject: Subject
    result: str | None = None
    error: str | None = None
    finding: Finding | None = None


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
    stored, damaged = ([*map(findings.load_unlinked, named)], []) if named else FindingStore(out).everything()
    corpus, more = entries.load_all([] if named else entries.folders(workspace / "corpus"))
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
            found.append(Candidate(f.id, f.target, Subject(each.case, each.models), f.kind, f.title, f))
    for entry in corpus:
        if entry.expected.finding and entry.expected.expect:
            row = entry.expected.expect[0]
            failure = (row.result, row.error) if row.result in tuple(Kind) else (None, None)
            found.append(Candidate(entry.expected.finding, row.target, Subject(entry.case, entry.models), *failure))
    return found, left


@dataclass
class Filing:
    """`limit` counts issues and comments together."""

    tracker: GitHub | Program
    benches: Benches
    limit: int
    dry: bool
    _written: int = field(default=0, init=False)

    def run(self, chosen: Sequence[Candidate]) -> Iterator[Action]:
        by_id: dict[str, list[Candidate]] = {}
        for candidate in chosen:
            by_id.setdefault(candidate.id, []).append(candidate)
        for id, group in by_id.items():
            written = self._written
            try:
                filed = self.tracker.find(tickets.key_of(id))
                # Runs that pass do not show that an intermittent failure is fixed, so there is never news of one.
                if filed and (filed[1] is None or any(each.finding and each.finding.rate for each in group)):
                    yield Action(id, "known", filed[0])
                elif filed or group[0].finding:
                    yield self._settle(id, group, filed)
            except Rejected as rejection:  # it concerns this issue alone, and must not use up the limit of the others
                self._written = written
                yield Action(id, "skipped" if rejection.is_locked else "failed", str(rejection))

    def _settle(self, id: str, group: list[Candidate], filed: tuple[str, Mark | None] | None) -> Action:
        """It fails if any of its cases does, and is fixed if all pass."""
        try:
            bench = self.benches.get(group[0].target)
            seen = [(c, *observe(bench, c.subject, c.finding)) for c in group]
        except (TargetUnavailable, UsageError) as error:
            return Action(id, "failed", f"it cannot be run here: {error}")
        failing = [(c, trial) for c, now, trial in seen if trial and now.shows(c.result or now.result, c.error)]
        fixed, platform = all(now.is_rid_of(c.result) for c, now, _ in seen), bench.machine.platform
        mark = Mark.of(id, "fixed" if fixed else "failing", bench.supervisor.version, platform)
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
        finding = msgspec.structs.replace(failing[0][0].finding, version=bench.supervisor.version, platform=platform)
        title, body = tickets.issue(finding, evidence.gather(bench, failing[0][1]), mark)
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
