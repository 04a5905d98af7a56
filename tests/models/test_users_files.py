"""Models, inputs and dumps as converters and people really write them."""

from unittest.mock import patch

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from difftest import api
from difftest.formats import encode
from difftest.formats.tflite.writer import Writer
from difftest.graph import Graph, Quantization, Tensor, stored
from tests.support.graphs import Sketch
from tests.support.models import LOG, deep_network, from_text, save

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def in_the_workspace(workspace, monkeypatch):
    monkeypatch.chdir(workspace.path)


def coverage_of(path, target, **options):
    summary = api.check(path, targets=[target], **options)
    assert not summary.stats.harness_errors and not summary.findings
    return summary.targets[target].coverage


def test_parameters_that_are_given_as_inputs_are_judged(workspace):
    text = """g (uint8[2,4] x, float s, uint8 z, int64[1] shape) => (uint8[8] y) {
        a = DequantizeLinear(x, s, z)  b = Tanh(a)  c = QuantizeLinear(b, s, z)  y = Reshape(c, shape)
    }"""
    inputs = {
        "x": np.arange(8, dtype=np.uint8).reshape(2, 4) * 30,
        "s": np.float32(0.02),
        "z": np.uint8(9),
        "shape": [8],
    }
    assert coverage_of(from_text("m.onnx", text), "ort", inputs=inputs).status == "passed"
    workspace.quick_board("model = model.replace(b'Tanh', b'Relu')")
    (finding,) = api.check("m.onnx", targets=["board"], inputs=inputs).findings
    assert (finding.kind, finding.ops) == ("mismatch", ["tanh"])
    workspace.quick_board()
    assert api.check(finding.path).exit_code == 0


def test_given_indices_do_not_fold_an_embedding_away():
    text = """g (int64[3] ids) => (float[3,4] y) <float s = {0.1}> {
        q = Gather(w, ids)  d = DequantizeLinear(q, s)  y = Tanh(d)
    }"""
    from_text("m.onnx", text, w=RNG.integers(-9, 9, (5, 4)).astype(np.int8))
    coverage = coverage_of("m.onnx", "ort", inputs={"ids": np.array([4, 0, 2])})
    assert (coverage.status, coverage.unjudged, coverage.tight_nodes) == ("undecided", {"Gather": 1}, 2)


def test_generated_inputs_stay_where_a_root_is_defined():
    text = """g (int8[64] x) => (int8[64] y) <float s = {0.05}, int8 z = {3}> {
        a = DequantizeLinear(x, s, z)  b = Sqrt(a)  y = QuantizeLinear(b, s, z)
    }"""
    assert coverage_of(from_text("m.onnx", text), "ort-noopt").status == "passed"


def test_a_weight_is_quantized_by_a_float32_division():
    scale = np.float32(0.0123)
    near_ties = ((np.arange(100) + 0.5) * np.float64(scale)).astype(np.float32)
    assert (np.rint(near_ties / scale) != np.rint(near_ties / np.float64(scale))).any()
    text = """g (float[100] x) => (float[100] y) <int8 z = {0}> {
        q = QuantizeLinear(w, s, z)  d = DequantizeLinear(q, s, z)  y = Mul(x, d)
    }"""
    assert coverage_of(from_text("m.onnx", text, w=near_ties, s=np.array(scale)), "ort-noopt").status == "passed"


def test_qlinear_softmax_without_an_axis_runs_over_the_last():
    text = """g (uint8[1,6,1,1] x) => (uint8[1,6,1,1] y) <float s = {0.05}, float t = {0.00390625}, uint8 z = {0}> {
        y = com.microsoft.QLinearSoftmax<opset=11>(x, s, z, t, z)
    }"""
    assert coverage_of(from_text("m.onnx", text), "ort").status == "passed"
    assert "was that lost?" in api.lint("m.onnx").problems[0].message


