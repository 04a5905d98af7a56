import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from difftest.adapters.selection import available
from difftest.execution.tester import Tester
from tests.support.github import TOKEN, MockGitHub
from tests.support.workspace import Workspace

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def tester(tmp_path):
    """tester(name) is that target, or a skip when its optional runtime is not installed."""
    opened = []

    def open_tester(name):
        choice = available(tmp_path)[name]
        if missing := choice.target.missing():
            pytest.skip(missing)
        opened.append(Tester(choice))
        return opened[-1]

    yield open_tester
    for each in opened:
        each.close()


@pytest.fixture(scope="session")
def _found(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("found"))
    space.chip("pad-with-zero", "arg-max-takes-last")
    space.run(
        "fuzz", "--targets=chip", "--ops=pad,arg_max", "--types=int8", "--profile=ordinary", "--cases=60", "--seed=1"
    )
    return space.path


@pytest.fixture
def found(workspace, _found):
    """The workspace after a run on a chip with two faults. It gives their findings' folders by operator."""
    shutil.copytree(_found, workspace.path, dirs_exist_ok=True)
    folders = {folder.name.split("-")[2]: folder for folder in (workspace.path / "reports/findings").iterdir()}
    assert folders.keys() == {"pad", "arg_max"}
    return folders


@pytest.fixture
def github(monkeypatch, tmp_path):
    server = MockGitHub()
    monkeypatch.setenv("DIFFTEST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    monkeypatch.setenv("GITHUB_API_URL", server.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()
