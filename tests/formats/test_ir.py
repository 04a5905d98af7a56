"""Reading and running OpenVINO's IR."""

import numpy as np
import pytest

from difftest import api
from difftest.formats.model import Shapes
from difftest.models.loading import load_model
from difftest.results.errors import UsageError

openvino = pytest.importorskip("openvino")
ops = openvino.opset13


def save(path, quantized):
    rng = np.random.default_rng(0)

    def limited(x, low, high, levels=256):
        return ops.fake_quantize(x, *(np.float32(end) for end in (low, high, low, high)), levels) if quantized else x

    x = ops.parameter([-1, 6, 6, 3], np.float32, name="image")
    y = limited(ops.transpose(x, np.array([0, 3, 1, 2])), -2, 1.984375)
    weights = ops.constant(rng.uniform(-0.5, 0.5, (4, 3, 3, 3)).astype(np.float32))
    y = ops.convolution(y, limited(weights, -0.5, 0.5, 255), [1, 1], [0, 0], [0, 0], [1, 1])
    y = limited(ops.relu(ops.add(y, rng.uniform(-1, 1, (1, 4, 1, 1)).astype(np.float32))), 0, 7.3)
    steps = ops.convert(ops.constant(rng.integers(-60, 60, (5, 64)).astype(np.int8)), np.float32)
    rows = limited(ops.reshape(y, np.array([-1, 64]), False), 0, 7.3)
    matrix = ops.multiply(steps, rng.uniform(0.001, 0.002, (5, 1)).astype(np.float32))
    y = ops.matmul(rows, matrix if quantized else rng.normal(0, 0.1, (5, 64)).astype(np.float32), False, True)
    openvino.save_model(openvino.Model([limited(y, -4, 3.96875)], [x]), path, compress_to_fp16=not quantized)
    return path


def test_fake_quantize_becomes_quantized_tensors_and_runs_as_it_is(tmp_path):
    path = save(tmp_path / "m.xml", quantized=True)
    graph = load_model(path, Shapes(), 0).graph
    assert graph.ops == ["transpose", "quantize", "conv_2d", "reshape", "fully_connected", "dequantize"]
    assert graph.inputs_of(graph.nodes[4])[1].quantization.axis == 0
    summary = api.check(path, targets=["ort-noopt", "openvino"], out=tmp_path)
    assert summary.targets["ort-noopt"].coverage.status == "passed"
    # Without VNNI, OpenVINO's own convolution may saturate.
    assert summary.targets["openvino"].coverage.status == "passed" or {bool(f.notes) for f in summary.findings} == {
        True
    }
    assert summary.targets["openvino"].coverage.tight_nodes >= 4


@pytest.mark.parametrize("quantized", [False, True])
def test_missing_weights_are_made_up(tmp_path, quantized):
    path = save(tmp_path / "m.xml", quantized)
    path.with_suffix(".bin").unlink()
    summary = api.check(path, targets=["ort-noopt"], shape=(2, 6, 6, 3), out=tmp_path)
    assert summary.exit_code == 0 and any("made up from seed 0" in note for note in summary.notes)


def test_damaged_files_are_refused(tmp_path):
    path = save(tmp_path / "m.xml", quantized=False)
    path.with_suffix(".bin").write_bytes(b"short")
    with pytest.raises(UsageError, match="OpenVINO cannot read it"):
        api.lint(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UsageError, match="truncated or damaged XML"):
        api.lint(path)


def convolutions(path, quantized):
    """Two layers with float biases and a Swish between them, as NNCF writes them."""
    rng = np.random.default_rng(0)

    def limited(x, end, levels=256):
        low, high = np.float32(-end), np.float32(end * (127 / 128 if levels == 256 else 1))
        return ops.fake_quantize(x, low, high, low, high, levels) if quantized else x

    def layer(x):
        weights = limited(ops.constant(rng.uniform(-0.5, 0.5, (3, 3, 1, 1)).astype(np.float32)), 0.5, 255)
        y = ops.convolution(limited(x, 4), weights, [1, 1], [0, 0], [0, 0], [1, 1])
        return ops.add(y, rng.uniform(-1, 1, (1, 3, 1, 1)).astype(np.float32))

    x = ops.parameter([1, 3, 6, 6], np.float32, name="image")
    openvino.save_model(openvino.Model([layer(ops.swish(limited(layer(x), 8)))], [x]), path, compress_to_fp16=False)
    return path


def test_float_biases_are_rounded_for_the_npu_and_that_is_said(tmp_path):
    coverage = api.check(convolutions(tmp_path / "m.xml", True), targets=["npu"], out=tmp_path).targets["npu"].coverage
    assert (coverage.status, coverage.judged_weight_layers) == ("passed", 2) and "biases" in coverage.copy


def test_layers_behind_a_swish_find_their_float_twins(tmp_path):
    result = api.verify(convolutions(tmp_path / "m.xml", True), float_model=convolutions(tmp_path / "f.xml", False))
    assert (result.exit_code, [layer.op for layer in result.layers].count("conv_2d")) == (0, 2)


def test_four_bit_weights_are_unpacked_and_found_in_an_upper_case_file(tmp_path):
    x, steps = ops.parameter([2, 8], np.float32, name="x"), np.arange(32).reshape(4, 8) % 16
    weights = ops.convert(openvino.op.Constant(openvino.Type.u4, openvino.Shape([4, 8]), steps.ravel().tolist()), "f32")
    y = ops.matmul(x, ops.multiply(weights, np.float32(0.25)), False, True)
    openvino.save_model(openvino.Model([y], [x]), tmp_path / "m.xml", compress_to_fp16=False)
    (tmp_path / "m.bin").rename(tmp_path / "M.BIN")
    graph = load_model((tmp_path / "m.xml").rename(tmp_path / "M.XML"), Shapes(), 0).graph
    assert np.array_equal(graph.inputs_of(graph.nodes[0])[1].real_data[0], steps / 4)
