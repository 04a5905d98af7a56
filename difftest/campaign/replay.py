"""Runs a stored case again, and files nothing."""

from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from difftest.adapters.base import DEFAULT_SETTINGS
from difftest.adapters.titles import stored_titles
from difftest.campaign.bench import Bench
from difftest.campaign.differential import Difference, compare
from difftest.campaign.disagreement import both_values
from difftest.campaign.intermittent import replay
from difftest.campaign.plainest import Plainest
from difftest.campaign.selection import require_trusted, select
from difftest.campaign.subject import Subject
from difftest.campaign.trial import Examination, Trial
from difftest.graph import OPAQUE
from difftest.results.errors import TargetUnavailable, UsageError
from difftest.results.finding import Finding
from difftest.results.outcome import Kind
from difftest.results.replay import PASS, Observation


def observe(bench: Bench, subject: Subject, finding: Finding | None = None) -> tuple[Observation, Trial | None]:
    """Run a stored case. Return its result, and the failing run if there is one.

    The case of an intermittent `finding` is first replayed as often as its rate calls for.
    """
    replayed = replay(bench, subject, finding) if finding and finding.rate else None
    examination = Examination("failed", alarm=replayed) if replayed and replayed.kind else _examined(bench, subject)
    alarm, version = examination.alarm, bench.supervisor.version
    unknown_ops = tuple(sorted({node.label for node in subject.case.graph.nodes if node.op == OPAQUE}))
    if alarm is None and unknown_ops and not subject.defect and _ran(examination):
        if difference := difference_on(bench, subject):
            return Observation(str(Kind.DISAGREEMENT), version, detail=both_values(bench.target.name, difference)), None
        return Observation("undecided", version, unknown_ops=unknown_ops), None
    if alarm is None:
        result = PASS if examination.status == "passed" else examination.status
        return Observation(result, version, detail=examination.refusal or examination.reason), None
    detail = (
        f"{alarm.excess:.4g} outside the legal values" if alarm.verdict else " ".join(alarm.outcome.message.split())
    )
    return Observation(str(alarm.kind), version, alarm.title, detail, titles=stored_titles(alarm.outcome)), alarm


def _examined(bench: Bench, subject: Subject) -> Examination:
    """A case that failed only with the runtime's default settings must run with those, and be legal without them."""
    if DEFAULT_SETTINGS in subject.case.graph.spelling.flags:
        if (trial := bench.run(subject)).kind:
            return Examination("failed", alarm=trial)
        subject = subject.with_default_settings(False)
    return bench.examine(subject, False)


def difference_on(bench: Bench, subject: Subject) -> Difference | None:
    """Compare the target with the plainest ones of its format, on a whole stored case."""
    with closing(Plainest()) as plainest:
        return compare(bench, bench.run(subject), plainest)[1]


def _ran(examination: Examination) -> bool:
    """Whether the target gave values. A device that was down is undecided too, but with a reason."""
    return examination.status in ("passed", "undecided") and not examination.reason


class Benches:
    """Benches that are opened by name when first needed. A target that could not start is not tried again.

    Only the targets that the user has `named` may be installed. Any other name is taken to come from stored data.
    """

    def __init__(self, workspace: Path, named: Collection[str] = ()) -> None:
        self._workspace, self._named = workspace.absolute(), named
        self._open: dict[str, Bench] = {}
        self._failed: dict[str, str] = {}

    def get(self, name: str) -> Bench:
        """Raises TargetUnavailable."""
        if name not in self._open and name not in self._failed:
            try:
                require_trusted(self._workspace, [name], self._named)
                bench = Bench(select(self._workspace, [name])[0])
                self._open[name] = bench
                bench.start()
            except (TargetUnavailable, UsageError) as error:
                self._failed[name] = str(error)
        if name in self._failed:
            raise TargetUnavailable(self._failed[name])
        return self._open[name]

    def close(self) -> None:
        for bench in self._open.values():
            bench.close()
