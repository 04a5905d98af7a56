"""`difftest check` on users' models: finding the wrong node, captured outputs, and bad input."""

import zipfile

import numpy as np
import pytest

from difftest import api
from tests.support.graphs import Sketch
from tests.support.models import LOG, deep_network, from_text, save


@pytest.fixture
def network(workspace, monkeypatch):
    """The exact tensors of deep_network(), which is saved as m.tflite with inputs.npz in the current folder."""
    monkeypatch.chdir(workspace.path)
    return save(workspace.path / "m.tflite", deep_network())


def test_a_deep_model_is_cleared_and_its_drift_is_placed(workspace, network):
    result = workspace.run("check", "m.tflite", "--inputs", "inputs.npz", "--targets", "litert-ref,ort-noopt,npu")
    assert result.returncode == 0
    assert result.stdout.count("12 of 12        14/14        13/13") == 3
    assert "litert-ref: legal" in result.stdout


def test_every_independent_bug_is_named_and_reduced(workspace, network):
    workspace.define("chip", 'adapter = "npu"\nfaults = ["pad-with-zero", "accumulator-16-bit"]')
    code, result = workspace.json("check", "m.tflite", "--targets", "chip")
    assert (code, sorted(finding["ops"] for finding in result["findings"])) == (1, [["conv_2d"], ["pad"]])
    assert result["targets"]["chip"]["answer"].startswith("first wrong node: 't3' (conv_2d)")
    assert all(workspace.repro(finding).returncode == 1 for finding in result["findings"])


def test_two_bugs_in_one_operator_are_two_findings(workspace):
    sketch, rng = Sketch(), np.random.default_rng(0)
    x = sketch.input(rng.integers(-100, 100, (1, 4, 4, 2)), 0.05, -40)
    x = sketch.op("conv_2d", [x, sketch.constant(rng.integers(-9, 9, (64, 3, 3, 2)), 0.01)], 0.03, padding="same")
    sketch.op("conv_2d", [x, sketch.constant(rng.integers(-127, 127, (4, 1, 1, 64)), 0.01)], 0.3)
    save(workspace.path / "m.tflite", sketch.case())
    workspace.define("chip", 'adapter = "npu"\nfaults = ["pad-with-zero", "accumulator-16-bit"]')
    _, result = workspace.json("check", "m.tflite", "--targets", "chip")
    assert sorted("padding" in finding["id"] for finding in result["findings"]) == [False, True]


def test_a_bug_that_needs_two_nodes_and_a_spelling_survives(workspace):
    """The board takes a Tanh right after a Sigmoid for a Relu, and only where the file leaves out a zero point."""
    from_text(
        workspace.path / "m.onnx",
        """g (uint8[8] x) => (uint8[8] y) <float s = {0.011}> {
            a = DequantizeLinear(x, s)  b = Sigmoid(a)  c = QuantizeLinear(b, s)
            d = DequantizeLinear(c, s)  e = Tanh(d)  f = QuantizeLinear(e, s)
            g = DequantizeLinear(f, s)  h = Exp(g)  y = QuantizeLinear(h, s)
        }""",
    )
    workspace.quick_board(
        "import onnx; m = onnx.load_from_string(model); g = m.graph; ops = [n.op_type for n in g.node]\n"
        "if 'Sigmoid' in ops and 'Tanh' in ops and len(g.node[0].input) == 2 and "
        "g.node[2].output[0] not in [o.name for o in g.output]:\n"
        "    g.node[ops.index('Tanh')].op_type = 'Relu'; model = m.SerializeToString()",
        'arithmetic = "float32"',
    )
    np.save(workspace.path / "x.npy", np.arange(8, dtype=np.uint8) * 30)
    code, result = workspace.json("check", "m.onnx", "--targets", "board", "--inputs", "x.npy")
    (finding,) = result["findings"]
    assert (code, finding["ops"]) == (1, ["logistic", "tanh"])
    assert workspace.repro(finding).returncode == 1


