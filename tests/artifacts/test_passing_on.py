"""What goes along when a finding is exported, merged or filed, and what a stranger's finding cannot bring with it."""

import json
import shutil
import subprocess
import sys

from difftest.formats import encode
from difftest.store import findings
from tests.support.graphs import single
from tests.support.merging import contents, merged, pages

FUZZ = ("fuzz", "--targets=board", "--ops=logistic", "--size=1", "--types=int8", "--profile=ordinary", "--seed=1")
FUZZ += ("--cases=1", "--jobs=1", "--no-reduce")
FAILS = 'if b"Sigmoid" in model: raise RuntimeError("no table")'


def names_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_a_boards_log_stays_in_its_own_folder(workspace):
    (workspace.path / "device.log").write_text("loaded unreleased_layer\n")
    workspace.board(FAILS, 'log_command = ["cat", "device.log"]')
    folder = workspace.path / workspace.json(*FUZZ)[1]["findings"][0]["path"]
    (workspace.path / "take.sh").write_text('mkdir taken; cat > taken/ticket.json; cp -rL "$1" taken')
    assert workspace.run("export", folder, "--as=finding", "--out=exported").returncode == 0
    assert workspace.run("file", "--command=sh take.sh", "--submit").returncode == 0
    assert merged(workspace, "reports").notes[0].startswith("board logs left out: 1.")
    for copy in ("exported", f"taken/{folder.name}", f"all/findings/{folder.name}"):
        assert names_in(workspace.path / copy) == names_in(folder) - {"board.log"}
    assert not any(b"unreleased" in contents(workspace.path / name) for name in ("exported", "taken", "all"))

    assert merged(workspace, "reports", out="full", private=True).notes == []
    assert merged(workspace, "reports", out="reports").notes == []
    for each in (folder, workspace.path / "full/findings" / folder.name):
        assert (each / "board.log").read_text() == "loaded unreleased_layer\n"
    assert "<li>1 hit, not reduced</li>\n</ul>" in pages(workspace)[0]  # its version, platform and CPU are unknown


def test_a_scrubbed_export_holds_nothing_that_the_board_printed(workspace):
    (workspace.path / "device.log").write_text("loaded unreleased_layer\n")
    workspace.board(
        f'print(open("device.log").read(), file=sys.stderr)\n{FAILS}', 'log_command = ["cat", "device.log"]'
    )
    (workspace.path / "own.onnx").write_bytes(encode(single("logistic", [4], 0.1, 1 / 256).graph, "onnx"))
    folder = workspace.path / workspace.json("check", "own.onnx", "--targets=board")[1]["findings"][0]["path"]
    assert all("unreleased" in (folder / name).read_text() for name in ("board.log", "report.md"))
    code, result = workspace.json("export", folder, "--scrub", "--as=finding", "--out=scrubbed")
    assert (code, result["private"], result["fails"]) == (0, False, True)
    assert b"unreleased" not in contents(workspace.path / "scrubbed")


def test_a_finding_defines_no_target_and_brings_no_other_file(workspace):
    workspace.board(FAILS)
    finding = workspace.json(*FUZZ)[1]["findings"][0]
    folder, marker = workspace.path / finding["path"], workspace.path / "marker"
    own = names_in(folder)
    definition = f'adapter = "command"\nformat = "onnx"\npersistent = true\ncommand = ["touch", "{marker}"]'
    (folder / "adapters").mkdir()
    (folder / "adapters/board.toml").write_text(definition)
    (folder / "notes.py").write_text("mine")

    command = [sys.executable, "-m", "difftest", "check", "."]
    inside = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert inside.returncode == 2 and "adapters/ is not read" in inside.stderr
    assert workspace.repro(finding).returncode == 1
    assert not marker.exists()

    assert merged(workspace, "reports").notes[0].endswith("no part of a finding: 2")
    assert workspace.run("export", folder, "--as=finding", "--out=exported").returncode == 0
    assert workspace.run("corpus", "add", folder).returncode == 0
    assert names_in(workspace.path / "all/findings" / folder.name) == names_in(workspace.path / "exported") == own
    assert names_in(next(workspace.path.glob("corpus/*/"))) <= {"case.json", "expected.toml", "model.onnx"}


def test_the_files_of_a_finding_are_known_by_name():
    own = ["inputs_before_12.npz", "model.xml", "model.bin", "before/01/case.json", "before/64/model.tflite"]
    others = ["numpy.py", "before/01/repro.py", "before/x/case.json", "adapters/case.json", "model.onnx.py"]
    assert [name for name in own + others if findings.is_own_file(name)] == own


def test_a_public_hit_gets_a_folder_beside_a_private_one(workspace, found):
    record = json.loads((found["pad"] / "finding.json").read_text())
    record["finding"]["private"] = True
    (found["pad"] / "finding.json").write_text(json.dumps(record))
    shutil.copytree(workspace.path / "reports", workspace.path / "all")
    before = contents(found["pad"])
    words = ("fuzz", "--targets=chip", "--ops=pad", "--types=int8", "--profile=ordinary", "--cases=30", "--jobs=1")
    for seed in (2, 3):
        (finding,) = workspace.json(*words, f"--seed={seed}")[1]["findings"]
        assert (finding["path"], finding["private"]) == (f"reports/findings/{found['pad'].name}.2", False)
    assert contents(found["pad"]) == before
    actions = workspace.json("file", "--command=true")[1]["actions"]
    assert [each["verb"] for each in actions if each["id"] == finding["id"]] == ["skipped", "filed"]
    assert [each.private for each in merged(workspace, "reports").findings] == [False, False]
