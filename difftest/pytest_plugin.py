"""A pytest plugin that makes a test of each corpus entry on each of its targets.

pytest loads it in every project, so it imports the rest of difftest only when it meets a corpus.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

_POOLS = pytest.StashKey[dict[Path, Any]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("difftest")
    group.addoption("--difftest-targets", metavar="A,B", default="", help="Run the corpus on these targets instead.")
    group.addoption("--difftest-strict", action="store_true", help="Fail where a known failure has been fixed.")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Collect a corpus entry by its expected.toml. If that is lost, collect it by its case.json, so that it fails."""
    name = "expected.toml" if file_path.with_name("expected.toml").exists() else "case.json"
    if file_path.name == name and file_path.parent.parent.name == "corpus":
        return CorpusEntry.from_parent(parent, path=file_path)
    return None


def pytest_unconfigure(config: pytest.Config) -> None:
    for testers in config.stash.get(_POOLS, {}).values():
        testers.close()


def _named(config: pytest.Config) -> list[str]:
    """Return the targets of --difftest-targets."""
    return [name.strip() for name in config.getoption("--difftest-targets").split(",") if name.strip()]


class CorpusEntry(pytest.File):
    """One entry of the corpus. It holds a test for each target, or one failing test if it names none."""

    def collect(self) -> Iterator[pytest.Item]:
        from difftest.results.errors import UsageError
        from difftest.store.entries import expected_in

        try:
            targets = _named(self.config) or expected_in(self.path.parent).targets
        except UsageError:  # an error while collecting would keep all other tests from running
            targets = []
        for target in dict.fromkeys(targets or [""]):
            yield Replay.from_parent(self, name=target or "readable", target=target)


class Replay(pytest.Item):
    """The test of one entry on one target. A known failure is an xfail, and a regression fails."""

    def __init__(self, target: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._target = target

    def runtest(self) -> None:
        from difftest.commands.corpus.replay import replay
        from difftest.commands.corpus.result import State
        from difftest.execution.pool import TesterPool
        from difftest.reports.corpus import explanation, unconfirmed_failure
        from difftest.results.errors import TargetUnavailable, UsageError
        from difftest.store import entries

        workspace = self.path.parents[2]
        testers = self.config.stash.setdefault(_POOLS, {}).setdefault(
            workspace, TesterPool(workspace=workspace, named=_named(self.config))
        )
        try:
            entry = entries.load(self.path.parent)
            if not self._target:
                raise UsageError(f"{self.path}: expects nothing of any target")
            row = replay(testers.get(self._target), entry)
        except (UsageError, TargetUnavailable) as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        self.user_properties.append(("difftest", row.state.value))  # pytest-xdist can send only plain types
        if row.unconfirmed:
            self.warn(pytest.PytestWarning(unconfirmed_failure(row)))
        is_strict = self.config.getoption("--difftest-strict")
        if (
            row.state in (State.REGRESSED, State.CHANGED)
            or row.lacks_verdict
            or (row.state == State.FIXED and is_strict)
        ):
            pytest.fail(explanation(row), pytrace=False)
        elif row.state == State.FIXED:
            self.warn(pytest.PytestWarning(explanation(row)))
        elif row.state == State.KNOWN:
            pytest.xfail(explanation(row))
        elif row.state == State.SKIPPED:
            pytest.skip(explanation(row))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.parent.name} on {self.name}"
