"""The .tmfile format, `lint --against`, and Tengine itself where TENGINE_LIBRARY names one."""

import struct
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from difftest import api
from difftest.formats import encode
from difftest.formats.model import Shapes
from difftest.formats.tengine import export, tables
from difftest.formats.tengine.reader import read
from difftest.generators import CaseStream, cases
from difftest.graph import Case, Quantization
from difftest.ops import evaluate, validate
from difftest.results.errors import Unsupported, UsageError
from tests.support.graphs import Sketch
from tests.support.paths import SHARED

STREAM = CaseStream(cases((1, 4), list(export.WRITERS), 0.7, ["uint8"]), 0)


def written(count):
    for case in map(STREAM.case, range(count)):
        with suppress(Unsupported):
            yield case, encode(case.graph, "tmfile")


def network():
    rng, sketch = np.random.default_rng(0), Sketch()
    x = sketch.input(rng.integers(0, 256, (1, 6, 6, 3)), 0.05, 128, "uint8")
    for channels, stride in ((3, (2, 2)), (4, (1, 1))):
        weights = sketch.constant(rng.integers(1, 256, (4, 3, 3, channels)), 2**-8, 128, "uint8")
        bias = sketch.constant(rng.integers(-900, 900, 4), 0.05 * 2**-8, 0, "int32")
        x = sketch.op(
            "conv_2d", [x, weights, bias], 0.05, 128, "uint8", stride=stride, padding="same", activation="relu"
        )
    return sketch.case()


def test_what_is_written_reads_back_with_the_same_meaning():
    seen = set()
    for case, data in written(700):
        model = read(data, Shapes(), 0)
        assert not validate(model.graph) and not model.problems
        ours, theirs = evaluate(case), evaluate(Case(model.graph, case.inputs))
        assert all(np.allclose(ours[name], theirs[name], atol=1e-6) for name in case.graph.outputs)
        piece = model.graph.window(model.graph.nodes[-1:])
        assert read(model.source.cut(piece), Shapes(), 0).graph.ops == piece.ops
        seen.update(case.graph.ops)
    assert seen == export.WRITERS.keys()


