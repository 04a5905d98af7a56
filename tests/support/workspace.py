"""A user's folder in which tests run the real command."""

import json
import subprocess
import sys
from pathlib import Path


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


def chip(workspace, hardware=None, faults=(), settings="", fate=None):
    words = [sys.executable, str(Path(__file__).with_name("chip.py")), json.dumps(hardware or {}), json.dumps(faults)]
    keys = f'adapter = "command"\nformat = "tflite"\npersistent = true\ncommand = {json.dumps(words)}\n'
    workspace.define("board", keys + settings)
    (workspace.path / "fate").write_text(json.dumps(fate or {}))
