"""Fuzzing on a real Dask cluster, on the loopback address."""

import json
import subprocess
import sys
import time

import psutil
import pytest

from difftest.execution.host import cpu
from difftest.fuzzing import cluster as cluster_module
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


def job_on(worker, run):
    """Wait until a job on the worker tests cases, and return its processes."""
    while len(family := worker.children(recursive=True)) < 5:  # a job, and two targets' workers with their forks
        assert run.poll() is None
        time.sleep(0.05)
    return family


def test_a_cluster_whose_workers_come_and_go_gives_what_one_machine_does(workspace, cluster):
    first = cluster.add_worker()
    workspace.chip("pad-with-zero")
    _, whole = workspace.json(*FUZZ, "--cases=200", "--jobs=1", "--out=whole")
    with workspace.start(*FUZZ, "--cases=200", "--scheduler", cluster.address, "--json") as run:
        family = job_on(first, run)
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

    # The board's script is in the workspace, which the workers do not have.
    workspace.board()
    workspace.define("board", 'adapter = "command"\nformat = "onnx"\ncommand = ["./board.py", "{outputs}"]')
    code, result = workspace.json("fuzz", "--targets=board", "--cases=3", "--scheduler", cluster.address)
    assert (code, result["findings"]) == (3, []) and "is not found" in result["targets"]["board"]["error"]


def test_no_job_outlives_its_manager_and_no_run_passes_without_a_worker(workspace, cluster, monkeypatch):
    worker = cluster.add_worker()
    workspace.chip()
    with workspace.start(*FUZZ, "--time=1h", "--scheduler", cluster.address) as run:
        family = job_on(worker, run)
        run.kill()
    assert not survivors(family) and worker.is_running()

    monkeypatch.setattr(cluster_module, "source_digest", lambda: "of another version")
    pool = cluster_module.Cluster(cluster.address, jobs=None)
    try:
        (job,) = pool.spawn()
        assert list(pool.receive(timeout=60)) == [(job, None)]
        assert "another version of difftest" in job.finish() and not pool.may_spawn_later()
    finally:
        pool.close()

    worker.kill()
    result = workspace.run(*FUZZ, "--time=3s", "--scheduler", cluster.address)
    assert result.returncode == 3 and "no machine was left" in result.stdout
