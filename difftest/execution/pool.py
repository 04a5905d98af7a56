"""The testers that one process has open."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from difftest.adapters.selection import SelectedTarget, available, require_trusted, select
from difftest.execution.tester import Tester
from difftest.results.errors import TargetUnavailable, UsageError


class TesterPool:
    """Holds one tester for each target, and closes them all. No worker starts before it is needed.

    `selected` are the targets of the run. Others are opened by name: from the `workspace` with `get`, where only those
    that the user has `named` may be installed. `stopping` and `report_accepted` are passed on to the testers.
    """

    def __init__(
        self,
        selected: Sequence[SelectedTarget] = (),
        *,
        workspace: Path = Path(),
        named: Collection[str] = (),
        stopping: Callable[[], bool] = lambda: False,
        report_accepted: bool = True,
    ) -> None:
        self._workspace, self._named = workspace.absolute(), named
        self._stopping, self._report_accepted = stopping, report_accepted
        self._open: dict[str, Tester] = {}
        self._errors: dict[str, str] = {}
        self.testers = {each.target.name: self.add(each) for each in selected}
        """Those of the `selected` targets, by name."""

    def add(self, selected: SelectedTarget) -> Tester:
        """Return this target's tester, which is made on the first call."""
        name = selected.target.name
        if name not in self._open:
            self._open[name] = Tester(selected, self._stopping, self._report_accepted)
        return self._open[name]

    def built_in(self, name: str) -> Tester:
        """Return the tester of a built-in target, without starting it."""
        return self._open.get(name) or self.add(available(None)[name])

    def get(self, name: str) -> Tester:
        """Return the started tester for a name, which may come from a stranger's finding. Raises TargetUnavailable.

        A target that could not start is not tried again.
        """
        if name not in self._open and name not in self._errors:
            try:
                require_trusted(self._workspace, [name], self._named)
                self.add(select(self._workspace, [name])[0]).start()
            except (TargetUnavailable, UsageError) as error:
                self._errors[name] = str(error)
        if name in self._errors:
            raise TargetUnavailable(self._errors[name])
        return self._open[name]

    def close(self) -> None:
        for tester in self._open.values():
            tester.close()
