"""`difftest bisect`: finds the releases in which a failure appeared and was fixed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import InvalidVersion, Version

from difftest.adapters import releases
from difftest.adapters.selection import available
from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.models.opening import open_model
from difftest.results.errors import TargetUnavailable, UsageError, unknown
from difftest.results.status import Kind
from difftest.store import entries
from difftest.store.observation import Result
from difftest.triage.replay import observe


@dataclass(frozen=True)
class Bisection:
    """The ends of the range of releases that fail. An end that was not found is None.

    `releases` counts all that there are, and `tried` has the result of each that ran, in their order. Any release
    between the last good and the first bad one, or the last bad and the first fixed one, could not be judged.
    """

    target: str
    releases: int
    tried: dict[str, str]
    last_good: str | None = None
    first_bad: str | None = None
    last_bad: str | None = None
    first_fixed: str | None = None


@dataclass
class Bisector:
    """A binary search over `count` releases, of which one unbroken range is assumed to fail.

    `ask` gives True for the index of a release that fails, False for one that passes, and None if it cannot tell.
    """

    count: int
    ask: Callable[[int], bool | None]
    answers: dict[int, bool | None] = field(default_factory=dict)

    def _is_bad(self, index: int) -> bool | None:
        if index not in self.answers:
            self.answers[index] = self.ask(index)
        return self.answers[index]

    def any_bad(self, likely: Sequence[int]) -> int | None:
        """Find any release that fails. Try the `likely` ones first, then the newest, then all others."""
        order = (*likely, self.count - 1, *_spread(0, self.count - 1))
        return next((index for index in order if self._is_bad(index)), None)

    def edge(self, bad: int, step: int) -> tuple[int, int | None]:
        """Search from a bad release towards newer (`step` 1) or older (-1) ones.

        Return the farthest bad one, and the good one beyond it if there is one.
        """
        good = None
        between = list(range(bad + step, self.count if step > 0 else -1, step))
        while between:
            known = [position for position, index in enumerate(between) if index in self.answers]
            middle = known[0] if known else len(between) // 2
            index = between.pop(middle)
            is_bad = self._is_bad(index)
            if is_bad:
                bad, between = index, between[middle:]
            elif is_bad is not None:
                good, between = index, between[:middle]
        return bad, good


def _spread(start: int, stop: int) -> Iterator[int]:
    """Yield all numbers of a range, each as far from the earlier ones as it can be."""
    spans = [(start, stop)]
    for low, high in spans:
        if low < high:
            middle = (low + high) // 2
            yield middle
            spans += [(middle + 1, high), (low, middle)]


@dataclass
class _ReleaseTest:
    """Runs the case on one release at a time, and tells whether it has the failure that is sought."""

    workspace: Path
    target: str
    labels: list[str]
    """The releases, the oldest first. The methods take an index into these."""

    likely: list[int]
    prepared: PreparedCase
    on_result: Callable[[str, str], None]
    sought: tuple[Result, str | None] | None
    """The failure's kind and error text. If none is stored, it is the first mismatch, or a likely release's failure."""

    results: dict[str, str] = field(default_factory=dict)

    def is_bad(self, index: int) -> bool | None:
        """Return None if the release cannot tell: it is unavailable, declines the case, or fails in another way."""
        label = self.labels[index]
        name = f"{self.target}@{label}"  # the release is from the user's index or --wheels, never from the finding
        try:
            with closing(TesterPool(workspace=self.workspace, named=[name])) as testers:
                observed, _ = observe(testers.get(name), self.prepared)
        except TargetUnavailable as error:
            self._record(label, f"unavailable: {error}")
            return None
        self._record(label, str(observed))
        if observed.failed and not self.sought and (observed.result == Kind.MISMATCH or index in self.likely):
            self.sought = observed.result, observed.error
        if observed.unknown_ops or observed.is_rid_of(self.sought[0] if self.sought else None):
            return False
        return True if self.sought and observed.shows(*self.sought) else None

    def _record(self, label: str, result: str) -> None:
        self.results[label] = result
        self.on_result(label, result)


def bisect(
    workspace: Path,
    path: Path,
    target: str | None,
    wheels: Path | None,
    span: tuple[str | None, str | None],
    on_result: Callable[[str, str], None],
) -> Bisection:
    """Bisect a finding, a corpus entry or a model over the target's releases, or over the builds in `wheels`.

    `span` holds the oldest and the newest version to try. `on_result` is told each release and its result.
    """
    opened = open_model(path, None, {}, seed=0)
    finding = entries.as_finding(entries.load(path), target) if entries.is_entry(path) else opened.finding
    if finding and finding.rate:
        raise UsageError(f"{path} is intermittent, so a release that passes once cannot be called good")
    if opened.errors:
        raise UsageError(f"{path} is invalid: {opened.errors[0]}")
    if not target:
        target = finding.target if finding else next(iter(opened.targets), None)
    if not target:
        raise UsageError(f"{path} is no finding, so say with --target whose releases to try")
    base, _, named = target.partition("@")
    known = available(workspace)
    if base not in known:
        raise UsageError(unknown("target", base, known))
    package = known[base].target.at("0").package
    builds = _within(releases.in_folder(package, wheels) if wheels else releases.published(package), *span)
    labels = list(builds)
    prepared = PreparedCase(opened.case(0), opened.files, opened.model.source)
    sought = None
    if finding and finding.target.partition("@")[0] == base:
        sought = finding.kind, finding.title or None
    hints = (named, finding.version if finding else "")
    likely = [index for index, label in enumerate(labels) if str(builds[label]) in hints] + [len(labels) - 1]

    test = _ReleaseTest(workspace, base, labels, likely, prepared, on_result, sought)
    bisector = Bisector(len(labels), test.is_bad)
    bad = bisector.any_bad(likely)
    ends: list[int | None] = []
    if bad is not None:
        first_bad, last_good = bisector.edge(bad, step=-1)
        last_bad, first_fixed = bisector.edge(bad, step=1)
        ends = [last_good, first_bad, last_bad, first_fixed]
    elif False not in bisector.answers.values():
        raise TargetUnavailable(f"no release of {package} could judge it")
    tried = {label: test.results[label] for label in labels if label in test.results}
    return Bisection(base, len(labels), tried, *(None if index is None else labels[index] for index in ends))


def _within(builds: Mapping[str, Version], oldest: str | None, newest: str | None) -> dict[str, Version]:
    """Return the builds between --from and --to."""
    try:
        low, high = Version(oldest or "0.dev0"), Version(newest or "9999!0")
    except InvalidVersion as error:
        raise UsageError(f"--from and --to take versions: {error}") from None
    if chosen := {label: version for label, version in builds.items() if low <= version <= high}:
        return chosen
    raise UsageError(f"there is no release between --from and --to. There are: {', '.join(builds)}")
