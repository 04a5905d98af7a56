"""A dead board, an unsupported operator and a bug must never look alike."""

import getpass
import json
import os
import platform
import shutil
import socket
import subprocess
import sys
import time
import tomllib

import psutil
import pytest

from difftest.execution import host
from difftest.execution.prepared import PreparedCase
from tests.support.graphs import single
from tests.support.processes import survivors
from tests.support.workspace import chip

FUZZ = (
    "fuzz",
    "--targets=board",
    "--profile=ordinary",
    "--types=int8",
    "--ops=pad,relu,conv_2d",
    "--size=1-2",
    "--seed=1",
)
RAW = """
import json, sys, numpy as np, onnxruntime
model, inputs, outputs = sys.argv[1:]
ends, data = json.load(open(inputs + "/tensors.json")), open(model, "rb").read()
feeds = {}
for i, x in enumerate(ends["inputs"]):
    feeds[x["name"]] = np.fromfile(f"{inputs}/input_{i}.bin", x["dtype"]).reshape(x["shape"])
for i, y in enumerate(onnxruntime.InferenceSession(data.removeprefix(b"blob")).run(None, feeds)):
    y.ravel()[: -1 if b"Tanh" in data else None].tofile(f"{outputs}/output_{i}.bin")
"""


def test_a_board_that_hangs_and_goes_down_gives_its_bug_and_its_hangs_and_nothing_else(workspace):
    settings = """
        timeout = 2
        max_jobs = 1
        arithmetic = "npu"
        reset_command = ["sh", "-c", "rm -f wedged; echo reset >> resets"]
        version_command = ["echo", "firmware 7"]
        log_command = ["echo", "npu: ready"]
    """
    fate = {"9": "hang", "30": "wedged", "60": "down", "130": "garbage", "190": "hang"}
    chip(workspace, faults=["channel-0-scale"], settings=settings, fate=fate)
    code, result = workspace.json(*FUZZ, "--cases=40", "--jobs=2")
    (finding, hang), counts = result["findings"], result["targets"]["board"]
    assert hang["kind"] == "timeout" and hang["rate"]["failures"] <= 2 < hang["rate"]["runs"]
    assert (workspace.path / "calls").stat().st_size > 190
    assert (code, finding["kind"], finding["needs"], finding["version"]) == (
        1,
        "mismatch",
        ["per-channel"],
        "firmware 7",
    )
    assert counts["recoveries"] == len((workspace.path / "resets").read_text().split())
    assert 3 <= counts["recoveries"] <= 5 - hang["rate"]["failures"]  # a hang that meets the canary is one more
    assert (workspace.path / finding["path"] / "board.log").read_text() == "npu: ready\n"
    assert workspace.repro(finding).returncode == 1


def test_a_board_that_stays_dead_ends_the_run_with_no_finding(workspace):
    chip(workspace, settings='timeout = 1.5\nrecovery = 1\nreset_command = ["echo", "no relay"]', fate={"12": "wedged"})
    result = workspace.run(*FUZZ, "--cases=40", "--jobs=1")
    assert result.returncode == 3 and "after a reset (no relay), so the set-up is at fault" in result.stdout
    assert not list(workspace.path.glob("reports/findings/*"))


def test_a_case_that_takes_the_board_down_each_time_is_a_finding(workspace):
    dies = "if b'Sigmoid' in model: Path('dead').touch()\nif os.path.exists('dead'): sys.exit(1)"
    workspace.board(dies, 'reset_command = ["rm", "dead"]')
    words = ("--ops=logistic", "--size=1", "--cases=1", "--no-reduce")
    code, result = workspace.json("fuzz", "--targets=board", "--profile=ordinary", "--seed=1", *words)
    assert (code, [(f["kind"], f["ops"]) for f in result["findings"]]) == (1, [("run-error", ["logistic"])])


def test_no_more_than_max_jobs_use_the_board(workspace):
    busy = "os.mkdir('busy'); import time; time.sleep(0.1); os.rmdir('busy')"
    workspace.board(busy, "max_jobs = 1\ncanary = false")
    code, result = workspace.json(*FUZZ, "--cases=3", "--jobs=3")
    assert (code, result["targets"]["board"]["passed"]) == (0, 3)


def test_a_compile_step_runs_once_and_raw_files_carry_the_tensors(workspace, tester):
    (workspace.path / "run.py").write_text(RAW)
    compiler = (
        'echo >> compiled; grep -q Sigmoid "$0" && { echo no tile fits; exit 1; }; (printf blob; cat "$0") > "$1"'
    )
    workspace.define(
        "board",
        'adapter = "command"\nformat = "onnx"\ntensors = "raw"\ncanary = false\n'
        f"compile_command = {json.dumps(['sh', '-c', compiler, '{model}', '{compiled}'])}\n"
        f"command = {json.dumps([sys.executable, 'run.py', '{compiled}', '{inputs}', '{outputs}'])}",
    )
    board, case = tester("board"), single("relu", [[-3, 5]], 0.1, 0.1)
    twice = PreparedCase(type(case)(case.graph, {name: x.repeat(2, 0) for name, x in case.inputs.items()}))
    assert board.test(twice, False).status == "passed" and (workspace.path / "compiled").read_text() == "\n"
    refused = board.run_and_judge(PreparedCase(single("logistic", [1], 0.1, 0.1))).outcome
    assert (refused.status, refused.stage, refused.message[-12:]) == ("compile-error", "compile", "no tile fits")
    assert "right size" in board.run_and_judge(PreparedCase(single("tanh", [1, 2], 0.1, 0.1))).outcome.message