def test_a_bug_that_needs_three_nodes_is_seen_behind_a_saturated_layer(workspace):
    steps = ["Abs", "Sigmoid", "Tanh", "Exp", "Neg"]
    body = " ".join(
        f"a{i} = DequantizeLinear(q{i}, s) b{i} = {op}(a{i}) q{i + 1} = QuantizeLinear(b{i}, s)"
        for i, op in enumerate(steps)
    )
    from_text(workspace.path / "m.onnx", f"g (uint8[8] q0) => (uint8[8] q5) <float s = {{0.011}}> {{ {body} }}")
    workspace.quick_board(
        "import onnx; m = onnx.load_from_string(model); by_op = {n.op_type: n for n in m.graph.node}\n"
        "if {'Sigmoid', 'Tanh', 'Exp'} <= set(by_op) and not {'q2', 'q3'} & {o.name for o in m.graph.output}:\n"
        "    by_op['Tanh'].op_type = 'Neg'; model = m.SerializeToString()",
        'arithmetic = "float32"',
    )
    np.save(workspace.path / "x.npy", np.arange(8, dtype=np.uint8) * 30)
    code, result = workspace.json("check", "m.onnx", "--targets", "board", "--inputs", "x.npy")
    assert (code, [finding["ops"] for finding in result["findings"]]) == (1, [["logistic", "tanh", "exp"]])


def test_the_rest_is_judged_around_an_unknown_operator(workspace):
    text = """g (uint8[2,8] x) => (uint8[2,8] y) <float s = {0.02}> {
        a = DequantizeLinear(x, s)  b = Sigmoid(a)  c = QuantizeLinear(b, s)  d = DequantizeLinear(c, s)
        e = %s(d)
        f = Tanh(e)  y = QuantizeLinear(f, s)
    }"""
    for op, status in (("com.microsoft.FastGelu", "undecided"), ("acme.Secret", "unsupported")):
        from_text(workspace.path / "m.onnx", text % op)
        code, result = workspace.json("check", "m.onnx", "--targets", "ort-noopt")
        target = result["targets"]["ort-noopt"]
        assert (code, target["status"], target["opaque"], target["tight_nodes"]) == (3, status, 1, 4)
        assert (target["unjudged"], result["findings"]) == ({op.split(".")[-1]: 1}, [])
        code, result = workspace.json("check", "m.onnx", "--targets", "ort-noopt", "--waive", op.split(".")[-1])
        assert (code, result["targets"]["ort-noopt"]["waived"]) == (0, {op.split(".")[-1]: 1})


def test_a_log_reduces_to_the_node_that_a_driver_refuses(workspace):
    (workspace.path / "driver.log").write_text(LOG)
    workspace.quick_board("if b'Sigmoid' in model: print('Compile graph fail.'); sys.exit(11)")
    code, result = workspace.json("check", "driver.log", "--targets", "board,npu")
    assert (code, [(f["kind"], f["ops"]) for f in result["findings"]]) == (1, [("compile-error", ["logistic"])])
    assert any("made up from seed 0" in note for note in result["notes"])


def test_a_float_model_is_calibrated_and_says_so(workspace):
    save(workspace.path / "m.onnx", deep_network(scale=None, depth=3))
    result = workspace.run("check", "m.onnx", "--targets", "npu,litert-ref")
    assert result.returncode == 0 and "quantized to int8 by calibration" in result.stdout


def test_an_invalid_model_blames_no_runtime(workspace):
    from_text(
        workspace.path / "m.onnx", "g (float[2] x) => (uint8[2] y) <float s = {0.0}> { y = QuantizeLinear(x, s) }"
    )
    code, result = workspace.json("check", "m.onnx", "--targets", "ort,npu")
    assert (code, result["findings"], result["targets"]["ort"]["reason"]) == (2, [], "ran it without complaint")
    assert [(p["tensor"], p["op"]) for p in result["problems"]] == [("y", "quantize")]


@pytest.mark.parametrize("form", ["npy", "raw", "pb", "dequantized", "folder"])
def test_inputs_in_every_form_mean_the_same(network, form, tmp_path):
    from onnx import numpy_helper

    x = network["t0"]
    (tmp_path / "set").mkdir()
    path = tmp_path / "set" / {"raw": "x.bin", "pb": "input_0.pb"}.get(form, "x.npy")
    np.save(tmp_path / "set/x.npy", (x - 3.0) * np.float32(0.05) if form == "dequantized" else x)
    if form in ("raw", "pb"):
        path.write_bytes(x.tobytes() if form == "raw" else numpy_helper.from_array(x).SerializeToString())
    inputs = path.parent if form == "folder" else path
    assert api.check("m.tflite", inputs=inputs, outputs={"t3": network["t3"]}).exit_code == 0