def written(path, inputs, outputs, operators, placeholders=()):
    """A .tflite file from (operator, inputs, outputs, options). `placeholders` get a dynamic signature."""
    writer = Writer(
        Graph({t.name: t for t in (*inputs, *outputs)}, (), *(tuple(t.name for t in ts) for ts in (inputs, outputs)))
    )
    with patch("difftest.formats.tflite.writer.version_of", return_value=1):  # it knows only what difftest writes
        for op, operands, results, options in operators:
            writer.emit(op, operands, results or outputs, options)
            if not results:
                writer.model.subgraphs[0].operators[-1].outputs = []
    for tensor in placeholders:
        writer.entry(tensor.name).shapeSignature = np.array([-1, *tensor.shape[1:]], np.int32)
    path.write_bytes(writer.serialize())
    return path


def int8(name, shape, scale=0.05, data=None):
    return Tensor(name, "int8", shape, Quantization.per_tensor(scale, 0), data)


def test_tflite_shape_arithmetic_is_folded_and_placeholder_shapes_are_not_believed(workspace):
    x, rows, y = int8("x", (1, 4, 8)), int8("rows", (1, 8)), int8("y", (1, 3), 0.1)
    weights = int8("w", (3, 8), 0.01, RNG.integers(-99, 99, (3, 8)).astype(np.int8))
    shape, two, count, wanted = (Tensor(n, "int32", s) for n, s in (("s", (3,)), ("t", (2,)), ("c", ()), ("u", (2,))))
    first, axis, depth = (
        Tensor(n, "int32", np.shape(v), None, np.int32(v)) for n, v in (("i", [0, 1]), ("a", [0]), ("d", 8))
    )
    operators = [
        ("shape", [x], [shape], schema.ShapeOptionsT(outType=schema.TensorType.INT32)),
        ("gather", [shape, first], [two], schema.GatherOptionsT()),
        ("reduce_prod", [two, axis], [count], schema.ReducerOptionsT()),
        ("pack", [count, depth], [wanted], schema.PackOptionsT(valuesCount=2)),
        ("reshape", [x, wanted], [rows], None),
        ("fully_connected", [rows, weights, None], [y], schema.FullyConnectedOptionsT()),
    ]
    path = written(workspace.path / "m.tflite", [x], [y], operators, [x, rows, y])
    for options in ({}, {"shape": (2, 4, 8)}):
        coverage = coverage_of(path, "litert-ref", **options)
        assert (coverage.status, coverage.opaque, coverage.judged_weight_layers) == ("passed", 0, 1)


def test_a_tflite_variable_keeps_its_state_when_tensors_are_exposed(workspace):
    x, old, y, handle = int8("x", (4,)), int8("old", (4,)), int8("y", (4,), 0.1), Tensor("handle", "resource", ())
    operators = [
        ("var_handle", [], [handle], schema.VarHandleOptionsT(container="", sharedName="state")),
        ("assign_variable", [handle, x], [], schema.AssignVariableOptionsT()),
        ("read_variable", [handle], [old], schema.ReadVariableOptionsT()),
        ("add", [old, x], [y], schema.AddOptionsT()),
    ]
    path = written(workspace.path / "m.tflite", [x], [y], operators)
    coverage = coverage_of(path, "litert-ref", waive=["var_handle", "read_variable"])
    assert (coverage.status, coverage.untouched.result, coverage.reason) == ("passed", "ran", "")


def test_a_dynamic_range_tflite_model_is_not_float(workspace):
    x, y = Tensor("x", "float32", (1, 32)), Tensor("y", "float32", (1, 3))
    weights = int8("w", (3, 32), 0.01, RNG.integers(-99, 99, (3, 32)).astype(np.int8))
    operators = [("fully_connected", [x, weights, None], [y], schema.FullyConnectedOptionsT())]
    coverage = coverage_of(written(workspace.path / "m.tflite", [x], [y], operators), "litert-xnnpack")
    assert (coverage.status, coverage.copy, coverage.compared) == ("undecided", "", 1)
    assert (coverage.judged_weight_layers, coverage.weight_layers) == (0, 1)


def test_equal_unknown_nodes_are_each_others_counterparts():
    from_text("m.onnx", "g (float[4] x) => (float[4] y) { a = Erf(x)  y = Tanh(a) }")
    assert [p.message for p in api.lint("m.onnx", against="m.onnx").problems] == [
        "is not compared: its meaning is not known"
    ]


