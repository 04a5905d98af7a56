import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from difftest.campaign.bench import Bench
from difftest.campaign.selection import available

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


class Workspace:
    """A user's folder, in which the real command runs."""

    def __init__(self, path):
        self.path = path

    def define(self, name, text):
        (self.path / "adapters").mkdir(exist_ok=True)
        (self.path / "adapters" / f"{name}.toml").write_text(text)

    def chip(self, *faults, name="chip"):
        self.define(name, f'adapter = "npu"\nfaults = {json.dumps(faults)}')

    def board(self, behaviour="", settings="", name="board"):
        """A `command` target: ONNX Runtime without optimizations, after the Python in `behaviour`."""
        script = self.path / f"{name}.py"
        script.write_text(Path(__file__).with_name("board.py").read_text().replace("# behaviour", behaviour))
        command = json.dumps([sys.executable, script.name, "{model}", "{inputs}", "{outputs}"])
        self.define(name, f'adapter = "command"\nformat = "onnx"\ncommand = {command}\n{settings}')

    def quick_board(self, behaviour="", settings=""):
        """The same as a persistent command, for tests that run it hundreds of times. It cannot crash or hang."""
        self.board(behaviour)
        command = json.dumps([sys.executable, str(Path(__file__).with_name("forking.py")), "board.py"])
        self.define(
            "board", f'adapter = "command"\nformat = "onnx"\npersistent = true\ncommand = {command}\n{settings}'
        )

    def start(self, *words, module="difftest"):
        command = [sys.executable, "-m", module, *map(str, words)]
        return subprocess.Popen(command, cwd=self.path, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def run(self, *words, module="difftest"):
        with self.start(*words, module=module) as process:
            out, err = process.communicate(timeout=300)
        return subprocess.CompletedProcess(words, process.returncode, out, err)

    def json(self, *words):
        result = self.run(*words, "--json")
        assert "Traceback" not in result.stderr, result.stderr
        return result.returncode, json.loads(result.stdout)

    def repro(self, finding):
        script = self.path / finding["path"] / "repro.py"
        return subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def bench(tmp_path):
    """bench(name) is that target, or a skip when its optional runtime is not installed."""
    opened = []

    def open_bench(name):
        choice = available(tmp_path)[name]
        if missing := choice.target.missing():
            pytest.skip(missing)
        opened.append(Bench(choice))
        return opened[-1]

    yield open_bench
    for each in opened:
        each.supervisor.close()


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
