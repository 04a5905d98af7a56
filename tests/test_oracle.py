from dataclasses import replace

import numpy as np
import pytest
from graphs import Sketch, single
from hypothesis import given
from hypothesis import strategies as st

from difftest.generators import cases
from difftest.graph import Case
from difftest.npu.hardware import Hardware
from difftest.ops import OPERATORS, evaluate
from difftest.oracle.arithmetic import ARITHMETICS, of_hardware
from difftest.oracle.intervals import result_range
from difftest.oracle.verdict import Judge


def legal(case, arithmetic, value):
    arithmetic = ARITHMETICS.get(arithmetic, arithmetic)
    (name,) = case.graph.outputs
    tensor = case.graph.tensors[name]
    return not Judge(case, arithmetic).whole({name: np.full((1, *tensor.shape), value, tensor.dtype)}).violations


@given(cases(), st.sampled_from(sorted(ARITHMETICS)))
def test_exact_rounding_is_legal_everywhere(case, arithmetic):
    values, judge = evaluate(case), Judge(Case(case.graph.exposed(), case.inputs), ARITHMETICS[arithmetic])
    outputs = {name: values[name] for name in case.graph.producers}
    assert judge.whole(outputs).violations == judge.layers(outputs).violations == []


@given(cases(size=(1, 1)), st.integers(0, 100))
@np.errstate(all="ignore")
def test_an_interval_holds_the_result_of_every_point_in_it(case, seed):
    rng, (node,) = np.random.default_rng(seed), case.graph.nodes
    middles = [t.real(case.inputs[t.name]) if t.data is None else t.real_data for t in case.graph.inputs_of(node)]
    intervals = [(x - rng.random(x.shape), x + rng.random(x.shape)) for x in middles]
    points = [lo + (hi - lo) * rng.choice([0, 0.3, 1], lo.shape) for lo, hi in intervals]
    for y, (lo, hi) in zip(OPERATORS[node.op].meaning(node.attrs, *points), result_range(node, intervals)):
        known = np.isfinite(lo) & np.isfinite(hi)
        assert ((lo - 1e-9 * (1 + abs(y)) <= y) & (y <= hi + 1e-9 * (1 + abs(y))))[known].all()


def test_only_a_tie_has_two_legal_values():
    tie, clear = single("quantize", [5], 0.5, 1.0), single("quantize", [5], 0.52, 1.0)
    assert [value for value in range(6) if legal(tie, "float32", value)] == [2, 3]
    assert [value for value in range(6) if legal(clear, "float32", value)] == [3]


def test_double_rounding_is_legal_only_where_declared():
    case = single("relu", [113], 1 / 256, 1 / 64)  # 28.25, which two roundings take to 29
    assert legal(case, "litert", 29)
    assert not legal(case, "float32", 29)
    assert not legal(case, "litert", 27)
    assert not legal(single("relu", [47], 0.6, 1.0), "litert", 29)  # 28.2, and M above a half is rounded once


def test_truncation_needs_a_profile_that_declares_it():
    case = single("quantize", [49], 0.1, 1.0)
    assert not any(legal(case, name, 4) for name in ARITHMETICS)
    assert not legal(case, of_hardware(Hardware()), 4)
    assert legal(case, of_hardware(Hardware(rounding="truncate")), 4)


def test_wrapping_and_a_skipped_activation_are_wrong():
    assert not legal(single("quantize", [100], 1.0, 0.5), "widest", 200 - 256)
    assert not legal(single("max_pool_2d", [[[[-3]]]], 1.0, 1.0, activation="relu"), "widest", -3)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1.001])
def test_a_wrong_float_is_wrong(value):
    case = single("dequantize", [2], 0.5, None)
    assert legal(case, "widest", 1.0)
    assert not legal(case, "widest", value)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_rounding_may_be_skipped_only_where_declared(transposed):
    sketch = Sketch()
    x, weights = sketch.input([[14]], 0.1), sketch.constant([[1]], 1.0)
    y = sketch.op("fully_connected", [x, weights], 1.0)
    y = sketch.op("transpose", [y], 1.0, permutation=(1, 0)) if transposed else y
    sketch.op("add", [y, sketch.constant([0], 1.0)], 0.1)
    case = sketch.case()
    assert [value for value in range(20) if legal(case, "float32", value)] == [10]
    assert [value for value in range(20) if legal(case, "openvino", value)] == [10, 11, 12, 13, 14]


