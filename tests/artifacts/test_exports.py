"""What leaves a workspace: exported tests and reports. Names from a user's model stay text in all of them."""

import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import onnx
import pytest

from difftest.artifacts.describe import cell, plain
from difftest.graph import Case, Graph
from difftest.store import findings
from tests.support.graphs import Sketch
from tests.support.models import save

NAMES = {"t0": "@someone", "t1": "secret*/weights", "t2": "</script><script>document.title='taken'</script>"}
WEIGHTS = [[101, -77, 93, 58]]


@pytest.fixture
def finding(workspace):
    """From a user's model, on a board that is off by nine."""
    sketch = Sketch()
    sketch.op("fully_connected", [sketch.input([[3, 5, 1, 2]], 0.5), sketch.constant(WEIGHTS, 0.25)], 64)
    case = sketch.case()
    tensors = {NAMES[name]: replace(tensor, name=NAMES[name]) for name, tensor in case.graph.tensors.items()}
    x, w, y = NAMES.values()
    graph = Graph(tensors, (replace(case.graph.nodes[0], inputs=(x, w), outputs=(y,)),), (x,), (y,))
    save(workspace.path / "@someone.onnx", Case(graph, {x: case.inputs["t0"]}))
    (workspace.path / "offset").write_text("9")
    workspace.board(OFF_BY_NINE, "canary = false")
    (result,) = workspace.json("check", "@someone.onnx", "--targets", "board")[1]["findings"]
    return workspace.path / result["path"]


OFF_BY_NINE = """
import onnxruntime
plain = onnxruntime.InferenceSession.run
onnxruntime.InferenceSession.run = lambda *a: [y // 2 + np.int8(9) if open("offset").read() else y for y in plain(*a)]
"""


def outside_code(markdown):
    return re.sub(r"(`+).*?\1", "", markdown, flags=re.DOTALL)


def test_markup_mentions_and_links_become_code():
    assert plain("see @someone, #12 and <b>x</b>.") == "see `@someone`, `#12` and `<b>x</b>`."
    assert cell("a|b `c` www.x.org") == "`a\\|b` `` `c` `` `www.x.org`"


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


def test_the_summary_keeps_names_as_text_and_names_what_is_damaged(workspace, found, finding):
    (found["pad"] / "case.json").write_text("")
    code, result = workspace.json("report")
    summary = (workspace.path / "reports/summary.md").read_text()
    assert (code, result["findings"]) == (2, 2) and found["pad"].name in summary
    assert "@someone" not in outside_code(summary + (finding / "report.md").read_text())


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_draws_and_filters_in_a_browser(workspace, found, finding):
    workspace.run("verify", "@someone.onnx", "--out", "reports")
    assert workspace.run("report").returncode == 0
    page = workspace.path / "reports/report.html"
    typing = '<script>form.text.value = "PAD chip"; form.dispatchEvent(new Event("input"))</script>'
    page.write_text(page.read_text() + typing)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    words = [f"--{flag}" for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0)]
    words += ["--disable-sync", f"--user-data-dir={workspace.path / 'browser'}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(["chromium", *words], capture_output=True, text=True, timeout=120).stdout
    assert "<title>difftest: 3 findings</title>" in dom and "&lt;/script&gt;" in dom
    assert '<output id="shown" class="dim">1 of 3</output>' in dom and dom.count('hidden=""') == 2
    assert [dom.count(f'class="{part}"') for part in ("guilty", "heat", "layers")] == [3, 3, 2]
    assert not re.search(r'(src|href)="[^#]', dom)