@given(st.data())
def test_a_damaged_file_is_read_or_refused_with_a_message(data):
    damaged = bytearray(encode(network().graph, "tmfile"))
    for _ in range(data.draw(st.integers(1, 4))):
        word = data.draw(st.sampled_from([0, 1, 7, 200, 2**31 - 1, 2**32 - 1]))
        struct.pack_into("<I", damaged, 4 * data.draw(st.integers(2, len(damaged) // 4 - 1)), word)
    try:
        graph = read(
            bytes(damaged[: data.draw(st.sampled_from([None, None, -9, 100]))]), Shapes(any_shape=True), 0
        ).graph
    except UsageError as error:
        assert "damaged" in str(error) or "too large" in str(error)
    else:
        assert isinstance(validate(graph), list) and len(graph.nodes) <= 6


def test_channels_last_has_depthwise_data_in_an_order_of_its_own():
    sketch = Sketch()
    x = sketch.input(np.arange(8).reshape(1, 2, 2, 2), 1, 0, "uint8")
    taps = np.arange(8).reshape(1, 2, 2, 2)
    sketch.op("depthwise_conv_2d", [x, sketch.constant(taps, 1, 0, "uint8")], 1, 0, "uint8")
    case, writer = sketch.case(), tables.Writer()
    x, weights, y = case.graph.tensors.values()
    for tensor, kind in (
        (x, tables.INPUT),
        (replace(weights, shape=(2, 2, 2, 1)), tables.CONSTANT),
        (y, tables.VARIABLE),
    ):
        writer.tensor(tensor, kind)
    writer.node(writer.operator("Convolution", "14i", 2, 2, 1, 1, 1, 1, 2, 2, 2, -1, 0, 0, 0, 0), ["t0", "t1"], ["t2"])
    data = bytearray(writer.finish(["t0"], ["t2"]))
    struct.pack_into("<ii", data, len(data) - 60, 1, 1)  # the layouts of the graph and of the model
    assert evaluate(Case(read(bytes(data), Shapes(), 0).graph, case.inputs))["t2"].ravel().tolist() == [56, 84]


def losses(tmp_path, converted, source):
    (tmp_path / "m.tmfile").write_bytes(encode(converted, "tmfile"))
    (tmp_path / "m.onnx").write_bytes(encode(source, "onnx"))
    result = api.lint(tmp_path / "m.tmfile", against=tmp_path / "m.onnx")
    return [(problem.severity, problem.message) for problem in result.problems]


def test_a_faithful_conversion_gets_no_error(tmp_path):
    for case, _ in written(250):
        assert not [text for severity, text in losses(tmp_path, case.graph, case.graph) if severity == "error"]


def test_a_node_that_is_not_compared_is_not_counted(tmp_path):
    graph = network().graph
    first = replace(graph.nodes[0], spelling=frozenset({"integer"}))
    (tmp_path / "a.onnx").write_bytes(encode(replace(graph, nodes=(first, *graph.nodes[1:])), "onnx"))
    (tmp_path / "b.tflite").write_bytes(encode(graph, "tflite"))
    notes = api.lint(tmp_path / "a.onnx", against=tmp_path / "b.tflite").notes
    assert "1 of the source's 2 computing nodes were compared." in notes


def test_against_names_what_was_lost(tmp_path):
    graph = network().graph
    first, second = graph.nodes
    weights, bias = graph.inputs_of(first)[1:]
    scales = 2.0 ** np.arange(-8, -12, -1)
    by_channel = graph.with_tensors(
        replace(weights, quantization=Quantization(tuple(scales), (128,) * 4, 0)),
        replace(bias, quantization=Quantization.symmetric(scales * 0.05, 0)),
    )
    ((severity, text),) = losses(tmp_path, graph, by_channel)
    assert severity == "error" and "4 per-channel scales: only the first is kept" in text and "3 of 4 channels" in text
    for changed, wanted in (
        (graph.with_node(second, second.with_attrs(activation="none")), "has lost an activation"),
        (graph.with_node(second, second.with_attrs(activation="relu6")), "clamps to [0, 6]"),
        (graph.with_node(second, replace(second, inputs=second.inputs[:2])), "has lost its bias"),
        (graph.with_node(first, first.with_attrs(padding=(1, 1, 0, 0))), "pads (1, 1)"),
        (graph.with_tensors(replace(weights, data=weights.data.transpose(0, 2, 1, 3).copy())), "real weights differ"),
    ):
        ((severity, text),) = losses(tmp_path, changed, graph)
        assert severity == "error" and wanted in text
    y = graph.tensors[second.name]
    from_zero = graph.with_tensors(replace(y, quantization=Quantization.per_tensor(0.05, 0)))
    assert not losses(tmp_path, from_zero.with_node(second, second.with_attrs(activation="none")), from_zero)


def test_a_library_that_reports_home_is_not_loaded(workspace):
    (workspace.path / "lib.so").write_bytes(b"POST / HTTP/1.1\r\nHost: %s:%d\r\nConnection: close\r\n")
    workspace.define("mine", 'adapter = "tengine"\nlibrary = "lib.so"')
    code, result = workspace.json("fuzz", "--targets=mine", "--cases=5", "--types=uint8")
    assert code == 3 and "TENGINE_ONLINE_REPORT=OFF" in result["targets"]["mine"]["error"]


@pytest.mark.skipif(not SHARED.exists(), reason="the shared models are absent")
@pytest.mark.parametrize("name", ["mnist_float", "mobilenet_v2_no_weights"])
def test_real_files_are_read_whole(name, tmp_path):
    result = api.check(SHARED / "models" / f"{name}.tmfile", targets=["ort-noopt"], out=tmp_path)
    coverage = result.targets["ort-noopt"].coverage
    assert (result.exit_code, coverage.opaque, result.problems) == (0, 0, []) and coverage.nodes >= 8


def test_tengine_runs_a_file_and_its_pieces(workspace, tester):
    tester("tengine")
    (workspace.path / "m.tmfile").write_bytes(encode(network().graph, "tmfile"))
    code, result = workspace.json("check", "m.tmfile", "--targets=tengine")
    assert (code, result["targets"]["tengine"]["tight_nodes"]) == (0, 6)
    words = (
        "--ops=conv_2d,depthwise_conv_2d,fully_connected,add,max_pool_2d,softmax",
        "--profile=ordinary",
        "--seed=1",
    )
    code, result = workspace.json("fuzz", "--targets=tengine", "--cases=200", *words)
    assert code == 0 and result["targets"]["tengine"]["passed"] > 150
