"""Fuzzing on a real Dask cluster, on the loopback address."""

import json
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest

from difftest.execution.host import cpu
from difftest.fuzzing import checkpoints
from difftest.fuzzing import cluster as cluster_module
from difftest.fuzzing.manager import fuzz
from difftest.fuzzing.plan import plan_for, with_defaults
from difftest.fuzzing.run_state import Options
from tests.support.processes import FUZZ, counts, survivors


class DaskCluster:
    """A scheduler and its workers. Each runs in a folder of its own, and none in the workspace."""

    def __init__(self, home):
        self.home, self.processes = home, []
        self._start("scheduler", "--port=0")

    def _start(self, *words):
        folder = self.home / str(len(self.processes))
        folder.mkdir()
        command = [sys.executable, "-m", "dask", *words, "--host=127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address=127.0.0.1:0", f"--scheduler-file={self.home / 'scheduler.json'}"]
        self.processes.append(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))
        return psutil.Process(self.processes[-1].pid)

    def add_worker(self):
        return self._start("worker", "--nthreads=1", "--no-nanny")

    @property
    def address(self):
        file = self.home / "scheduler.json"
        while not file.exists() or not file.read_text().endswith("}"):
            time.sleep(0.1)
        return json.loads(file.read_text())["address"]

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()


@pytest.fixture
def cluster(tmp_path_factory):
    pytest.importorskip("distributed")
    started = DaskCluster(tmp_path_factory.mktemp("cluster"))
    yield started
    started.close()


def fuzz_on(cluster, workspace, **options):
    """Be the manager of a run on the cluster, in this process."""
    options, out = with_defaults(Options(**options)), workspace.path / "reports"
    with closing(cluster_module.Cluster(cluster.address, jobs=None)) as pool:
        plan = plan_for(options, workspace.path, out, time.monotonic(), max_findings=1, remote=True)
        with closing(checkpoints.begin(out, options)) as checkpoint:
            return fuzz(plan, pool, checkpoint, lambda *_: None)


def test_a_cluster_whose_workers_come_and_go_gives_what_one_machine_does(workspace, cluster):
    first = cluster.add_worker()
    workspace.chip("pad-with-zero")
    _, whole = workspace.json(*FUZZ, "--cases=400", "--out=whole")
    with workspace.start(*FUZZ, "--cases=400", "--scheduler", cluster.address, "--json") as run:
        next(line for line in run.stderr if "mismatch" in line)
        family = first.children(recursive=True)
        first.kill()
        second = cluster.add_worker()
        out, err = run.communicate(timeout=200)
    result = json.loads(out)
    assert (run.returncode, counts(result)) == (1, counts(whole)) and "was lost" in err
    assert {f["id"] for f in result["findings"]} == {f["id"] for f in whole["findings"]}
    assert all(f["cpus"] == [cpu()] for f in result["findings"])
    assert workspace.repro(result["findings"][0]).returncode == 1
    assert not survivors([*family, *second.children(recursive=True)])
    assert not list(cluster.home.glob("*/reports"))


def test_no_job_outlives_its_manager_and_no_run_passes_that_could_not_work(workspace, cluster, monkeypatch):
    worker = cluster.add_worker()
    workspace.chip()
    with workspace.start(*FUZZ, "--time=1h", "--scheduler", cluster.address) as run:
        while len(family := worker.children(recursive=True)) < 3:  # a job, and a target's worker with its fork
            assert run.poll() is None
            time.sleep(0.05)
        run.kill()
    assert not survivors(family) and worker.status() != psutil.STATUS_ZOMBIE

    workspace.board()  # its script is in the workspace, which the worker does not have
    workspace.define("board", 'adapter = "command"\nformat = "onnx"\ncommand = ["./board.py", "{outputs}"]')
    summary = fuzz_on(cluster, workspace, targets=("board",), cases=3)
    assert (summary.exit_code, summary.findings) == (3, []) and "is not found" in summary.targets["board"].error

    monkeypatch.setattr(cluster_module, "source_digest", lambda: "of another version")
    summary = fuzz_on(cluster, workspace, targets=("chip",), cases=3)
    (error,) = summary.stats.harness_errors
    assert summary.exit_code == 3 and "another version of difftest" in error

    worker.kill()
    summary = fuzz_on(cluster, workspace, targets=("chip",), seconds=3)
    assert summary.exit_code == 3 and "no machine was left" in summary.failure
