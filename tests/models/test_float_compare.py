"""Comparing quantized layers with their float twins, as `verify` does."""

import csv
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from difftest import api
from tests.support.models import deep_network, from_text, save


def test_verify_finds_the_layer_whose_range_is_too_small(workspace):
    case = deep_network()
    save(workspace.path / "good.onnx", case)
    y = case.graph.tensors["t9"]
    narrow = replace(y, quantization=replace(y.quantization, scale=(2.0**-9,)))
    save(workspace.path / "bad.onnx", replace(case, graph=case.graph.with_tensors(narrow)))
    assert workspace.run("verify", "good.onnx").returncode == 0
    code, result = workspace.json("verify", "bad.onnx", "--csv", "errors.csv", "--chart", "errors.svg")
    assert (code, result["over_tolerance"], result["layers"][0]["tensor"]) == (1, 1, "t9_nchw")
    rows = list(csv.DictReader((workspace.path / "errors.csv").open()))
    assert [float(row["max_error"]) for row in rows] == sorted((x["max_error"] for x in result["layers"]), reverse=True)
    assert "t9_nchw" in "".join(ElementTree.parse(workspace.path / "errors.svg").getroot().itertext())
    assert workspace.run("verify", "bad.onnx", "--log-only").returncode == 0


def test_drift_adds_up_only_over_the_whole_model(tmp_path):
    save(tmp_path / "m.tflite", deep_network())
    alone, whole = (api.verify(tmp_path / "m.tflite", whole_model=flag) for flag in (False, True))
    assert alone.layers[0].max_error <= 0.51 and whole.layers[0].max_error > 2


def test_a_float_model_shows_wrong_weights(tmp_path):
    save(tmp_path / "m.tflite", deep_network())
    twin = deep_network(scale=None)
    save(tmp_path / "same.tflite", twin)
    weights = twin.graph.tensors["t4"]
    save(tmp_path / "other.tflite", replace(twin, graph=twin.graph.with_tensors(replace(weights, data=-weights.data))))
    same, other = (
        api.verify(tmp_path / "m.tflite", float_model=tmp_path / name) for name in ("same.tflite", "other.tflite")
    )
    assert (len(same.layers), same.over_tolerance) == (14, [])
    assert [layer.tensor for layer in other.over_tolerance] == ["t6"]
    with pytest.raises(api.UsageError, match="is quantized"):
        api.verify(tmp_path / "m.tflite", float_model=tmp_path / "m.tflite")


def test_a_bias_and_a_relu_may_be_fused_in_the_float_model_alone(tmp_path):
    constants = {"bias": np.array([1, -2], np.float32), "s": np.float32(0.1)}
    steps = np.array([[3, -5], [7, 1]], np.int8)
    float_text = "g (float[4,2] x) => (float[4,2] y) { a = MatMul(x, w)  b = Add(a, bias)  y = Relu(b) }"
    text = """g (float[4,2] x) => (uint8[4,2] y) <uint8 z = {128}> {
        q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)  v = DequantizeLinear(w, s)
        b = MatMul(a, v)  c = QuantizeLinear(b, s, z)  d = DequantizeLinear(c, s, z)
        e = Add(d, bias)  f = QuantizeLinear(e, s, z)  g = DequantizeLinear(f, s, z)
        h = Relu(g)  y = QuantizeLinear(h, s)
    }"""
    twin = from_text(tmp_path / "f.onnx", float_text, w=steps * np.float32(0.1), **constants)
    result = api.verify(from_text(tmp_path / "q.onnx", text, w=steps, **constants), float_model=twin, tolerance=0.51)
    assert (len(result.layers), result.over_tolerance) == (4, [])


def test_verify_passes_over_float_and_unknown_operators(tmp_path):
    text = """g (uint8[2,8] x) => (uint8[2,4] y, uint8[2,4] z) <float s = {0.5}> {
        a = DequantizeLinear(x, s)  b = Ceil(a)  c = acme.Secret(b)  d = QuantizeLinear(c, s)
        y, z = Split<axis = 1, num_outputs = 2>(d)
    }"""
    result = api.verify(from_text(tmp_path / "m.onnx", text), whole_model=True)
    assert (sorted(layer.tensor for layer in result.layers), result.not_verified) == (
        ["d", "y", "z"],
        ["b (ceil)", "c (Secret)"],
    )
