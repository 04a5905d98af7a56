"""What a pass promises: the file ran as users run it, and all its quantized parts were judged."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from difftest import api
from difftest.adapters.base import DEFAULT_SETTINGS
from difftest.adapters.onnxruntime.definition import OnnxRuntime
from difftest.formats import encode
from difftest.runs.stats import RunStats
from difftest.runs.summary import Summary
from tests.support.models import deep_network, from_text, save

RNG = np.random.default_rng(0)
SMALL_WEIGHTS = RNG.integers(-20, 20, (32, 8)).astype(np.int8)  # too small to saturate on a CPU without VNNI

NBITS = """g (float[2,32] x) => (float[2,4] y) {
    y = com.microsoft.MatMulNBits<K=32, N=4, bits=%d, block_size=32>(x, w, s)
}"""
NBITS_CONSTANTS = {"w": RNG.integers(0, 256, (4, 1, 16)).astype(np.uint8), "s": np.full((4, 1), 0.1, np.float32)}
DYNAMIC = """g (float[2,32] x) => (float[2,8] y) {
    q, s, z = DynamicQuantizeLinear(x)  a = MatMulInteger(q, w, z)  f = Cast<to=1>(a)  y = Mul(f, s)
}"""
WEIGHT_ONLY = """g (float[2,32] x) => (float[2,8] y) <float s = {0.05}> {
    d = DequantizeLinear(w, s)  y = MatMul(x, d)
}"""
IN_A_BRANCH = """g (float[2,32] x, bool c) => (float[2,8] y) {
    y = If(c) <
        then_branch = t () => (float[2,8] a) <float s = {0.05}> { d = DequantizeLinear(w, s)  a = MatMul(x, d) },
        else_branch = e () => (float[2,8] b) <float r = {0.07}> { f = DequantizeLinear(w, r)  b = MatMul(x, f) }>
}"""
FLOAT8 = """g (float[6] x) => (float[6] y) <float s = {0.5}, float8e4m3fn z = {0}> {
    q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)
}"""
AROUND = """g (uint8[2,8] x) => (uint8[2,8] y) <float s = {0.02}> {
    a = DequantizeLinear(x, s)  %s  y = QuantizeLinear(e, s)
}"""


@pytest.fixture(autouse=True)
def in_the_workspace(workspace, monkeypatch):
    monkeypatch.chdir(workspace.path)


def checked(text, *targets, inputs=None, waive=(), **constants):
    summary = api.check(from_text("m.onnx", text, **constants), targets=targets, inputs=inputs, waive=waive)
    assert not summary.stats.harness_errors
    return summary, summary.targets[targets[0]].coverage


def edited(model, edit):
    unpacked = schema.ModelT.InitFromPackedBuf(model, 0)
    edit(unpacked)
    builder = flatbuffers.Builder(0)
    builder.Finish(unpacked.Pack(builder), b"TFL3")
    return bytes(builder.Output())


@pytest.mark.parametrize(
    ("text", "constants", "unjudged", "layers"),
    [
        (NBITS % 4, NBITS_CONSTANTS, {"MatMulNBits": 1}, 1),
        (DYNAMIC, {"w": SMALL_WEIGHTS}, {"DynamicQuantizeLinear": 1, "MatMulInteger": 1}, 1),
        (IN_A_BRANCH, {"w": SMALL_WEIGHTS}, {"If": 1}, 1),
        (FLOAT8, {}, {"QuantizeLinear": 1, "DequantizeLinear": 1}, 0),
        (AROUND % "b = Transpose(a)  c = Erf(b)  e = Transpose(c)", {}, {"Erf": 1}, 0),
    ],
    ids=["4-bit", "dynamic", "branch", "float8", "behind-a-transpose"],
)
def test_quantization_without_bounds_is_undecided_and_named(text, constants, unjudged, layers):
    summary, coverage = checked(text, "ort-noopt", **constants)
    assert (summary.exit_code, coverage.status, coverage.untouched.result) == (3, "undecided", "ran")
    assert (coverage.unjudged, coverage.judged_weight_layers, coverage.weight_layers) == (unjudged, 0, layers)
    assert not coverage.copy and not summary.findings
    assert api.verify("m.onnx").exit_code == 3


def test_an_unknown_float_operator_away_from_quantization_is_named_but_passes():
    summary, coverage = checked(AROUND % "b = Tanh(a)  c = Erf(b)  e = Sigmoid(c)", "ort")
    assert (summary.exit_code, coverage.unjudged, coverage.unjudged_float) == (0, {}, {"Erf": 1})


def test_a_waiver_covers_only_operators_without_bounds(workspace):
    workspace.quick_board("model = model.replace(b'Sinh', b'Cosh').replace(b'Tanh', b'Relu')")
    summary, coverage = checked(AROUND % "b = Sinh(a)  e = Tanh(b)", "board", waive=["sinh", "tanh"])
    assert (summary.exit_code, coverage.waived, [op for _, op, _ in coverage.wrong]) == (1, {"Sinh": 1}, ["tanh"])
    assert any("--waive tanh does nothing" in note for note in summary.notes)
    assert api.verify("m.onnx").exit_code == 3 and api.verify("m.onnx", waive=["Sinh"]).exit_code == 0


def test_an_error_on_the_untouched_file_is_a_finding_whatever_it_holds(workspace):
    workspace.quick_board("if b'MatMulNBits' in model: print('DMA fault'); sys.exit(1)")
    summary, coverage = checked(NBITS % 4, "board", **NBITS_CONSTANTS)
    assert (summary.exit_code, coverage.status, coverage.untouched.result) == (1, "failed", "run-error")
    (finding,) = summary.findings
    assert finding.ops == ["MatMulNBits"] and workspace.repro({"path": finding.path}).returncode == 1
    assert checked(NBITS % 3, "ort", **NBITS_CONSTANTS)[0].exit_code != 0


def test_a_float_file_itself_runs_and_the_copy_is_labelled(workspace):
    save(workspace.path / "m.onnx", deep_network(scale=None, depth=2))
    result = workspace.run("check", "m.onnx", "--targets", "ort-noopt")
    assert result.returncode == 0 and "copy passed" in result.stdout and "on a quantized copy: legal" in result.stdout
    for status, code, verdict in ((11, 1, "failed"), (10, 3, "unsupported")):
        workspace.quick_board(f"if b'QuantizeLinear' not in model: sys.exit({status})")
        summary = api.check("m.onnx", targets=["board"])
        assert (summary.exit_code, summary.targets["board"].coverage.status) == (code, verdict)


def test_weights_that_are_folded_to_floats_do_not_make_a_float_model():
    text = WEIGHT_ONLY.replace("d = DequantizeLinear(w, s)", "f = Cast<to=1>(w)  d = Mul(f, s)")
    summary, coverage = checked(text, "ort-noopt", w=SMALL_WEIGHTS)
    assert (summary.exit_code, coverage.copy, coverage.judged_weight_layers) == (0, "", 1)


def test_nan_scales_of_an_unknown_operator_make_the_model_invalid():
    from_text("m.onnx", NBITS % 4, **{**NBITS_CONSTANTS, "s": np.full((4, 1), np.nan, np.float32)})
    assert [problem.tensor for problem in api.lint("m.onnx").errors] == ["s"]


def test_a_failure_of_our_variant_says_that_the_file_runs(workspace):
    workspace.quick_board("import onnx\nif len(onnx.load_from_string(model).graph.output) > 1: sys.exit(11)")
    save(workspace.path / "m.onnx", deep_network(depth=2))
    result = workspace.run("check", "m.onnx", "--targets", "board")
    assert result.returncode == 1
    assert "board: the untouched file compiles and runs. What fails is a variant that difftest made" in result.stdout


def test_a_second_quantized_subgraph_keeps_the_file_from_passing(workspace):
    model = encode(deep_network(depth=1).graph, "tflite")
    (workspace.path / "m.tflite").write_bytes(edited(model, lambda m: m.subgraphs.append(m.subgraphs[0])))
    summary = api.check("m.tflite", targets=["litert-ref"])
    assert summary.exit_code == 3 and "subgraph 1" in summary.targets["litert-ref"].coverage.reason
    assert api.verify("m.tflite", tolerance=1000).exit_code == 3


def test_the_file_runs_on_its_own_shapes_before_a_resized_copy(workspace):
    def free_the_batch(model):
        for tensor in model.subgraphs[0].tensors:
            if not tensor.buffer:
                tensor.shapeSignature = np.array([-1, *tensor.shape[1:]], np.int32)

    (workspace.path / "m.tflite").write_bytes(edited(encode(deep_network(depth=1).graph, "tflite"), free_the_batch))
    coverage = api.check("m.tflite", targets=["litert-ref"], shape=(3, 6, 6, 8)).targets["litert-ref"].coverage
    assert (coverage.status, coverage.untouched.result) == ("passed", "ran") and "input shapes" in coverage.copy


def test_default_settings_that_change_the_result_are_said_and_not_passed():
    summary, coverage = checked(WEIGHT_ONLY, "ort", w=SMALL_WEIGHTS)
    assert (summary.exit_code, coverage.judged_weight_layers) == (3, 1)
    assert "rounds the activations" in coverage.settings[0]
    assert [each.largest > 1e-3 for each in summary.distances if each.first == "ort-noopt"] == [False, True]
    assert checked(WEIGHT_ONLY, "ort-noopt", w=SMALL_WEIGHTS)[0].exit_code == 0


def test_a_target_that_is_told_to_round_activations_raises_no_alarm(workspace):
    workspace.define("rounding", 'adapter = "onnxruntime"\nsession = {"session.qdq_matmulnbits_accuracy_level" = "4"}')
    summary, coverage = checked(WEIGHT_ONLY, "rounding", w=SMALL_WEIGHTS)
    assert (summary.exit_code, coverage.unjudged, summary.findings) == (3, {"fully_connected": 1}, [])


def test_a_failure_with_only_the_default_settings_is_a_finding(workspace, monkeypatch):
    def options_for(self, graph):
        broken = {"session": {"session.load_model_format": "ORT"}}
        return broken if DEFAULT_SETTINGS in graph.settings and "tanh" in graph.ops else {}

    monkeypatch.setattr(OnnxRuntime, "options_for", options_for)
    summary, coverage = checked(AROUND % "e = Tanh(a)", "ort")
    assert (summary.exit_code, coverage.status, coverage.untouched.result) == (1, "failed", "ran")
    assert str(DEFAULT_SETTINGS) in summary.findings[0].needs


def test_a_named_target_without_a_verdict_keeps_a_run_from_zero(workspace):
    workspace.quick_board("sys.exit(10)")
    save(workspace.path / "m.onnx", deep_network(depth=1))
    assert workspace.run("check", "m.onnx", "--targets", "ort-noopt").returncode == 0
    result = workspace.run("check", "m.onnx", "--targets", "ort-noopt,board")
    assert result.returncode == 3 and "No verdict on board" in result.stdout
    words = ("fuzz", "--ops=relu", "--size=1", "--profile=ordinary", "--cases=3", "--seed=1", "--jobs=1")
    assert [workspace.run(*words, "--targets", names).returncode for names in ("npu", "npu,board")] == [0, 3]


def test_refusing_invalid_cases_is_no_verdict_on_a_target_that_refuses_all():
    stats = RunStats.empty(["board"])
    stats.targets["board"].counts.update(passed=2, invalid=2, unsupported=98)
    assert Summary(stats, 0, ("board",)).exit_code == 3
    stats.targets["board"].counts.update(passed=1)
    assert Summary(stats, 0, ("board",)).exit_code == 0


def test_the_distance_between_the_targets_real_outputs_is_given(workspace):
    workspace.quick_board("model = model.replace(b'Tanh', b'Relu')")
    x = np.full((2, 8), 100, np.uint8)  # tanh(2) is 48 steps, and relu(2) 100
    summary, _ = checked(AROUND % "e = Tanh(a)", "board", "npu", inputs={"x": x})
    pairs = {(each.first, each.second): each.largest for each in summary.distances}
    assert pairs == {("ort-noopt", "board"): 52, ("ort-noopt", "npu"): 0, ("board", "npu"): 52}


def test_a_captured_output_of_an_unknown_operator_does_not_pass():
    text = AROUND.replace("=> (", "=> (float[2,8] t, ") % "t = Tanh(a)  e = Erf(a)"
    x = np.zeros((2, 8), np.uint8)
    arguments = {"inputs": {"x": x}, "outputs": {"t": np.float32(x), "y": x + 99}}
    assert api.check(from_text("m.onnx", text), **arguments).exit_code == 3
    assert api.check("m.onnx", **arguments, waive=["Erf"]).exit_code == 0


def test_warnings_are_folded_and_follow_the_verdict(workspace):
    body = " ".join(
        f"a{i} = DequantizeLinear(q{i}, s) b{i} = MaxPool<kernel_shape=[1]>(a{i}) q{i + 1} = QuantizeLinear(b{i}, s)"
        for i in range(5)
    )
    from_text("m.onnx", f"g (uint8[1,1,4] q0) => (uint8[1,1,4] q5) <float s = {{0.1}}> {{ {body} }}")
    out = workspace.run("check", "m.onnx", "--targets", "ort-noopt").stdout
    assert (
        out.count("is not judged") == 1
        and "4 more like this" in out
        and out.index("MaxPool (5)") < out.index("warning:")
    )


def test_an_unwritable_folder_gives_status_3_and_still_the_verdict(workspace):
    workspace.chip("pad-with-zero")
    save(workspace.path / "m.tflite", deep_network(depth=2))
    result = workspace.run("check", "m.tflite", "--targets", "chip", "--out", "m.tflite/out")
    assert result.returncode == 3 and "first wrong node" in result.stdout and "cannot write" in result.stdout


def test_a_float_model_with_an_empty_tensor_is_calibrated_around_it():
    text = "g (float[4] x) => (float[0] e, float[4] y) <int64[1] i = {9}> { e = Slice(x, i, i)  y = Tanh(x) }"
    summary, coverage = checked(text, "ort-noopt")
    assert (summary.exit_code, coverage.untouched.result, coverage.unjudged) == (3, "ran", {"Slice": 1})


def test_check_and_fuzz_name_the_shortcuts_that_they_needed(workspace):
    text = """g (float[256] x) => (float[256] y) <float s = {0.02}, float t = {0.017}, uint8 z = {128}> {
        a = QuantizeLinear(x, s, z)  b = DequantizeLinear(a, s, z)
        c = QuantizeLinear(b, t, z)  d = DequantizeLinear(c, t, z)  y = Tanh(d)
    }"""
    summary, coverage = checked(text, "ort")
    assert summary.exit_code == 0 and coverage.shortcuts and coverage.shortcuts[0].distance > 0
    _, result = workspace.json(
        "fuzz",
        "--targets=ort",
        "--ops=quantize",
        "--profile=ordinary",
        "--size=3",
        "--cases=200",
        "--seed=1",
        "--no-reduce",
        "--jobs=1",
    )
    assert result["targets"]["ort"]["excused"][coverage.shortcuts[0].shortcut]["cases"] > 0
