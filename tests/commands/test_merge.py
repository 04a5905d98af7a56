"""What `merge` and `report` say of runs that fell short, and what a merged folder must not hold."""

import json
import os
import re
import shutil
from contextlib import closing

import pytest

from difftest.fuzzing import checkpoints
from difftest.fuzzing.progress import Options
from difftest.runs import records
from difftest.store import findings
from tests.support.merging import GOOD, contents, merged, pages

IDLE = GOOD | {"passed": 0, "unsupported": 5}
MISSING = "39 of the 40 cases came back without a result"


@pytest.mark.parametrize(
    ("command", "changes", "code", "words"),
    [
        ("fuzz", {"interrupted": True}, 3, "was interrupted"),
        ("fuzz", {"unfiled": 7}, 1, "7 failures got no folder"),
        ("fuzz", {"harness_errors": 2}, 3, "itself failed on 2"),
        ("fuzz", {"failure": "cannot write in /srv/night/out: full"}, 3, "cannot write in /.../out"),
        ("fuzz", {"targets": {"a": GOOD | {"unconfirmed": 4}}}, 0, "4 unconfirmed alarms"),
        ("fuzz", {"targets": {"a": GOOD, "b": IDLE}, "required": ["b"]}, 3, "b judged nothing"),
        ("fuzz", {"targets": {"a": GOOD, "b": IDLE}}, 0, "b judged nothing"),
        ("fuzz", {"targets": {"a": GOOD, "b": IDLE}, "baseline": "a"}, 3, "b judged nothing"),
        ("fuzz", {"targets": {"a": GOOD | {"failed": 2}}}, 1, "a failed on 2 cases"),
        ("fuzz", {"findings": [{"id": "gone", "standing": "new"}]}, 1, "without a folder here: 1"),
        ("fuzz", {"shard": [1, 2]}, 3, "shard 2/2 is missing"),
        ("check", {"notes": [MISSING]}, 3, MISSING),
        ("check", {"seed": None, "targets": {"a": IDLE}}, 3, "a gave no verdict"),
        ("check", {"seed": None, "targets": {"a": GOOD, "b": IDLE}, "without_verdict": ["b"]}, 3, "b gave no verdict"),
        ("check", {"seed": None, "problems": [{"severity": "error"}]}, 3, "invalid model"),
        ("check", {"seed": None, "exit_code": 3}, 3, "exited with status 3"),
        ("check", {"seed": None, "exit_code": 1}, 1, "exited with status 1"),
    ],
)
def test_what_a_run_left_undone_shows_beside_a_good_run(workspace, command, changes, code, words):
    whole = {"cases": 5, "seed": 1, "targets": {"a": GOOD}}
    records.record(workspace.path / "good", "fuzz", whole)
    assert (merged(workspace, "good", out="clean").exit_code, "cut short" in pages(workspace, "clean")[1]) == (0, False)
    records.record(workspace.path / "short", command, whole | changes)
    for result in (merged(workspace, "good", "short"), merged(workspace, "all", out="again")):
        assert result.exit_code == code and words in " ".join(result.gaps + result.notes)
    assert all(words in page for page in pages(workspace))


@pytest.mark.parametrize("damaged", [False, True])
def test_a_killed_run_shows_until_it_is_finished(workspace, damaged):
    with closing(checkpoints.begin(workspace.path / "shard", Options(seed=1))) as checkpoint:
        if damaged:
            os.truncate(next(workspace.path.glob("shard/checkpoints/*/state.json")), 9)
    assert merged(workspace, "shard").exit_code == 3
    assert all("was killed" in page for name in ("shard", "all") for page in pages(workspace, name))
    records.record(workspace.path / "shard", "fuzz", {"cases": 5, "targets": {"a": GOOD}}, name=checkpoint.name)
    assert merged(workspace, "shard").exit_code == 0 and "was killed" not in pages(workspace)[1]


@pytest.mark.parametrize(
    "place",
    ["findings", "runs", "runs/*.json", "findings/*pad*", *(f"findings/*pad*/{n}" for n in ("*.tflite", "*.md"))],
)
def test_no_link_is_followed(workspace, found, place):
    link, outside = next((workspace.path / "reports").glob(place)), workspace.path / "outside"
    link.rename(outside)
    link.symlink_to(outside)
    result = merged(workspace, "reports")
    assert result.exit_code == 2 and f"{link} is a symbolic link" in result.damaged[0]
    copy = workspace.path / "all" / link.relative_to(workspace.path / "reports")
    for path in [outside, *outside.rglob("*")]:
        assert not (copy / path.relative_to(outside)).is_file()
    assert all("symbolic link" in page and str(workspace.path) not in page for page in pages(workspace))


