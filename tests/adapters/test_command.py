"""The `command` adapter, and through it the supervision of workers."""

import json
import os
import sys
import time

import numpy as np
import psutil
import pytest

from difftest.adapters.command import runner
from difftest.execution.prepared import PreparedCase
from tests.support.graphs import single

FUZZ = (
    "fuzz",
    "--targets",
    "board",
    "--ops",
    "logistic,relu",
    "--size",
    2,
    "--profile",
    "ordinary",
    "--seed",
    1,
    "--jobs",
    1,
    "--cases",
    4,
)
MISBEHAVIOURS = {
    "abort": ("os.abort()", "crash", "SIGABRT"),
    "segfault": ("import ctypes; ctypes.string_at(0)", "crash", "SIGSEGV"),
    "hang": ("import time; time.sleep(600)", "timeout", "no answer"),
    "allocation": ("import time; held = [b'x' * (1 << 20) for _ in range(600)]; time.sleep(600)", "crash", "memory"),
    "compile": ("print('no tile fits'); sys.exit(11)", "compile-error", "no tile fits"),
    "run": ("sys.exit(5)", "run-error", "exit status 5"),
    "no outputs": ("sys.exit(0)", "run-error", "no .npz"),
}


@pytest.mark.parametrize("name", MISBEHAVIOURS)
def test_a_failure_is_one_reduced_finding_and_the_run_goes_on(workspace, name):
    action, kind, message = MISBEHAVIOURS[name]
    workspace.board(f"if b'Sigmoid' in model: {action}", f"timeout = {2 if name == 'hang' else 60}\nmemory_mb = 400")
    code, result = workspace.json(*FUZZ)
    (finding,), counts = result["findings"], result["targets"]["board"]
    assert (code, finding["kind"], finding["ops"], finding["reduced"]) == (1, kind, ["logistic"], True)
    assert message in finding["message"]
    assert finding["hits"] == counts["failed"] > 1 and counts["passed"] == 4 - counts["failed"] > 0
    assert workspace.repro(finding).returncode == 1
    workspace.board()
    assert workspace.repro(finding).returncode == 0
    workspace.board("sys.exit(12)")
    assert workspace.repro(finding).returncode == 2


def test_a_failure_of_every_case_is_the_set_up_or_without_a_canary_one_finding(workspace):
    words = ("fuzz", "--targets", "board", "--cases", 12, "--seed", 1, "--profile", "ordinary")
    workspace.board("sys.exit(1)")
    code, result = workspace.json(*words)
    assert (code, result["findings"]) == (3, []) and "set-up is at fault" in result["targets"]["board"]["error"]
    workspace.board("sys.exit(1)", "canary = false")
    code, result = workspace.json(*words)
    assert (code, [finding["hits"] for finding in result["findings"]]) == (1, [12])


@pytest.mark.parametrize(("status", "column"), [(10, "unsupported"), (12, "undecided")])
def test_declining_or_being_down_is_no_finding_and_no_pass(workspace, status, column):
    workspace.board(f"if {status} == 10 or b'Conv' not in model: sys.exit({status})")
    code, result = workspace.json(*FUZZ)
    assert (code, result["findings"], result["targets"]["board"]["passed"]) == (3, [], 0)
    assert result["targets"]["board"][column] > 0


@pytest.mark.parametrize("canary", ["true", "false"])
def test_a_board_that_is_down_for_many_cases_does_not_pass(workspace, canary):
    workspace.quick_board("if b'Mul' in model: sys.exit(12)", f"canary = {canary}")
    code, result = workspace.json("fuzz", "--targets=board", "--ops=mul,relu", "--size=1", "--cases=12", "--seed=1")
    counts = result["targets"]["board"]
    assert (code, result["without_verdict"]) == (3, ["board"])
    assert counts["passed"] > 1 and counts["down"] == counts["undecided"] > 1
    merged = workspace.run("merge", "reports", "--out=all")
    assert merged.returncode == 3 and f"board was down for {counts['down']} cases" in merged.stdout


def test_a_failure_that_does_not_repeat_is_intermittent(workspace):
    workspace.board("if b'Conv' not in model and not os.path.exists('once'): Path('once').touch(); os.abort()")
    code, result = workspace.json(*FUZZ, "--no-reduce")
    (finding,), counts = result["findings"], result["targets"]["board"]
    assert (code, finding["kind"], finding["rate"]["failures"]) == (1, "crash", 1)
    assert (counts["passed"], counts["failed"], counts["unconfirmed"]) == (3, 1, 0)