def test_a_requantize_may_be_dropped_only_when_it_moves_less_than_a_step():
    assert legal(single("quantize", [100], 0.993, 1.0), "openvino", 100)
    assert not legal(single("quantize", [100], 0.993, 1.0), "float32", 100)
    assert not legal(single("quantize", [100], 0.99, 1.0), "openvino", 100)


@pytest.mark.parametrize(("out_scale", "dropped"), [(0.503, True), (0.51, False)])
def test_so_may_a_product_with_one_number(out_scale, dropped):
    sketch = Sketch()
    sketch.op("mul", [sketch.input([120], 1.0), sketch.constant([50], 0.01)], out_scale)
    assert legal(sketch.case(), "openvino", 120) == dropped


def test_pairs_merge_across_a_float_pool():
    sketch = Sketch()
    rounded = sketch.op("quantize", [sketch.input([[[[-8]]]], 0.049)], 0.02)
    sketch.op("quantize", [sketch.op("max_pool_2d", [sketch.op("dequantize", [rounded], None)], None)], 1 / 128)
    assert [value for value in range(-60, 0) if legal(sketch.case(), "float32", value)] == [-51]
    assert [value for value in range(-60, 0) if legal(sketch.case(), "onnxruntime", value)] == [-51, -50]


def test_float_noise_at_a_jump_is_legal():
    assert legal(single("ceil", [0], 0.1, 1.0), "float32", 1)
    assert not legal(single("ceil", [-3], 0.1, 1.0), "float32", 1)


def amplified_tie():
    sketch = Sketch()
    rounded = sketch.op("relu", [sketch.input([5], 0.5)], 1.0)
    sketch.op("relu", [rounded], 0.05)
    return sketch.case()


def test_loose_bounds_are_not_tight_but_layers_are():
    judge, outputs = Judge(amplified_tie(), ARITHMETICS["float32"]), {"t2": np.array([[50]], np.int8)}
    whole, layers = judge.whole(outputs), judge.layers({"t1": np.array([[2]], np.int8), **outputs})
    assert (whole.violations, whole.tight) == ([], False)
    assert ([violation.tensor for violation in layers.violations], layers.tight) == (["t2"], True)


@pytest.mark.parametrize(("scale", "snapped"), [(2**-12 * 1.0004, True), (2**-12 * 1.0008, False)])
def test_a_wide_tanh_may_take_a_scale_for_the_power_of_two_next_to_it(scale, snapped):
    sketch = Sketch()
    sketch.op("tanh", [sketch.input([3978], scale, dtype="int16")], 2**-15, dtype="int16")
    assert legal(sketch.case(), "litert", int(evaluate(sketch.case())["t1"][0, 0]) - 16) == snapped


def test_pairs_merge_across_an_activation_only_if_it_clamps_in_vain():
    def values(zero_point):
        sketch = Sketch()
        rounded = sketch.op("quantize", [sketch.input([14], 0.1)], 1.0)
        sketch.op("dequantize", [sketch.op("relu", [rounded], 0.1, zero_point)], None)
        return [value for value in (1.0, 1.4, 1.6) if legal(sketch.case(), "onnxruntime", value)]

    assert (values(-128), values(0)) == ([1.0, 1.4], [1.0])


def test_a_clamped_value_is_still_divided_in_float16():
    """1 / 0.004684448 is 213.47, which is 213.5 in float16."""
    sketch = Sketch()
    sketch.op("add", [sketch.input([61], 1)] * 2, 0.0046844482, -128, activation="relu_n1_to_1")
    case = sketch.case()
    halves = (replace(t, quantization=replace(t.quantization, half=True)) for t in case.graph.tensors.values())
    graphs = case.graph, case.graph.with_tensors(*halves)
    legal = [Judge(replace(case, graph=graph), ARITHMETICS["float32"]).envelope()["t1"] for graph in graphs]
    assert [(each.lo.item(), each.hi.item()) for each in legal] == [(85, 85), (85, 86)]


def test_a_pair_behind_a_transpose_may_round_on_top_of_the_merged_one():
    """0.1966 is 0.1942 on the merged grid, and that is 14 steps of the later pair."""
    sketch = Sketch()
    rounded = sketch.op("neg", [sketch.input([[-100, 0]], 0.001966)], 0.026)
    later = sketch.op("quantize", [sketch.op("transpose", [rounded], 0.026, permutation=(1, 0))], 0.013456266, -128)
    sketch.op("abs", [later], 0.012230635)
    lowest = [
        Judge(sketch.case(), ARITHMETICS[name]).envelope()["t4"].lo.flat[0] for name in ("float32", "onnxruntime")
    ]
    assert lowest == [17, 15]