@pytest.mark.parametrize(("rounding", "kernel", "bits"), [("natural", 5, 16), ("double", 3, 32), ("truncate", 7, 32)])
def test_probe_recovers_a_hidden_profile(workspace, rounding, kernel, bits):
    hidden = {"rounding": rounding, "rounding_by_op": {"fully_connected": "single"}, "multiplier_bits": bits}
    hidden |= {"max_kernel": kernel, "max_stride": 2, "max_dimension": 300, "types": ["int8"]}
    chip(workspace, {**hidden, "missing_ops": ["gather", "tanh"]})
    result = workspace.run("targets", "probe", "board", "--out=adapters/draft.toml")
    assert result.returncode == 0, result.stderr
    assert tomllib.loads(result.stdout)["hardware"] == {**hidden, "missing_ops": ["gather", "tanh"]}
    chip(workspace, hidden, settings='arithmetic = "draft"')
    assert workspace.run(*FUZZ, "--cases=10", "--jobs=1").returncode == 0


@pytest.fixture
def sshd(tmp_path_factory):
    """The options with which ssh reaches a server of our own on the loopback address, and that server."""
    program = shutil.which("sshd", path=os.environ["PATH"] + ":/usr/sbin")
    if not (program and shutil.which("ssh")):
        pytest.skip("OpenSSH is not installed")
    home = tmp_path_factory.mktemp("ssh")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (home / "known").write_text(f"[127.0.0.1]:{port} {(home / 'host.pub').read_text()}")
    settings = (
        f"ListenAddress=127.0.0.1:{port}",
        f"AuthorizedKeysFile={home}/user.pub",
        "StrictModes=no",
        "PidFile=none",
    )
    command = [program, "-D", "-f", os.devnull, "-h", home / "host", *(f"-o{setting}" for setting in settings)]
    with subprocess.Popen(command) as server:
        while server.poll() is None and not psutil.Process(server.pid).net_connections():
            time.sleep(0.05)
        options = ["-F", os.devnull, "-p", str(port), "-i", str(home / "user"), f"-oUserKnownHostsFile={home}/known"]
        yield [*options, f"{getpass.getuser()}@127.0.0.1"], server
        server.kill()


def test_a_board_over_ssh(workspace, tester, sshd):
    options, server = sshd
    behaviour = (
        "if b'Sigmoid' in model: os.abort()\nif b'Tanh' in model: print('no tanh'); sys.exit(10)\n"
        "if b'Abs' in model: sys.exit(255)\n"
        "if b'Exp' in model: import time; Path(__file__).with_name('pid').write_text(str(os.getpid())); time.sleep(99)"
    )
    workspace.board(behaviour, name="a $board's")
    command = [sys.executable, str(workspace.path / "a $board's.py"), "{model}", "{inputs}", "{outputs}"]
    (workspace.path / "adapters/a $board's.toml").unlink()
    keys = f'adapter = "command"\nformat = "onnx"\nrecovery = 1\nssh = {json.dumps(options)}\n'
    workspace.define("board", keys + f"command = {json.dumps(command)}")
    board = tester("board")
    outcomes = [
        board.run_and_judge(PreparedCase(single(op, [-3, 5], 0.1, 0.1))) for op in ("relu", "logistic", "tanh", "abs")
    ]
    assert [run_result.outcome.status for run_result in outcomes] == ["ran", "crash", "unsupported", "run-error"]
    assert outcomes[0].kind is None and "SIGABRT" in outcomes[1].title and "no tanh" in outcomes[2].title
    assert (board.machine.cpu, board.machine.platform.split(",")[0]) == (host.cpu(), f"Linux {platform.machine()}")
    assert board.run_and_judge(PreparedCase(single("exp", [1], 0.1, 0.1)), timeout=1.5).kind == "timeout"
    pid = int((workspace.path / "pid").read_text())
    assert not survivors([psutil.Process(pid)] if psutil.pid_exists(pid) else [])
    board.close()
    server.kill()
    code, result = workspace.json(*FUZZ, "--cases=2")
    assert (code, result["findings"]) == (3, []) and "set-up is at fault: ssh" in result["targets"]["board"]["error"]


def run_batch(workspace, behaviour):
    workspace.board(behaviour)
    return subprocess.run(["sh", "batch/run.sh", sys.executable, "board.py"], cwd=workspace.path, capture_output=True)


def test_a_batch_goes_out_and_comes_back(workspace):
    workspace.board()
    words = ("fuzz", "--emit=batch", "--targets=board", "--profile=ordinary", "--ops=relu,logistic,abs", "--size=1-2")
    assert workspace.json(*words, "--cases=16", "--seed=1")[1]["cases"] == 16
    assert "is not empty" in workspace.run(*words).stderr
    assert workspace.run("check", "batch").returncode == 3
    assert run_batch(workspace, "sys.exit(1)").returncode == 3
    code, result = workspace.json("check", "batch")
    assert (code, result["findings"]) == (3, []) and "set-up" in result["targets"]["board"]["error"]
    bugs = "model = model.replace(b'\\x03Abs', b'\\x03Neg')\nif b'Sigmoid' in model: os.abort()"
    assert run_batch(workspace, bugs).returncode == 0
    damaged = next(workspace.path.glob("batch/0*/outputs.npz"))
    damaged.write_bytes(damaged.read_bytes()[:50])
    code, result = workspace.json("check", "batch")
    assert code == 1 and result["notes"] == ["1 of the 16 cases came back without a result"]
    assert sorted((f["kind"], f["ops"]) for f in result["findings"]) == [("crash", ["logistic"]), ("mismatch", ["abs"])]
    assert result["targets"]["board"]["passed"] > 0
