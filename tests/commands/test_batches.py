"""`fuzz --emit` and `check` on its batch. A batch passes only if all of it came back, and nothing in it is trusted."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from difftest.commands.batch.check import check_batch
from difftest.ops import evaluate
from difftest.results.errors import UsageError
from difftest.store.finding import Rate
from difftest.store.folders import read_case

EMIT = ("fuzz", "--emit=batch", "--profile=ordinary", "--ops=relu", "--size=1", "--types=int8", "--cases=4", "--seed=1")


def answer(folder, flip=0):
    case = read_case(folder)[0]
    exact = evaluate(case)
    np.savez(folder / "outputs.npz", **{name: exact[name][0] ^ np.int8(flip) for name in case.graph.outputs})


@pytest.fixture
def batch(workspace):
    """Four cases, which have all come back right."""
    workspace.run(*EMIT)
    for folder in workspace.path.glob("batch/0*"):
        answer(folder)
    return workspace.path / "batch"


def checked(batch):
    return check_batch(batch, batch.parent, None, batch.parent / "reports")


def rewrite_manifest(batch, **changes):
    manifest = json.loads((batch / "batch.json").read_text()) | changes
    (batch / "batch.json").write_text(json.dumps({key: value for key, value in manifest.items() if value != "absent"}))


def test_only_a_stated_refusal_excuses_a_missing_result(workspace, batch):
    assert checked(batch).exit_code == 0
    (batch / "000000/status").write_text("10")
    assert checked(batch).exit_code == 0
    (batch / "secret").write_text("not for tickets")
    damages = (
        lambda folder: (folder / "outputs.npz").unlink(),
        lambda folder: (folder / "outputs.npz").write_bytes(b"PK"),
        lambda folder: (folder / "status").write_text("12"),
        lambda folder: (folder / "status").write_text("\0\0"),
        lambda folder: (folder / "case.json").write_text("{"),
        lambda folder: (folder / "log").symlink_to(batch / "secret"),
        shutil.rmtree,
    )
    whole = shutil.copytree(batch / "000001", workspace.path / "whole")
    for damage in damages:
        shutil.rmtree(batch / "000001")
        damage(shutil.copytree(whole, batch / "000001"))
        summary = checked(batch)
        assert (summary.exit_code, summary.failure) == (3, "1 of the 4 cases came back without a result")
    assert workspace.run("check", "batch").returncode == 3
    workspace.run("report")
    assert "came back without a result" in (workspace.path / "reports/report.html").read_text()
    answer(batch / "000002", flip=64)
    assert (checked(batch).exit_code, checked(batch).failure) == (1, summary.failure)


def test_a_wrong_canary_among_right_cases_is_a_finding(batch):
    answer(batch / "canary", flip=64)
    assert checked(batch).exit_code == 1


def test_findings_are_private_unless_the_batch_says_otherwise(workspace, batch):
    answer(batch / "000002", flip=64)
    assert [finding.private for finding in checked(batch).findings] == [False]
    rewrite_manifest(batch, private="absent")
    shutil.rmtree(workspace.path / "reports")
    (finding,) = checked(batch).findings
    assert finding.private and (finding.platform, finding.cpus) == ("unknown", ["unknown"])
    workspace.run("fuzz", "--emit=around", f"--around={finding.path}", "--targets=litert-ref", "--cases=1")
    assert json.loads((workspace.path / "around/batch.json").read_text())["private"] is True


def test_the_manifest_names_no_release_and_no_folder_outside(batch):
    answer(batch / "000002", flip=64)
    rewrite_manifest(batch, target="litert-ref@./stranger.whl")
    assert [finding.target for finding in checked(batch).findings] == ["litert-ref"]
    rewrite_manifest(batch, cases=[".."])
    with pytest.raises(UsageError, match="cases"):
        checked(batch)


def test_a_failure_that_the_second_attempt_hides_is_intermittent(workspace, batch):
    shutil.copytree(batch, workspace.path / "answers")
    answer(workspace.path / "answers/canary")
    (workspace.path / "run").write_text(
        "case $1 in *000002*) mkdir once 2>/dev/null && { echo DMA stalled; exit 1; };; esac\n"
        'cp "answers/${3#batch/}" "$3"'
    )
    subprocess.run(["sh", "batch/run.sh", "sh", "run"], cwd=workspace.path, check=True)
    summary = checked(batch)
    (finding,) = summary.findings
    assert (summary.exit_code, finding.message, finding.rate) == (1, "exit status 1: DMA stalled", Rate(1, 2))
    assert len(list(workspace.path.glob("reports/findings/*/before/*"))) == 2


def test_a_negative_status_from_a_users_own_driver_is_an_error_of_that_case(batch):
    (batch / "000001/status").write_text("-1073741819")
    assert [(each.kind, each.message) for each in checked(batch).findings] == [
        ("run-error", "exit status -1073741819: ")
    ]