@pytest.mark.parametrize("form", ["npz", "utf-16", "commas", "spreadsheet", "big-endian"])
def test_a_dump_in_any_form_is_judged(workspace, form):
    sketch = Sketch()
    x = sketch.input(np.arange(-4, 4).reshape(2, 4) * 300, 0.25, 0, dtype="int16")
    sketch.op("relu", [x], 0.25, 0, dtype="int16")
    *_, (name, right) = save(workspace.path / "m.tflite", sketch.case()).items()
    (workspace.path / "dumps").mkdir()
    for values, code in ((right, 0), (right + 40, 1)):
        path, rows = workspace.path / "dumps" / name, [[f"{v * 0.25:.2f}" for v in row] for row in values]
        text = "\r\n".join(map(" ".join, rows))
        if form == "npz":
            np.savez(path, values)
        elif form == "big-endian":
            np.save(path, values.astype(">i2"))
        elif form == "utf-16":
            path.with_suffix(".txt").write_text(text, "utf-16")
        else:
            path.with_suffix(".csv").write_text(
                text.replace(".", ",").replace(" ", ";" if form == "spreadsheet" else " ")
            )
        assert api.check("m.tflite", inputs="inputs.npz", outputs="dumps").exit_code == code


def test_a_dump_with_an_unknown_suffix_is_refused_unless_it_is_only_a_companion(workspace):
    values = save(workspace.path / "m.tflite", deep_network(depth=2))
    (workspace.path / "dumps").mkdir()
    np.save("dumps/t3.npy", values["t3"])
    (workspace.path / "dumps/t3.png").write_bytes(b"picture")
    summary = api.check("m.tflite", inputs="inputs.npz", outputs="dumps")
    assert summary.exit_code == 0 and "t3.png" in summary.notes[0]
    values["t6"].tofile("dumps/t6.tensor")
    with pytest.raises(api.UsageError, match=r"t6\.tensor is named after 't6'"):
        api.check("m.tflite", inputs="inputs.npz", outputs="dumps")


def test_a_log_in_utf_16_reads_like_one_in_utf_8(workspace):
    (workspace.path / "a.log").write_text(LOG)
    (workspace.path / "b.log").write_text(LOG, "utf-16")
    assert api.lint("b.log") == api.lint("a.log") and api.lint("b.log").nodes == 5


@pytest.mark.parametrize(
    ("nodes", "constants"),
    [
        ("MaxPool<kernel_shape=[30001,30001], pads=[15000,15000,15000,15000]>(x)", {}),
        ("MaxPool<kernel_shape=[2000,2000], pads=[1999,1999,1999,1999]>(x)", {}),
        ("ConvTranspose<strides=[90000,90000], pads=[270000,270000,0,0]>(x, w)", {"w": np.ones((1, 1, 1, 1), "f4")}),
    ],
)
def test_a_small_file_that_asks_for_huge_work_is_refused(nodes, constants):
    from_text("m.onnx", f"g (float[1,1,4,4] x) => (float[1,1,H,W] y) {{ y = {nodes} }}", **constants)
    with pytest.raises(api.UsageError, match="too large"):
        api.check("m.onnx", targets=["npu"])


def test_a_stored_case_that_asks_for_huge_work_is_refused(found):
    path = found["pad"] / "case.json"
    case = stored.loads(path.read_bytes())
    (node,), rank = case.graph.nodes, len(case.graph.tensors[case.graph.inputs[0]].shape)
    x, y = case.graph.inputs_of(node)[0], case.graph.tensors[node.name]
    wide = Tensor(y.name, y.dtype, (*x.shape[:-1], x.shape[-1] + 2**31), y.quantization)
    graph = case.graph.with_tensors(wide).with_node(node, node.with_attrs(pads=(*[(0, 0)] * (rank - 1), (0, 2**31))))
    path.write_bytes(stored.dumps(type(case)(graph, case.inputs)))
    with pytest.raises(api.UsageError, match="too large"):
        api.check(found["pad"])


@pytest.mark.parametrize("function", [api.check, api.lint, api.verify, api.lower])
def test_a_model_that_is_no_path_is_a_usage_error(function):
    case = deep_network(depth=1)
    for model in (case, encode(case.graph, "tflite")):
        with pytest.raises(api.UsageError, match="takes the path"):
            function(model)
