"""Where difftest has no bounds, targets are compared with each other."""

from pathlib import Path

import numpy as np
import pytest
from models import from_text

from difftest import api

CHAIN = """g (uint8[2,8] x) => (uint8[2,8] y) <float s = {0.01}> {
    a = DequantizeLinear(x, s)  b = Atan(a)  c = QuantizeLinear(b, s)
    d = DequantizeLinear(c, s)  e = Sinh(d)  f = QuantizeLinear(e, s)
    g = DequantizeLinear(f, s)  h = Tanh(g)  y = QuantizeLinear(h, s)
}"""


@pytest.fixture(autouse=True)
def in_the_workspace(workspace, monkeypatch):
    monkeypatch.chdir(workspace.path)


@pytest.fixture
def disagreement(workspace):
    """The result of a check on a board that takes Sinh for Cosh, on inputs of zero."""
    workspace.quick_board("model = model.replace(b'Sinh', b'Cosh')")
    return api.check(from_text("m.onnx", CHAIN), targets=["board"], inputs={"x": np.zeros((2, 8), np.uint8)})


def test_a_clear_difference_is_placed_at_its_node_with_both_values(workspace, disagreement):
    coverage, (finding,) = disagreement.targets["board"].coverage, disagreement.findings
    (found,) = coverage.disagreements
    assert (found.node, found.op, found.values) == ("e", "Sinh", "at [0, 0], board gives 100 and ort-noopt gives 0")
    assert (disagreement.exit_code, coverage.status, coverage.compared, coverage.wrong) == (1, "undecided", 2, [])
    assert (finding.kind, finding.ops, finding.max_error) == ("disagreement", ["dequantize", "Sinh", "quantize"], 100)
    assert "blames neither" in Path(finding.path, "report.md").read_text()


def test_a_disagreement_replays_until_it_is_mended(workspace, disagreement):
    (finding,) = disagreement.findings
    assert workspace.repro({"path": finding.path}).returncode == 1
    assert [each.path for each in api.check(finding.path).findings] == [finding.path]
    workspace.quick_board()
    assert workspace.repro({"path": finding.path}).returncode == 0
    assert api.check(finding.path).findings == []


def test_a_wrong_fusion_is_cut_down_to_its_nodes(workspace):
    workspace.quick_board("if b'Atan' in model and b'Sinh' in model: model = model.replace(b'Sinh', b'Cosh')")
    summary = api.check(from_text("m.onnx", CHAIN), targets=["board"], inputs={"x": np.zeros((2, 8), np.uint8)})
    (finding,) = summary.findings
    assert finding.kind == "disagreement" and {"Atan", "Sinh"} <= set(finding.ops) and "tanh" not in finding.ops


def test_a_wrong_result_on_a_float_file_does_not_hide_behind_its_copy(workspace):
    workspace.quick_board("if b'QuantizeLinear' not in model: model = model.replace(b'Tanh', b'Relu')")
    from_text("m.onnx", "g (float[8] x) => (float[8] y) { a = Abs(x)  b = Exp(a)  y = Tanh(b) }")
    summary = api.check("m.onnx", targets=["board"])
    assert (summary.exit_code, [(f.kind, f.ops) for f in summary.findings]) == (1, [("mismatch", ["tanh"])])


def test_rounding_activations_on_the_fly_is_no_disagreement(workspace):
    """One outlier with no weight makes 8-bit activations so coarse that the result is far off, and legal."""
    rng = np.random.default_rng(0)
    weights, x = rng.integers(0, 256, (8, 1, 16)).astype(np.uint8), rng.uniform(-1, 1, (1, 32)).astype(np.float32)
    weights[:, 0, 0], x[0, 0] = 0x88, 200
    text = """g (float[1,32] x) => (float[1,8] y) {
        y = com.microsoft.MatMulNBits<K=32, N=8, bits=4, block_size=32, accuracy_level=1>(x, w, s)
    }"""
    workspace.quick_board(
        "import onnx; m = onnx.load_from_string(model)\n"
        "for a in m.graph.node[0].attribute: a.i = 4 if a.name == 'accuracy_level' else a.i\n"
        "model = m.SerializeToString()"
    )
    from_text("m.onnx", text, w=weights, s=np.full((8, 1), 0.1, np.float32))
    summary = api.check("m.onnx", targets=["board"], inputs={"x": x})
    assert summary.distances[0].largest > 0.3
    assert (summary.exit_code, summary.targets["board"].coverage.compared, summary.findings) == (3, 1, [])


def test_outputs_whose_shapes_depend_on_the_data_do_not_stop_the_verdict():
    text = """g (uint8[16] x) => (int64[1,N] y) <float s = {0.02}, uint8 z = {128}> {
        a = DequantizeLinear(x, s, z)  b = Relu(a)  c = QuantizeLinear(b, s)  d = DequantizeLinear(c, s)  y = NonZero(d)
    }"""
    summary = api.check(from_text("m.onnx", text), targets=["ort"], waive=["NonZero"])
    assert (summary.exit_code, summary.targets["ort"].coverage.untouched.result) == (0, "ran")


def test_a_disagreement_is_kept_in_the_corpus_and_exported_but_not_filed(workspace, disagreement):
    (finding,) = disagreement.findings
    assert workspace.run("corpus", "add", finding.path).returncode == 0
    assert workspace.json("corpus", "run")[1]["results"][0]["state"] == "known"
    assert workspace.json("export", finding.path, "--as", "c", "--out", "c")[1]["fails"]
    assert not np.fromfile("c/expected_0.bin", np.uint8).any()
    assert workspace.json("file", finding.path, "--command", "true")[1]["actions"][0]["verb"] == "skipped"
    workspace.quick_board()
    assert workspace.json("corpus", "run")[1]["results"][0]["state"] == "fixed"
