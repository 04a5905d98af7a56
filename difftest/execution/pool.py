"""The benches of one process: those of the run's targets, and those that are asked for a second opinion."""

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from difftest.adapters.selection import SelectedTarget, available, require_trusted, select
from difftest.execution.tester import Tester
from difftest.results.errors import TargetUnavailable, UsageError

_WITNESSES = ("ort-noopt", "litert-ref")
"""The plainest kernels of each format. They come with the base install."""


class Peers:
    """No worker starts before it is needed. `baseline` is the name of one of the `selected`."""

    def __init__(
        self,
        selected: Sequence[SelectedTarget],
        baseline: str | None = None,
        stopping: Callable[[], bool] = lambda: False,
        strict: bool = True,
    ) -> None:
        self.testers = {choice.target.name: Tester(choice, stopping, strict) for choice in selected}
        self.baseline, self._stopping = baseline, stopping
        self._witnesses: dict[str, Tester] = {}

    def contrast(self, tester: Tester) -> Tester | None:
        """A target is compared with the baseline, and the baseline with the first target."""
        if self.baseline is None:
            return None
        if tester.target.name != self.baseline:
            return self.testers[self.baseline]
        return next(other for other in self.testers.values() if other is not tester)

    def others(self, tester: Tester) -> Iterator[Tester]:
        """The witnesses, and the run's own targets as far as they are quick."""
        for name in _WITNESSES:
            if name not in self.testers and name not in self._witnesses:
                self._witnesses[name] = Tester(available(None)[name], self._stopping)
        for name, other in {**self._witnesses, **self.testers}.items():
            if other is not tester and (name in _WITNESSES or 0 < other.seconds_per_run < 0.1):
                yield other

    def close(self) -> None:
        for tester in (*self.testers.values(), *self._witnesses.values()):
            tester.close()


class Benches:
    """Benches that are opened by name when first needed. A target that could not start is not tried again.

    Only the targets that the user has `named` may be installed. Any other name is taken to come from stored data.
    """

    def __init__(self, workspace: Path, named: Collection[str] = ()) -> None:
        self._workspace, self._named = workspace.absolute(), named
        self._open: dict[str, Tester] = {}
        self._failed: dict[str, str] = {}

    def get(self, name: str) -> Tester:
        """Raises TargetUnavailable."""
        if name not in self._open and name not in self._failed:
            try:
                require_trusted(self._workspace, [name], self._named)
                tester = Tester(select(self._workspace, [name])[0])
                self._open[name] = tester
                tester.start()
            except (TargetUnavailable, UsageError) as error:
                self._failed[name] = str(error)
        if name in self._failed:
            raise TargetUnavailable(self._failed[name])
        return self._open[name]

    def close(self) -> None:
        for tester in self._open.values():
            tester.close()
