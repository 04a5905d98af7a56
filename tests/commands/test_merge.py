"""What a merged folder must not hold: a user's models, and a target's secrets."""

import json
import re
import shutil

import pytest

from difftest.store import findings
from tests.support.merging import contents, merged, pages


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
