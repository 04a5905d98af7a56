"""`difftest export`: each form holds the failing case, and --scrub leaves nothing of a user's model."""

import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest

from difftest.store import findings
from tests.support.graphs import Sketch
from tests.support.markup import NAMES, finding_with_markup, outside_code
from tests.support.models import save


@pytest.fixture
def finding(workspace):
    return finding_with_markup(workspace)


def test_every_form_of_export_holds_the_case(workspace, finding):
    for form in ("pytest", "onnx", "c"):
        result = workspace.run("export", finding, "--as", form, "--out", form)
        assert result.returncode == 0 and "private model" in result.stdout
    assert workspace.run("export", finding, "--out", "c").returncode == 2
    expected = np.load(finding / "expected.npz")[NAMES["t2"]]
    assert (
        onnx.numpy_helper.to_array(onnx.load_tensor(workspace.path / "onnx/test_data_set_0/output_0.pb")) == expected
    ).all()
    assert (workspace.path / "c/expected_0.bin").read_bytes() == expected.tobytes()
    if compiler := shutil.which("cc"):
        subprocess.run([compiler, "-fsyntax-only", "-std=c11", "-xc", workspace.path / "c/test_data.h"], check=True)
    assert "@someone" not in outside_code((workspace.path / "c/README.md").read_text())
    (test,) = (workspace.path / "pytest").iterdir()
    assert not re.search(r"(import|from) difftest", test.read_text())
    assert "Reproduced" in workspace.run(test, module="pytest").stdout
    (workspace.path / "offset").write_text("")
    assert workspace.run(test, module="pytest").returncode == 0


def test_scrubbing_leaves_no_name_or_weight_and_still_fails(workspace, found):
    sketch = Sketch()
    weights = sketch.constant([[101, -77, 93, 58], [-35, 120, 66, -99]], 0.01)
    sketch.op("fully_connected", [sketch.input([[120, -125, 127, 99]], 0.5), weights], 2)
    save(workspace.path / "secret.tflite", sketch.case())
    workspace.chip("accumulator-16-bit")
    np.savez(workspace.path / "x.npz", t1=np.array([[120, -125, 127, 99]], np.int8))
    (private,) = workspace.json("check", "secret.tflite", "--inputs=x.npz", "--targets=chip")[1]["findings"]
    assert workspace.run("export", private["path"], "--scrub", "--as=finding", "--out=clean").returncode == 0
    before, after = findings.load(workspace.path / private["path"]), findings.load(workspace.path / "clean")
    old, new = (each.case.graph.inputs_of(each.case.graph.nodes[0])[1].data for each in (before, after))
    assert (old != new).mean() > 0.5 and not after.finding.private
    assert not any(b"secret" in file.read_bytes() for file in (workspace.path / "clean").iterdir())
    assert workspace.repro({"path": "clean"}).returncode == 1
