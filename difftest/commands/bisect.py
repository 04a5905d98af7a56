"""Finds the releases between which a failure lives."""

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
from difftest.store import entries
from difftest.store.observation import Result
from difftest.triage.replay import observe


@dataclass(frozen=True)
class Bisection:
    """`tried` is in the order of the releases. Those between two of the four named ones could not be judged."""

    target: str
    releases: int
    tried: dict[str, str]
    last_good: str | None = None
    first_bad: str | None = None
    last_bad: str | None = None
    first_fixed: str | None = None


@dataclass
class Bisector:
    """`ask` gives True where a release fails, False where it passes, and None where it cannot tell.

    The failure is taken to live in one stretch of the releases.
    """

    count: int
    ask: Callable[[int], bool | None]
    answers: dict[int, bool | None] = field(default_factory=dict)

    def _is_bad(self, index: int) -> bool | None:
        if index not in self.answers:
            self.answers[index] = self.ask(index)
        return self.answers[index]

    def any_bad(self, likely: Sequence[int]) -> int | None:
        return next((i for i in (*likely, self.count - 1, *_spread(0, self.count - 1)) if self._is_bad(i)), None)

    def edge(self, bad: int, step: int) -> tuple[int, int | None]:
        """From a bad release towards newer (1) or older (-1) ones: the farthest bad one, and the good one beyond."""
        good, between = None, list(range(bad + step, self.count if step > 0 else -1, step))
        while between:
            known = [position for position, index in enumerate(between) if index in self.answers]
            middle = known[0] if known else len(between) // 2
            is_bad = self._is_bad(index := between.pop(middle))
            if is_bad:
                bad, between = index, between[middle:]
            elif is_bad is not None:
                good, between = index, between[:middle]
        return bad, good


def _spread(start: int, stop: int) -> Iterator[int]:
    """All of a range, each as far from the earlier ones as can be."""
    spans = [(start, stop)]
    for low, high in spans:
        if low < high:
            yield (middle := (low + high) // 2)
            spans += [(middle + 1, high), (low, middle)]


def bisect(
    workspace: Path,
    path: Path,
    target: str | None,
    wheels: Path | None,
    span: tuple[str | None, str | None],
    on_result: Callable[[str, str], None],
) -> Bisection:
    """A finding or a corpus entry is looked for as it was stored. For a model, the first failure met is the one."""
    opened = open_model(path, None, {}, seed=0)
    finding = entries.as_finding(entries.load(path), target) if entries.is_entry(path) else opened.finding
    if finding and finding.rate:
        raise UsageError(f"{path} is intermittent, so a release that passes once cannot be called good")
    if opened.errors:
        raise UsageError(f"{path} is invalid: {opened.errors[0]}")
    if not (target := target or (finding.target if finding else next(iter(opened.targets), None))):
        raise UsageError(f"{path} is no finding, so say with --target whose releases to try")
    base, _, named = target.partition("@")
    known = available(workspace)
    if base not in known:
        raise UsageError(unknown("target", base, known))
    package = known[base].target.at("0").package
    builds = _within(releases.in_folder(package, wheels) if wheels else releases.published(package), *span)
    labels, results = list(builds), dict[str, str]()
    prepared = PreparedCase(opened.case(0), opened.files, opened.model.source)
    wanted: list[tuple[Result, str | None]] = []
    if finding and finding.target.partition("@")[0] == base:
        wanted.append((finding.kind, finding.title or None))

    def ask(index: int) -> bool | None:
        name = f"{base}@{labels[index]}"  # the release is from the user's index or --wheels, never from the finding
        try:
            with closing(TesterPool(workspace=workspace, named=[name])) as testers:
                observed = observe(testers.get(name), prepared)[0]
        except TargetUnavailable as error:
            results[labels[index]] = f"unavailable: {error}"
            on_result(labels[index], results[labels[index]])
            return None
        results[labels[index]] = str(observed)
        on_result(labels[index], str(observed))
        if observed.failed and not wanted and (observed.result == "mismatch" or index in likely):
            wanted.append((observed.result, observed.error))
        if observed.unknown_ops or observed.is_rid_of(wanted[0][0] if wanted else None):
            return False
        return True if wanted and observed.shows(*wanted[0]) else None

    hints = (named, finding.version if finding else "")
    likely = [i for i, label in enumerate(labels) if str(builds[label]) in hints] + [len(labels) - 1]
    bisector = Bisector(len(labels), ask)
    bad = bisector.any_bad(likely)
    ends = [] if bad is None else [*bisector.edge(bad, -1)[::-1], *bisector.edge(bad, 1)]
    if bad is None and not any(answer is False for answer in bisector.answers.values()):
        raise TargetUnavailable(f"no release of {package} could judge it")
    tried = {label: results[label] for label in labels if label in results}
    return Bisection(base, len(labels), tried, *(None if index is None else labels[index] for index in ends))


def _within(builds: Mapping[str, Version], oldest: str | None, newest: str | None) -> dict[str, Version]:
    try:
        low, high = Version(oldest or "0.dev0"), Version(newest or "9999!0")
    except InvalidVersion as error:
        raise UsageError(f"--from and --to take versions: {error}") from None
    if chosen := {label: version for label, version in builds.items() if low <= version <= high}:
        return chosen
    raise UsageError(f"there is no release between --from and --to. There are: {', '.join(builds)}")