def test_other_commands_follow_no_link_either(workspace, found):
    (workspace.path / "link").symlink_to(found["pad"])
    (found["arg_max"] / "model.tflite").unlink()
    (found["arg_max"] / "model.tflite").symlink_to(found["pad"] / "model.tflite")
    (workspace.path / "reports/summary.md").symlink_to("../mine.md")
    commands = [("corpus", "add"), ("export",), ("file", "--command=true")]
    for words in [("report",), *((*command, folder) for command in commands for folder in ("link", found["arg_max"]))]:
        result = workspace.run(*words)
        assert result.returncode == 2 and "is a symbolic link" in result.stderr, words
    assert not (workspace.path / "mine.md").exists()


def test_a_private_model_stays_behind_and_still_counts(workspace, found):
    shutil.copy(found["pad"] / "model.tflite", workspace.path / "unreleased.tflite")
    (finding,) = workspace.json("check", "unreleased.tflite", "--targets=chip", "--out=own")[1]["findings"]
    code, result = workspace.json("merge", "own", "--out=all")
    assert (code, result["findings"], [each["id"] for each in result["left_out"]]) == (1, [], [finding["id"]])
    assert "--include-private" in result["notes"][0] and "without a folder" in pages(workspace)[1]
    assert b"unreleased" not in contents(workspace.path / "all")
    assert f'"{finding["node"]}"'.encode() not in contents(workspace.path / "all")
    assert len(merged(workspace, "own", out="full", private=True).findings) == 1
    workspace.run("corpus", "add", finding["path"])
    assert merged(workspace, "own").exit_code == 0
    merged(workspace, "own", "reports", out="own")
    assert b"unreleased" in contents(workspace.path / "own/runs")  # the user's own records lose nothing


@pytest.fixture
def unredacted(workspace):
    """A finding as they were stored before there was redaction."""
    settings = 'canary = false\nenv = { FARM_TOKEN = "ENVSECRET" }\nlog_command = ["true", "LOGSECRET"]'
    workspace.board("sys.exit(1)", settings)
    words = ("--targets=board", "--ops=relu", "--size=1", "--profile=ordinary", "--cases=1", "--seed=1", "--no-reduce")
    folder = workspace.path / workspace.json("fuzz", *words)[1]["findings"][0]["path"]
    options = {"command": ["run", "--password", "ARGSECRET"], "folder": "/srv/farm/space"}
    script = re.sub(r"(?m)^OPTIONS = .*", f"OPTIONS = {options}", (folder / "repro.py").read_text())
    (folder / "repro.py").write_text(re.sub(r"(?m)^ENVIRONMENT = .*", "ENVIRONMENT = {'T': 'ENVSECRET'}", script))
    (folder / "report.md").write_text(f"{options}")
    (folder / "board.log").write_text("login with ENVSECRET and LOGSECRET from /srv/farm/space/board.py")
    record = json.loads((folder / "finding.json").read_text())
    del record["redacted"]
    record["finding"]["message"] += " ARGSECRET"
    (folder / "finding.json").write_text(json.dumps(record))
    return folder


@pytest.mark.parametrize("is_defined", [True, False])
def test_an_older_finding_loses_its_secrets_in_a_merge(workspace, unredacted, is_defined):
    if not is_defined:
        shutil.rmtree(workspace.path / "adapters")
    result = merged(workspace, "reports", private=True)
    copy = workspace.path / "all/findings" / unredacted.name
    assert not re.search(rb"SECRET|/srv/farm", contents(workspace.path / "all"))
    assert "SECRET" not in "".join(pages(workspace, "reports")) and b"SECRET" in contents(unredacted)
    assert findings.load(copy).models
    if is_defined:
        assert (copy / "board.log").read_text().startswith("login with … and … from ")
        assert workspace.repro({"path": copy}).returncode == 1
    else:
        assert "without board.log" in result.notes[0] and "without repro.py" in result.notes[1]


def test_an_older_finding_loses_its_secrets_on_the_way_to_a_tracker(workspace, unredacted):
    (workspace.path / "take.sh").write_text('mkdir taken; cat > taken/ticket.json; cp -rL "$1" taken')
    assert workspace.run("file", "--command=sh take.sh", "--submit").returncode == 0
    assert workspace.run("corpus", "add", unredacted).returncode == 0
    assert (workspace.path / "taken" / unredacted.name / "repro.py").exists()
    for name in ("taken", "corpus"):
        assert b"SECRET" not in contents(workspace.path / name)
