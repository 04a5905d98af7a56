"""The errors and warnings that lint gives."""

import re

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from difftest.formats import encode
from difftest.formats.model import Model
from difftest.formats.tflite.writer import serialized
from difftest.models.lint import lint
from tests.support.graphs import Sketch, single
from tests.support.models import deep_network


def test_lint_names_every_fault_of_a_tflite_file(workspace):
    model = schema.ModelT.InitFromPackedBuf(encode(deep_network().graph, "tflite"), 0)
    tensors = {tensor.name.decode(): tensor for tensor in model.subgraphs[0].tensors}
    for name in ("t3", "t6", "t9"):
        tensors[name].quantization = None
    tensors["t15"].quantization.zeroPoint = [300]
    tensors["t20"].quantization.scale = [0.5]
    tensors["t29"].quantization.scale = [float("nan")]
    (workspace.path / "m.tflite").write_bytes(serialized(model))
    code, result = workspace.json("lint", "m.tflite")
    errors = {p["tensor"]: p["message"] for p in result["problems"] if p["severity"] == "error"}
    assert (code, sorted(errors)) == (1, ["t15", "t20", "t29", "t3", "t6", "t9"])
    assert errors["t6"] == "has no scale" and "zero point" in errors["t15"] and "bias" in errors["t20"]
    assert all(p["node"] and p["op"] for p in result["problems"])


def warnings_of(case):
    return " ".join(p.message for p in lint(Model(case.graph, "onnx")) if p.severity == "warning")


def test_lint_warns_of_what_is_legal_but_suspect():
    assert warnings_of(single("relu", [1], 0.5, 0.4)) == ""
    assert "from 256 on" in warnings_of(single("relu", [1], 1.0, 0.001))
    assert "negative scale" in warnings_of(single("relu", [1], -1.0, 1.0))
    assert "placeholder" in warnings_of(deep_network())
    sketch = Sketch()
    x, weights = sketch.input(np.zeros((1, 70000)), 0.1, -128), sketch.constant(np.full((1, 70000), 127), 0.1)
    sketch.op("fully_connected", [x, weights, sketch.constant([1], 0.5, dtype="int32")], 100.0)
    assert re.search("bias's scale.*overflows int32", warnings_of(sketch.case()))
