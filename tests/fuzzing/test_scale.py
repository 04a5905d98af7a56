"""Shards, and a real Dask cluster on the loopback address."""

import json
import shutil
import subprocess
import sys
import time

import psutil
import pytest

from difftest.execution.host import cpu
from difftest.store import findings
from tests.support.paths import ROOT
from tests.support.processes import FUZZ, counts, survivors

WORKFLOWS = sorted(ROOT.glob("docs/workflows/*.yml"))


def test_shards_add_up_to_the_whole_run_and_merging_again_changes_nothing(workspace):
    workspace.chip("pad-with-zero")
    _, whole = workspace.json(*FUZZ, "--cases=100", "--out=whole")
    for i in (1, 2, 3):
        workspace.run(*FUZZ, "--cases=100", f"--shard={i}/3", f"--out=part{i}", "--jobs=1")
    record = next(workspace.path.glob("part2/findings/*/finding.json"))
    record.write_text(record.read_text().replace(cpu(), "Another CPU"))
    code, partial = workspace.json("merge", "part1", "part3")
    assert (code, partial["gaps"]) == (3, ["shard 2/3 is missing"])
    for _ in range(2):
        code, merged = workspace.json("merge", "part1", "part2", "part3")
        assert code == 1 and counts(merged)[2:] == counts(whole)[2:] and merged["cases"] == 100
        stored = [findings.load(folder).finding for folder in workspace.path.glob("reports/findings/*")]
        assert {f.id for f in stored} == {f["id"] for f in whole["findings"]}
        assert sum(f.hits for f in stored) == counts(whole)[3]
        assert {name for finding in stored for name in finding.cpus} == {cpu(), "Another CPU"}
    assert workspace.repro(merged["findings"][0]).returncode == 1
    workspace.run("report")
    assert "100 cases" in (workspace.path / "reports/summary.md").read_text()
    workspace.run("corpus", "add", *(finding["path"] for finding in merged["findings"]))
    assert workspace.run("merge", "part1", "part2", "part3").returncode == 0


def test_merge_names_a_damaged_folder_and_takes_the_rest(workspace, found):
    (found["pad"] / "case.json").write_text("{")
    (found["arg_max"] / "notes.txt").write_text("mine")
    code, merged = workspace.json("merge", "reports", "--out=all")
    assert code == 2 and "case.json" in merged["damaged"][0]
    assert (workspace.path / merged["findings"][0]["path"] / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("fuzz --shard 0/4", "from 1 to N"),
        ("fuzz --shard 5/4", "from 1 to N"),
        ("fuzz --shard 1/4 --cases 3", "at least 4"),
        ("merge nowhere", "not a folder"),
        ("merge .", "no findings and no runs"),
    ],
)
def test_bad_usage(workspace, words, cause):
    result = workspace.run(*words.split())
    assert result.returncode == 2 and cause in result.stderr


@pytest.fixture
def cluster(tmp_path_factory):
    """The scheduler's address and two workers. Each has a folder of its own, and none is the workspace."""
    pytest.importorskip("distributed")
    home, started = tmp_path_factory.mktemp("cluster"), []

    def dask(name, *words):
        (home / name).mkdir()
        command = [sys.executable, "-m", "dask", *words, "--host=127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address=127.0.0.1:0", f"--scheduler-file={home / 'scheduler.json'}"]
        started.append(subprocess.Popen(command, cwd=home / name, stderr=subprocess.DEVNULL))

    dask("scheduler", "scheduler", "--port=0")
    for name in ("a", "b"):
        dask(name, "worker", "--nthreads=1", "--no-nanny")
    while not (home / "scheduler.json").exists() or not (home / "scheduler.json").read_text().endswith("}"):
        time.sleep(0.1)
    yield json.loads((home / "scheduler.json").read_text())["address"], started[1:], home
    for process in started:
        process.kill()
        process.wait()


def test_a_cluster_that_loses_a_worker_gives_what_one_machine_does(workspace, cluster):
    address, workers, home = cluster
    workspace.chip("pad-with-zero")
    _, whole = workspace.json(*FUZZ, "--cases=1500", "--out=whole")
    with workspace.start(*FUZZ, "--cases=1500", "--scheduler", address, "--json") as process:
        victim = psutil.Process(workers[0].pid)
        while len(family := victim.children(recursive=True)) < 5:  # a job, and two workers with their forks
            assert process.poll() is None
            time.sleep(0.05)
        time.sleep(0.5)
        victim.kill()
        out, err = process.communicate(timeout=200)
    result = json.loads(out)
    assert (process.returncode, counts(result)) == (1, counts(whole)) and "was lost" in err
    assert {f["id"] for f in result["findings"]} == {f["id"] for f in whole["findings"]}
    assert all(f["cpus"] == [cpu()] and workspace.repro(f).returncode == 1 for f in result["findings"])
    assert not survivors([*family, *psutil.Process(workers[1].pid).children(recursive=True)])
    assert not list(home.glob("*/reports"))

    workspace.board()  # its script is in the workspace, which the workers do not have
    workspace.define("board", 'adapter = "command"\nformat = "onnx"\ncommand = ["./board.py", "{outputs}"]')
    code, result = workspace.json("fuzz", "--targets=board", "--cases=3", "--scheduler", address)
    assert (code, result["findings"]) == (3, []) and "is not found" in result["targets"]["board"]["error"]

    with workspace.start(*FUZZ, "--time=12s", "--scheduler", address, "--out=late") as process:
        next(line for line in process.stderr if "mismatch" in line)
        workers[1].kill()
        assert "no machine was left" in process.communicate(timeout=60)[0] and process.returncode == 3


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_workflows_pass_actionlint():
    result = subprocess.run(["actionlint", *WORKFLOWS], capture_output=True, text=True)
    assert len(WORKFLOWS) == 2 and result.returncode == 0, result.stdout
