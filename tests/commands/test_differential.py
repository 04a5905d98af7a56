"""`difftest check` on operators that have no bounds, where it compares targets with each other."""

from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from difftest import api
from difftest.adapters.selection import select
from difftest.execution.prepared import PreparedCase
from difftest.execution.tester import Tester
from difftest.models.opening import open_model
from difftest.runs.coverage import Coverage, Untouched
from difftest.runs.stats import RunStats, TargetStats
from difftest.runs.summary import Summary
from difftest.triage.baseline import Counterpart
from tests.support.models import from_text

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


def deep_model(layers=8, width=48):
    """So deep that the bounds on its output are loose. Its batch is symbolic, which that of its variants is not."""
    rng, lines, weights = np.random.default_rng(0), [], {}
    for i in range(layers):
        rotation = np.linalg.qr(rng.normal(size=(width, width)))[0]
        weights[f"w{i}"] = np.round(rotation * 200).clip(-127, 127).astype(np.int8)
        lines.append(
            f"a{i} = DequantizeLinear(q{i}, s, z)  b{i} = DequantizeLinear(w{i}, t, z)"
            f"  c{i} = MatMul(a{i}, b{i})  q{i + 1} = QuantizeLinear(c{i}, s, z)"
        )
    head = f"g (int8[batch,{width}] q0) => (int8[batch,{width}] y) <float s = {{0.01}}, float t = {{0.005}}>"
    tail = f"d = DequantizeLinear(q{layers}, s, z)  e = Neg(d)  y = QuantizeLinear(e, s, z)"
    return from_text("m.onnx", f"{head} {{ {' '.join(lines)} {tail} }}", z=np.int8(0), **weights)


def test_a_deep_model_does_not_pass_on_the_strength_of_its_variants(workspace):
    workspace.quick_board("if b'batch' in model: model = model.replace(b'Neg', b'Abs')")
    summary = api.check(deep_model(), targets=["board", "ort-noopt"])
    wrong, right = (summary.targets[name].coverage for name in ("board", "ort-noopt"))
    assert (summary.exit_code, wrong.status, right.status) == (3, "undecided", "passed")
    assert wrong.tight_nodes == wrong.nodes and "differ clearly" in wrong.reason
    verified = workspace.run("verify", "m.onnx", "--target=board")
    assert verified.returncode == 3 and "clearly other outputs" in verified.stderr


def test_a_waiver_does_not_stop_the_rest_of_a_float_file_from_being_compared(workspace):
    workspace.quick_board("if b'QuantizeLinear' not in model: model = model.replace(b'Tanh', b'Relu')")
    from_text("m.onnx", "g (float[8] x) => (float[8] y) { a = Erf(x)  b = Exp(a)  y = Tanh(b) }")
    summary = api.check("m.onnx", targets=["board"], waive=["Erf"])
    assert (summary.exit_code, [(f.kind, f.ops) for f in summary.findings]) == (1, [("mismatch", ["tanh"])])


def test_an_output_whose_shape_depends_on_the_data_is_compared(workspace):
    workspace.quick_board("if b'Compress' in model: model = model.replace(b'Sinh', b'Cosh')")
    text = """g (int8[32] x, bool[32] kept) => (float[K] y) <float s = {0.01}, int8 z = {0}> {
        a = DequantizeLinear(x, s, z)  b = Sinh(a)  y = Compress(b, kept)
    }"""
    summary = api.check(from_text("m.onnx", text), targets=["board"])
    assert (summary.exit_code, [finding.kind for finding in summary.findings]) == (1, ["disagreement"])


def test_a_second_runtime_outvotes_the_evaluator():
    """The evaluator adds the bias of a grouped ConvTranspose to the wrong channels."""
    pytest.importorskip("openvino")
    rng = np.random.default_rng(0)
    text = """g (uint8[1,4,5,5] x) => (uint8[1,4,11,11] y) <float s = {0.02}> {
        a = DequantizeLinear(x, s)  c = ConvTranspose<group=2, strides=[2,2]>(a, w, b)  y = QuantizeLinear(c, s)
    }"""
    weights, bias = rng.uniform(0, 0.1, (4, 2, 3, 3)).astype(np.float32), np.arange(4, dtype=np.float32)
    summary = api.check(from_text("m.onnx", text, w=weights, b=bias), targets=["ort"])
    assert (summary.exit_code, summary.findings, summary.targets["ort"].coverage.compared) == (3, [], 1)


@pytest.mark.parametrize(("scale", "is_new"), [(0.0034, False), (0.009, True)])
def test_a_baseline_does_not_excuse_a_far_worse_result(scale, is_new):
    """Each side dequantizes with a wrong scale: the baseline with 0.0033 for 0.003."""
    text = """g (uint8[16] x) => (uint8[16] y) <float s = {0.01}> {
        a = DequantizeLinear(x, t)  b = Tanh(a)  y = QuantizeLinear(b, s)
    }"""
    case = open_model(Path(from_text("m.onnx", text, t=np.float32(0.003))), None, {}, 0).case(0)

    def run_with(wrong_scale):
        model = Path(from_text("m.onnx", text, t=np.float32(wrong_scale))).read_bytes()
        return PreparedCase(case, {"onnx": model})

    with closing(Tester(select(Path.cwd(), ["ort-noopt"])[0])) as tester:
        alarm, old = tester.run_and_judge(run_with(scale)), tester.run_and_judge(run_with(0.0033))
        baseline = SimpleNamespace(run_and_judge=lambda prepared: old)
        assert alarm.kind == old.kind == "mismatch"
        assert Counterpart(baseline, must_be_right=False).differs(alarm) == is_new


@pytest.mark.parametrize(("unjudged", "without_verdict"), [({}, []), ({"Atan": 1}, ["board"])])
def test_a_failure_at_one_node_is_no_verdict_on_an_unknown_operator(unjudged, without_verdict):
    board = TargetStats()
    board.record(Coverage("failed", 2, untouched=Untouched("ran"), unjudged=unjudged))
    assert Summary(RunStats(targets={"board": board}), 0).without_verdict == without_verdict
