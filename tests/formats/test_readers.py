"""Reading ONNX files, .tflite files and TIM-VX logs."""

import re
import warnings
from contextlib import suppress

import numpy as np
import onnx
import pytest
from hypothesis import given

from difftest import api
from difftest.adapters.arithmetics import ARITHMETICS
from difftest.formats import encode
from difftest.formats.model import Shapes
from difftest.formats.timvx import reader as timvx
from difftest.generators import CaseStream, cases
from difftest.graph import Case, stored
from difftest.models.lint import lint
from difftest.models.loading import load_model
from difftest.ops import evaluate, validate
from difftest.oracle.judge import Judge
from difftest.results.errors import Unsupported, UsageError
from tests.support.models import LOG, READERS, deep_network, from_text, with_constant_parameters


@pytest.mark.parametrize("format", READERS)
@given(case=cases())
def test_what_is_written_reads_back_with_the_same_meaning(format, case):
    with suppress(Unsupported):
        graph, exact = READERS[format](encode(case.graph, format)).graph, evaluate(case)
        assert validate(graph) == []
        assert {node.label for node in graph.nodes if node.op == "opaque"} <= {"Cast"}  # int64 to int32, for arg_max
        verdict = Judge(Case(graph, case.inputs), ARITHMETICS["float32"]).whole({n: exact[n] for n in graph.outputs})
        assert verdict.violations == []


def test_dequantize_operator_bias_activation_and_quantize_are_one_node(tmp_path):
    path = from_text(
        tmp_path / "m.onnx",
        """g (uint8[N,2,3] x) => (uint8[N,4] y)
        <float s = {0.5}, uint8 z = {9}, int64[1] zero = {0}, int64[1] rest = {-1}> {
            dims = Shape(x)
            batch = Gather(dims, zero)
            flat = Concat<axis = 0>(batch, rest)
            rows = Reshape(x, flat)
            a = DequantizeLinear(rows, s, z)
            b = DequantizeLinear(w, s)
            product = MatMul(a, b)
            total = Add(product, bias)
            positive = Relu(total)
            y = QuantizeLinear(positive, s, z)
        }""",
        w=np.arange(24, dtype=np.int8).reshape(6, 4),
        bias=np.ones(4, np.float32),
    )
    graph = load_model(path, Shapes({None: (5, 2, 3)}), 0).graph
    assert (graph.ops, graph.nodes[1].attrs["activation"], len(graph.nodes[1].inputs)) == (
        ["reshape", "fully_connected"],
        "relu",
        3,
    )
    assert (graph.tensors["x"].zero_point, graph.tensors["y"].shape) == (9, (5, 4))
    assert load_model(path, Shapes(), 0).graph.tensors["y"].shape == (1, 4)
    summary = api.check(
        path, inputs={"x": np.full((2, 2, 3), 10, np.uint8)}, targets=["ort-noopt", "npu"], out=tmp_path
    )
    assert summary.targets["ort-noopt"].coverage.status == "passed"


def test_a_tensor_read_with_another_scale_than_it_was_written_with(tmp_path):
    text = """g (float[2] x) => (float[2] y) <float a = {0.5}, float b = {2.0}> {
        q = QuantizeLinear(x, a)
        y = DequantizeLinear(q, b)
    }"""
    graph = load_model(from_text(tmp_path / "m.onnx", text), Shapes(), 0).graph
    assert evaluate(Case(graph, {"x": np.array([[1, 3]], np.float32)}))["y"].tolist() == [[4, 12]]
    assert api.check(tmp_path / "m.onnx", targets=["ort-noopt"], out=tmp_path).exit_code == 0


def test_onnx_own_node_tests_pass_on_the_oracle():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        tests = [
            t
            for t in collect_testcases(None)
            if re.match(r"test_(de)?quantizel|test_qlinear|test_(conv|matmul)integer", t.name)
        ]
    opaque = []
    for test in tests:
        model, x, expected = with_constant_parameters(test)
        graph = READERS["onnx"](model.SerializeToString()).graph
        if "opaque" in graph.ops:
            opaque.append(test.name)
            continue
        values = {
            n: a.astype(graph.tensors[n].storage)[None] for n, a in zip(graph.inputs + graph.outputs, [x, *expected])
        }
        verdict = Judge(Case.fed(graph, values), ARITHMETICS["float32"]).whole({n: values[n] for n in graph.outputs})
        assert (test.name, verdict.violations, verdict.tight) == (test.name, [], True)
    assert len(tests) - len(opaque) >= 30
    assert all(re.search("e4m3|e5m2|e2m1", name) for name in opaque), opaque


def external(tmp_path, location):
    folder = tmp_path / "model"
    folder.mkdir()
    model = onnx.load_from_string(encode(deep_network(depth=1).graph, "onnx"))
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=32)
    (tmp_path / "secret.bin").write_bytes((folder / "weights.bin").read_bytes())
    (folder / "link.bin").symlink_to(tmp_path / "secret.bin")
    model = onnx.load(folder / "m.onnx", load_external_data=False)
    for entry in (
        entry for tensor in model.graph.initializer for entry in tensor.external_data if entry.key == "location"
    ):
        entry.value = location.format(tmp_path)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def test_external_data_is_read(tmp_path):
    assert api.check(external(tmp_path, "weights.bin"), targets=["ort-noopt"], out=tmp_path).exit_code == 0


@pytest.mark.parametrize("location", ["../secret.bin", "{}/secret.bin", "link.bin"])
def test_external_data_cannot_leave_the_folder(tmp_path, location):
    with pytest.raises(UsageError, match="outside the model's folder"):
        api.lint(external(tmp_path, location))


def test_a_log_becomes_its_graph():
    model = timvx.read(LOG, 0)
    assert model.graph.ops == ["conv_2d", "depthwise_conv_2d", "add", "logistic", "average_pool_2d"]
    assert (model.graph.nodes[0].attrs["stride"], model.graph.tensors["tensor1"].shape) == ((2, 2), (1, 3, 8, 8))
    assert any("placeholder" in problem.message for problem in lint(model))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("  ", " \xa0"),
        lambda text: re.sub(r"(?m)^", "[ 12.5] 01-02 10:00:00.123 ", text),
        lambda text: re.sub(r"(?m)^(.+)$", "\x1b[1;32m\\1\x1b[0m", text),
        lambda text: f"Hello, my model [v2] fails:\n```\n{text}```\nAny idea?",
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "report.txt").write_bytes(saved(LOG).encode())
    assert stored.encode(load_model(tmp_path / "report.txt", Shapes(), 0).graph) == stored.encode(
        timvx.read(LOG, 0).graph
    )


@pytest.mark.parametrize("format", ["onnx", "tflite", "log"])
def test_a_damaged_file_is_read_or_refused_but_never_raises(tmp_path, format):
    stream, rng, path, refused = (
        CaseStream(cases((1, 4), portable=1), 0),
        np.random.default_rng(0),
        tmp_path / f"m.{format}",
        0,
    )
    for number in range(400):
        with suppress(Unsupported):
            data = bytearray(LOG.encode() if format == "log" else encode(stream.case(number).graph, format))
            for position in rng.integers(0, len(data), rng.integers(1, 6)):
                data[position] = (
                    rng.choice(list(b"0123456789,[]\n"))
                    if format == "log"
                    else rng.choice([0, 1, 255, rng.integers(256)])
                )
            path.write_bytes(data[: rng.integers(len(data))] if number % 5 == 0 else data)
            try:
                lint(load_model(path, Shapes(), 0))
            except UsageError:
                refused += 1
    assert 0 < refused < 400