def test_a_missing_program_cannot_start(workspace):
    workspace.define("board", 'adapter = "command"\nformat = "onnx"\ncommand = ["./nothing", "{outputs}"]')
    result = workspace.run(*FUZZ)
    assert result.returncode == 3 and "'./nothing' is not found" in result.stderr


def test_time_bounds_a_hang_and_leaves_no_process(workspace):
    workspace.board("import time; Path('pid').write_text(str(os.getpid())); time.sleep(600)", "timeout = 600")
    code, result = workspace.json("fuzz", "--targets", "board", "--time", "6s", "--jobs", 1)
    assert (code, result["findings"]) == (3, [])
    pid = int((workspace.path / "pid").read_text())
    time.sleep(0.5)
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_any_name_can_cross_in_an_npz(tmp_path):
    names = ["file", "allow_pickle", "x", "x.npy", "/a/../b:0", "é"]
    paths = runner.write_inputs(str(tmp_path), {name: np.array([i]) for i, name in enumerate(names)}, None)
    assert np.concatenate(runner.read_outputs(paths["inputs"], names, None)).tolist() == list(range(6))


LOUD = """
import os, sys
for _ in range(150):
    sys.stderr.write("x" * 2**20)
if os.fstat(2).st_size > 2**20:
    sys.exit("it all went into a file")
print("\\nno tile fits", file=sys.stderr, flush=True)
if not sys.argv[1:]:
    print("difftest: 11", flush=True)
    sys.stdin.read()
sys.exit(11)
"""
LOUD_KEYS = {
    "command": 'command = [PYTHON, "loud.py", "{outputs}"]',
    "compile_command": 'command = ["true", "{outputs}"]\ncompile_command = [PYTHON, "loud.py", "{compiled}"]',
    "persistent": 'command = [PYTHON, "loud.py"]\npersistent = true',
    "ssh": 'command = [PYTHON, "loud.py", "{outputs}"]\nssh = "board"',
}


@pytest.fixture
def greeting_ssh(workspace, monkeypatch):
    """An `ssh` that runs its script here, after a shell that prints in both streams as it starts."""
    program = workspace.path / "ssh"
    program.write_text(
        '#!/bin/sh\ncase " $* " in *" -N "*) exit 0;; esac\nfor script; do :; done\n'
        'printf "Welcome\\n0\\nno newline"; echo "a stale locale" >&2\nexec setsid -w sh -c "$script"\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{workspace.path}:{os.environ['PATH']}")


def outcome_on(tester):
    return tester("board").run(PreparedCase(single("relu", [-3, 5], 0.1, 0.1))).outcome


@pytest.mark.parametrize("way", LOUD_KEYS)
def test_only_the_end_of_one_endless_line_is_kept(workspace, tester, greeting_ssh, way):
    (workspace.path / "loud.py").write_text(LOUD)
    keys = LOUD_KEYS[way].replace("PYTHON", json.dumps(sys.executable))
    workspace.define("board", f'adapter = "command"\nformat = "onnx"\ncanary = false\nmemory_mb = 150\n{keys}')
    outcome = outcome_on(tester)
    assert (outcome.status, outcome.message) == ("compile-error", "CommandError: exit status 11: no tile fits")


def test_what_the_board_prints_at_start_up_is_ignored(workspace, tester, greeting_ssh):
    workspace.board(settings='ssh = "board"\ncanary = false')
    assert outcome_on(tester).outputs["t1"].tolist() == [[0, 5]]
    workspace.board("sys.exit(5)", 'ssh = "board"\ncanary = false')
    assert outcome_on(tester).message == "CommandError: exit status 5: "


def test_a_server_that_the_program_leaves_running_holds_nothing_up(workspace, tester):
    workspace.board("os.system('sleep 600 &')", "canary = false\ntimeout = 20")
    assert outcome_on(tester).status == "ran"


def test_a_log_that_a_runner_keeps_is_emptied_when_it_grows(workspace, tester):
    """As Vela's runner does. This program stands in for it, and waits for that to happen."""
    workspace.board(
        "import time; log = Path(os.environ['TMPDIR'], 'compiler.log'); log.write_bytes(bytes(20 << 20))\n"
        "while log.stat().st_size: time.sleep(0.01)",
        "canary = false\ntimeout = 20",
    )
    assert outcome_on(tester).status == "ran"