def test_captured_outputs_are_judged_and_nothing_runs(workspace, network):
    def judged(**changes):
        np.savez("out.npz", **{**{name: network[name] for name in ("t3", "t6", "t9")}, **changes})
        return workspace.json("check", "m.tflite", "--inputs", "inputs.npz", "--outputs", "out.npz")

    code, result = judged()
    assert (code, list(result["targets"]), result["targets"]["outputs"]["tight_nodes"]) == (0, ["outputs"], 3)
    code, result = judged(t9=network["t9"] // 2)
    (finding,) = result["findings"]
    assert (code, finding["node"], finding["ops"]) == (1, "t9", ["conv_2d"])
    assert workspace.repro(finding).returncode == 2


def test_a_deep_models_output_alone_passes_only_when_a_legal_run_gives_it(network):
    name = list(network)[-2]
    assert api.check("m.tflite", inputs="inputs.npz", outputs={name: network[name]}).exit_code == 0
    assert api.check("m.tflite", inputs="inputs.npz", outputs={name: network[name] ^ 1}).exit_code == 3


def test_a_folder_of_dumps_with_names_and_layout_of_its_own(workspace, network):
    dumps = workspace.path / "dumps"
    dumps.mkdir()
    first = {name: network[name].transpose(0, 3, 1, 2) for name in ("t3", "t6", "t9")}
    np.save(dumps / "t3_out.npy", first["t3"])
    (dumps / "t6_out.bin").write_bytes(first["t6"].tobytes())
    rows = "\r\n".join(" ".join(f"{(int(v) - 3) * 0.05:.4f}" for v in row) for row in first["t9"].reshape(-1, 6))
    (dumps / "t9_out.txt").write_text(f"Shape is {{1 8 6 6}}, data type is fp32\n\tBatch 0:\n{rows}\n")
    words = ("check", "m.tflite", "--inputs", "inputs.npz", "--outputs", "dumps", "--dump-names", "{name}_out")
    code, result = workspace.json(*words, "--dump-layout", "nchw")
    assert (code, result["targets"]["outputs"]["tight_nodes"]) == (0, 3)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("empty.tflite", "is empty"),
        ("cut.tflite", "truncated or damaged"),
        ("cut.onnx", "truncated"),
        ("wrong.onnx", "is a .tflite file, not an ONNX file"),
        ("inputs.npz", "is not a .tflite"),
        ("huge.onnx", "larger than 512 MiB"),
        ("m.tflite --inputs name.npz", "unknown input 'x'"),
        ("m.tflite --inputs shape.npy", "has shape [1, 6, 6, 8] in the model, not [2]"),
        ("m.tflite --inputs type.npy", "is int8 in the model, not uint8"),
        ("m.tflite --inputs floats.npy", "not its dequantized values"),
        ("m.tflite --inputs short.bin", "has 3 bytes"),
        ("m.tflite --inputs pickled.npy", "no readable .npy"),
        ("m.tflite --inputs junk.npz", "junk.npz"),
        ("m.tflite --inputs none.npy", "No such file"),
        ("m.tflite --shape 1x2", "not [1, 2]"),
        ("m.tflite --shape big", "--shape takes"),
        ("m.tflite --outputs name.npz --inputs inputs.npz", "unknown tensor 'x'"),
        ("m.tflite --outputs inputs.npz --arithmetic flot32", "Did you mean 'float32'?"),
        ("m.tflite --targets npu@1.0", "no releases"),
        ("m.tflite --targets ort@./none.whl", "no wheel"),
    ],
)
def test_bad_input_gets_one_message(workspace, network, words, cause):
    model, x, folder = (workspace.path / "m.tflite").read_bytes(), network["t0"], workspace.path
    save(folder / "m.onnx", deep_network(depth=1))
    files = {"empty.tflite": b"", "cut.tflite": model[:900], "wrong.onnx": model, "short.bin": b"abc"}
    for name, data in {**files, "cut.onnx": (folder / "m.onnx").read_bytes()[:300]}.items():
        (folder / name).write_bytes(data)
    with open("huge.onnx", "wb") as file:
        file.truncate(600 << 20)
    with zipfile.ZipFile("junk.npz", "w") as archive:
        archive.writestr("t0.npy", b"\x93NUMPY junk")
    np.savez("name.npz", x=x)
    for name, values in {
        "shape": x.ravel()[:2],
        "type": x.view(np.uint8),
        "floats": x * 0.777,
        "pickled": [None],
    }.items():
        np.save(name, values)
    result = workspace.run("check", *words.split())
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1) and cause in result.stderr, result.stderr
