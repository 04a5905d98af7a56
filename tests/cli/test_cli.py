"""The command line from end to end: `fuzz` with its findings and exit codes, `targets`, and bad usage."""

import json
import signal
from importlib import metadata

import numpy as np
import pytest

from difftest.adapters.registry import known_targets
from difftest.cli.values import duration
from difftest.runs.stats import RunStats
from difftest.runs.summary import Summary

FAULTY = 'adapter = "npu"\nfaults = ["channel-0-scale"]'
FUZZ = (
    "fuzz",
    "--targets",
    "chip",
    "--ops",
    "conv_2d,relu",
    "--size",
    3,
    "--profile",
    "ordinary",
    "--cases",
    20,
    "--seed",
    1,
)


def test_a_clean_run_exits_0_and_gives_its_seed(workspace):
    result = workspace.run("fuzz", "--targets", "npu", "--cases", 30)
    assert result.returncode == 0
    assert "0 bugs from 30 cases" in result.stdout and "Seed " in result.stdout


def test_the_number_of_jobs_changes_nothing(workspace):
    workspace.define("chip", FAULTY)

    def outcome(jobs):
        _, result = workspace.json(
            "fuzz", "--targets", "chip,litert-ref", "--cases", 60, "--seed", 9, "--jobs", jobs, "--out", f"out{jobs}"
        )
        return result["cases"], result["mean_ops"], result["targets"], {f["id"]: f["hits"] for f in result["findings"]}

    assert outcome(1) == outcome(3)


def test_a_finding_is_whole_and_replays(workspace):
    workspace.define("chip", FAULTY)
    (finding,) = workspace.json(*FUZZ)[1]["findings"]
    folder = workspace.path / finding["path"]
    assert {file.name for file in folder.iterdir()} == {
        *("case.json", "finding.json", "model.tflite", "report.md", "repro.py"),
        *("inputs.npz", "expected.npz", "bounds.npz", "actual.npz"),
    }
    expected, actual = (np.load(folder / name)[finding["node"]].astype(int) for name in ("expected.npz", "actual.npz"))
    assert np.abs(expected - actual).max() == finding["max_error"]
    assert "elements are wrong" in (folder / "report.md").read_text()

    code, replay = workspace.json("check", finding["path"])
    assert (code, [f["path"] for f in replay["findings"]]) == (1, [finding["path"]])
    code, others = workspace.json("check", finding["path"], "--targets", "npu,ort-noopt,litert-ref")
    assert (code, [target["passed"] for target in others["targets"].values()]) == (0, [1, 1, 1])
    workspace.define("chip", 'adapter = "npu"')
    assert workspace.run("check", finding["path"]).returncode == 0


def test_a_second_run_adds_to_the_folder_and_keeps_notes(workspace):
    workspace.define("chip", FAULTY)
    (first,) = workspace.json(*FUZZ)[1]["findings"]
    folder = workspace.path / first["path"]
    (folder / "notes.txt").write_text("mine")
    (second,) = workspace.json(*FUZZ[:-1], 2)[1]["findings"]
    assert list(folder.parent.iterdir()) == [folder] and (folder / "notes.txt").exists()
    assert json.loads((folder / "finding.json").read_text())["finding"]["hits"] == first["hits"] + second["hits"]


def test_no_reduce_keeps_the_case_and_still_counts_repeats(workspace):
    workspace.define("chip", FAULTY)
    (finding,) = workspace.json(*FUZZ, "--no-reduce")[1]["findings"]
    assert (len(finding["ops"]), finding["reduced"]) == (3, False) and finding["hits"] > 1
    assert workspace.repro(finding).returncode == 1


