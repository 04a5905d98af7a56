import numpy as np
import pytest

from difftest import api
from difftest.campaign.loading import load_model
from difftest.formats.model import Shapes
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
