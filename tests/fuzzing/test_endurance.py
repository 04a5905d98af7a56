"""A run that is killed, starved, or out of disk."""

import io
import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from itertools import pairwise

import psutil
import pytest
from rich.console import Console

from difftest.adapters import supervisor
from difftest.execution.prepared import PreparedCase
from difftest.reports.progress import Progress
from difftest.runs.stats import RunStats
from difftest.store import findings
from tests.support.graphs import small_network
from tests.support.processes import FUZZ, counts, survivors


def until_a_finding(process):
    next(line for line in process.stderr if "mismatch" in line)
    return psutil.Process(process.pid).children(recursive=True)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_resumed_run_adds_up_to_one_that_was_left_alone(workspace, number):
    workspace.chip("pad-with-zero")
    _, whole = workspace.json(*FUZZ, "--cases=700", "--out=whole")
    with workspace.start(*FUZZ, "--cases=700") as process:
        family = until_a_finding(process)
        process.send_signal(number)
        process.communicate(timeout=60)
    assert not survivors(family)
    folders = list(workspace.path.glob("reports/findings/*"))
    assert folders and all(findings.load(folder).models for folder in folders)
    result = workspace.run("fuzz", "--resume", "--json")
    resumed = json.loads(result.stdout)
    assert (result.returncode, counts(resumed)) == (1, counts(whole)) and "Resuming after" in result.stderr
    assert all(findings.load(workspace.path / f["path"]).finding.hits == f["hits"] for f in resumed["findings"])
    assert len(list(workspace.path.glob("reports/runs/*"))) == 1
    again = workspace.run("fuzz", "--resume")
    assert again.returncode == 2 and "no unfinished run" in again.stderr


def test_resume_takes_the_time_that_is_left_and_only_a_run_with_its_options(workspace):
    workspace.chip("pad-with-zero")
    with workspace.start(*FUZZ, "--time=1h", "--json") as process:
        until_a_finding(process)
        assert workspace.run("fuzz", "--resume").returncode == 2  # it is still running
        process.terminate()
        first = json.loads(process.communicate(timeout=60)[0])
    other = workspace.run("fuzz", "--targets=npu", "--cases=5", "--resume")
    assert other.returncode == 0 and "a new one" in other.stderr
    code, second = workspace.json(*FUZZ, f"--time={first['seconds'] + 8}", "--resume")
    assert code == 1 and second["cases"] > first["cases"] and second["seconds"] > first["seconds"]


def test_killing_every_process_of_ours_leaves_no_program_and_no_scratch_folder(workspace, monkeypatch):
    (scratch := workspace.path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    workspace.board("import time; Path('hanging').touch(); time.sleep(600)", "timeout = 600")
    with workspace.start("fuzz", "--targets=board", "--time=10m", "--jobs=1") as process:
        while not (workspace.path / "hanging").exists():
            time.sleep(0.1)
        manager = psutil.Process(process.pid)
        family = manager.children(recursive=True)
        for member in (*manager.children(), manager):
            member.kill()
    assert not survivors(family) and not list(scratch.iterdir())


def test_a_disk_that_takes_no_finding_ends_the_run_with_its_cause(workspace):
    workspace.chip("pad-with-zero")
    result = subprocess.run(
        [sys.executable, "-m", "difftest", *FUZZ, "--cases=100", "--jobs=1"],
        cwd=workspace.path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),  # less than a repro.py
    )
    assert result.returncode == 3 and "File too large" in result.stdout and "Traceback" not in result.stderr
    assert not [*workspace.path.glob("reports/findings/*"), *workspace.path.glob("reports/.partial*")]


def test_a_target_whose_disk_is_full_is_not_blamed(workspace):
    workspace.board("open('/dev/full', 'wb', buffering=0).write(model)")
    code, result = workspace.json("fuzz", "--targets=board", "--cases=3", "--profile=ordinary")
    assert (code, result["findings"]) == (3, []) and "No space left" in result["targets"]["board"]["error"]


def test_time_without_a_cpu_is_no_time_out(tester):
    target, before = tester("litert-ref"), set(psutil.Process().children())
    target.supervisor.start()
    (worker,) = set(psutil.Process().children()) - before
    assert target.run_and_judge(PreparedCase(small_network())).outcome.status == "ran"
    (serving,) = worker.children()
    serving.suspend()
    threading.Timer(2, serving.resume).start()
    assert target.run_and_judge(PreparedCase(small_network()), timeout=0.5).outcome.status == "ran"


def test_a_hang_that_spins_is_a_time_out(workspace, tester):
    workspace.board("while True: pass", "canary = false")
    assert tester("board").run_and_judge(PreparedCase(small_network()), timeout=0.5).kind == "timeout"


def test_a_worker_is_renewed_and_its_litter_removed(tester, monkeypatch):
    monkeypatch.setattr(supervisor, "_LIFE_RUNS", 3)
    target, before, served = tester("litert-ref"), set(psutil.Process().children()), set()
    target.supervisor.start()
    (worker,) = set(psutil.Process().children()) - before
    for number in range(10):
        assert target.test(PreparedCase(small_network()), by_layers=False).status == "passed"
        served.update(worker.children())
        os.mkdir(f"{worker.cwd()}/litter{number}")
    assert len(served) >= 3 and "litter0" not in os.listdir(worker.cwd())


def test_past_the_most_findings_failures_are_still_counted(workspace):
    workspace.chip("pad-with-zero", "arg-max-takes-last")
    words = ("--targets=chip", "--ops=pad,arg_max", "--types=int8", "--profile=ordinary", "--cases=60", "--seed=1")
    code, result = workspace.json("fuzz", *words, "--jobs=1", "--max-findings=1")
    (finding,) = result["findings"]
    assert code == 1 and 0 < result["unfiled"] == result["targets"]["chip"]["failed"] - finding["hits"]


def test_a_log_gets_a_heartbeat_at_least_each_minute():
    log, stats = io.StringIO(), RunStats.empty(["npu"])
    with Progress(Console(file=log, width=200)) as progress:
        for second in range(1, 3601):
            stats.cases += 7
            progress.update(stats, second)
    beats = [int(line.split()[0]) for line in log.getvalue().splitlines() if "now 7 a second" in line]
    assert beats[0] == 10 and max(b - a for a, b in pairwise(beats)) == 60 and len(beats) < 100


def test_a_damaged_checkpoint_is_named_and_passed_over(workspace):
    (folder := workspace.path / "reports/checkpoints/1-fuzz").mkdir(parents=True)
    (folder / "state.json").write_text('{"version": 1, "opt')
    result = workspace.run("fuzz", "--targets=npu", "--profile=ordinary", "--cases=3", "--seed=1", "--resume")
    assert result.returncode == 0 and "you can delete reports/checkpoints/1-fuzz" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_ending_corpus_run_ends_all_that_it_started(workspace, found, number):
    workspace.run("corpus", "add", found["arg_max"])
    workspace.board("import time; Path('hanging').touch(); time.sleep(600)", "timeout = 600")
    with workspace.start("corpus", "run", "--targets=board,npu") as process:
        while not (workspace.path / "hanging").exists():
            assert process.poll() is None
            time.sleep(0.1)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
    assert not survivors(family)