def test_an_interrupted_run_without_findings_is_no_pass(workspace):
    with workspace.start("fuzz", "--targets=npu", "--time=10m", "--jobs=1", "--seed=1", "--json") as process:
        next(line for line in process.stderr if "running:" in line)
        process.terminate()
        result = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, result["findings"]) == (3, []) and result["targets"]["npu"]["passed"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_what_was_found(workspace, number):
    workspace.define("chip", FAULTY)
    with workspace.start("fuzz", "--targets", "chip", "--time", "10m", "--json") as process:
        next(line for line in process.stderr if "mismatch" in line)
        process.send_signal(number)
        out, err = process.communicate(timeout=60)
    result = json.loads(out)
    assert (process.returncode, result["interrupted"], "Traceback" in err) == (1, True, False)
    assert {workspace.path / f["path"] for f in result["findings"]} == set(workspace.path.glob("reports/findings/*"))
    assert workspace.repro(result["findings"][0]).returncode == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("fuzz --targets otr", "Did you mean 'ort'?"),
        ("fuzz --targets ,", "--targets is empty"),
        ("fuzz --ops conv2d", "Did you mean 'conv_2d'?"),
        ("fuzz --time soon", "--time takes a duration"),
        ("fuzz --time 0", "--time takes a duration"),
        ("fuzz --time 1s --cases 1", "not both"),
        ("fuzz --cases 0", "--cases"),
        ("fuzz --size 5-2", "--size takes"),
        ("fuzz --target ort", "--targets"),
        ("fuzz --out /dev/null/x", "cannot write findings"),
        ("check nowhere", "nowhere: No such file"),
        ("check .", "has no case.json"),
    ],
)
def test_bad_usage_gets_one_message(workspace, words, cause):
    result = workspace.run(*words.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("adapter = command", "line 1"),
        ("", "'adapter' is missing"),
        ('adapter = "comand"', "Did you mean 'command'?"),
        ('adapter = "command"\nformat = "onnx"', "command"),
        ('adapter = "command"\nformat = "onnx"\ncommand = "run {outputs}"', "array"),
        ('adapter = "command"\nformat = "onnx"\ncommand = ["run", "{input}", "{outputs}"]', "Did you mean '{inputs}'?"),
        ('adapter = "npu"\nfault = []', "Did you mean 'faults'?"),
        ('adapter = "npu"\nfaults = ["truncat"]', "Did you mean 'truncate'?"),
        ('adapter = "npu"\n[hardware]\nrounding = "up"', "rounding"),
        ('adapter = "litert"\narithmetic = "litert-rf"', "Did you mean 'litert-ref'?"),
        ('adapter = "litert"\narithmetic = "board"', "refers back"),
    ],
)
def test_a_bad_definition_gets_one_message(workspace, text, cause):
    workspace.define("board", text)
    result = workspace.run("fuzz", "--targets", "board", "--cases", 1)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and "adapters/board.toml" in line and cause in line


def test_a_definition_saved_on_windows_reads_the_same(workspace):
    workspace.define("plain", FAULTY)
    (workspace.path / "adapters/windows.toml").write_bytes(FAULTY.replace("\n", "\r\n").encode("utf-8-sig"))
    targets = known_targets(workspace.path)
    assert targets["windows"].definition == targets["plain"].definition


def test_a_runtime_that_cannot_start_exits_3(workspace):
    (workspace.path / "onnxruntime.py").write_text("raise ImportError('libfoo is missing')")
    workspace.define("broken", f'adapter = "onnxruntime"\nenv = {{ PYTHONPATH = "{workspace.path}" }}')
    code, result = workspace.json("fuzz", "--targets", "npu,broken", "--time", "5m")
    assert code == 3 and "libfoo is missing" in result["targets"]["broken"]["error"]


def test_targets_lists_versions_and_how_to_install(workspace, monkeypatch):
    assert workspace.json("targets")[1]["targets"]["ort"]["version"] == metadata.version("onnxruntime")
    monkeypatch.setattr(metadata, "distributions", lambda name: iter(()))
    assert known_targets(workspace.path)["tvm"].missing() == "run `pip install apache-tvm tflite onnx`"


def test_our_own_errors_outrank_a_pass():
    stats = RunStats.empty(["npu"])
    stats.targets["npu"].counts["passed"] = 1
    assert Summary(stats, 1).exit_code == 0
    stats.harness_errors["trace"] = 1
    assert Summary(stats, 1).exit_code == 3


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("60s", 60), ("5m", 300), ("1h30m", 5400), ("1.5 min", 90)])
def test_durations(text, seconds):
    assert duration(text) == seconds
