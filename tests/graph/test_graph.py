import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

from difftest.formats import encode
from difftest.generators import cases
from difftest.graph import Quantization, stored
from difftest.ops import evaluate, validate
from tests.support.graphs import Sketch, single


@given(cases())
def test_a_stored_case_comes_back_the_same(case):
    loaded = stored.loads(stored.dumps(case))
    assert loaded.graph.nodes == case.graph.nodes
    assert encode(loaded.graph, "onnx") == encode(case.graph, "onnx")
    for name, values in case.inputs.items():
        np.testing.assert_array_equal(loaded.inputs[name], values, strict=True)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda c: c.update(version=2), "upgrade difftest"),
        (lambda c: c["samples"][0].update(t0=[1]), "do not fit int8"),
        (lambda c: c["samples"][0].update(t0=[1, 300]), "do not fit int8"),
        (lambda c: c["samples"][0].update(t0=[1, 1.5]), "whole numbers"),
        (lambda c: c.update(samples=[]), "at least one sample"),
        (lambda c: c["tensors"][0].update(shap=[2]), "shap"),
    ],
)
def test_a_damaged_case_names_its_cause(edit, cause):
    document = json.loads(stored.dumps(single("relu", [1, 2], 0.5, 0.5)))
    edit(document)
    with pytest.raises(ValueError, match=cause):
        stored.loads(json.dumps(document))


def test_validation_lists_every_problem():
    graph = single("softmax", [1, 2], 0.5, 1 / 256, axis=0).graph
    x, y = graph.tensors.values()
    graph = graph.with_tensors(
        replace(x, quantization=Quantization((), ())), replace(y, quantization=Quantization((0.0,), (200,)))
    )
    graph = graph.with_node(graph.nodes[0], graph.nodes[0].with_attrs(axis=3))
    assert list(map(str, validate(graph))) == [
        "node 't1' (softmax): the axis is out of range",
        "tensor 't0': has no scale",
        "tensor 't1': has a scale that is zero or not finite",
        "tensor 't1': has a zero point outside int8",
    ]


def test_convolution_pads_with_real_zero_and_its_bias_has_its_own_scale():
    sketch = Sketch()
    x = sketch.input([[[[12], [14]]]], 0.5, zero_point=10)  # 1, 2
    weights, bias = sketch.constant([[[[1], [2], [3]]]], 1.0), sketch.constant([4], 0.25, dtype="int32")
    y = sketch.op("conv_2d", [x, weights, bias], 1.0, -3, padding="same")
    assert evaluate(sketch.case())[y].ravel().tolist() == [2 + 6 + 1 - 3, 1 + 4 + 1 - 3]


def test_an_average_does_not_count_padding():
    case = single("average_pool_2d", [[[[10], [20]]]], 1.0, 1.0, kernel=(1, 2), padding="same")
    assert evaluate(case)["t1"].ravel().tolist() == [15, 20]
