"""Shards, their merging, and the GitHub workflows that run them."""

import shutil
import subprocess

import pytest

from difftest.execution.host import cpu
from difftest.store import findings
from tests.support.paths import ROOT
from tests.support.processes import FUZZ, counts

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


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_workflows_pass_actionlint():
    result = subprocess.run(["actionlint", *WORKFLOWS], capture_output=True, text=True)
    assert len(WORKFLOWS) == 2 and result.returncode == 0, result.stdout
