"""Makes each entry of the corpus, on each of its targets, a test. pytest loads this always, so it imports late."""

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
    """An entry that has lost one of its two files is collected by the other, and fails."""
    name = "expected.toml" if file_path.with_name("expected.toml").exists() else "case.json"
    if file_path.name == name and file_path.parent.parent.name == "corpus":
        return CorpusEntry.from_parent(parent, path=file_path)
    return None


def pytest_unconfigure(config: pytest.Config) -> None:
    for testers in config.stash.get(_POOLS, {}).values():
        testers.close()


def _named(config: pytest.Config) -> list[str]:
    return [name.strip() for name in config.getoption("--difftest-targets").split(",") if name.strip()]


class CorpusEntry(pytest.File):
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
    def __init__(self, target: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._target = target

    def runtest(self) -> None:
        from difftest.commands.corpus import replay
        from difftest.execution.pool import Benches
        from difftest.reports.corpus import explanation, unconfirmed_failure
        from difftest.results.errors import TargetUnavailable, UsageError
        from difftest.store import entries

        workspace = self.path.parents[2]
        testers = self.config.stash.setdefault(_POOLS, {}).setdefault(
            workspace, Benches(workspace, _named(self.config))
        )
        try:
            entry = entries.load(self.path.parent)
            if not self._target:
                raise UsageError(f"{self.path}: expects nothing of any target")
            row = replay(testers.get(self._target), entry)
        except (UsageError, TargetUnavailable) as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        self.user_properties.append(("difftest", row.state))
        if row.unconfirmed:
            self.warn(pytest.PytestWarning(unconfirmed_failure(row)))
        is_strict = self.config.getoption("--difftest-strict")
        if row.state == "regressed" or row.lacks_verdict or (row.state == "fixed" and is_strict):
            pytest.fail(explanation(row), pytrace=False)
        elif row.state == "fixed":
            self.warn(pytest.PytestWarning(explanation(row)))
        elif row.state != "passing":
            (pytest.xfail if row.state == "known" else pytest.skip)(explanation(row))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.parent.name} on {self.name}"
