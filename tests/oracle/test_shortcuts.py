"""What each shortcut of an optimizer excuses, and the real errors next to it that it must not."""

import numpy as np
import pytest

from difftest.adapters.arithmetics import ARITHMETICS
from difftest.adapters.onnxruntime.arithmetic import MERGED_PAIRS, ROUNDED_WEIGHTS
from difftest.adapters.openvino.arithmetic import (
    DROPPED_REQUANTIZE,
    ROUNDED_AVERAGE,
    SKIPPED_ROUNDING,
    UNROUNDED_REQUANTIZE,
)
from difftest.oracle.judge import Judge
from difftest.oracle.pieces import judge_piece
from difftest.oracle.verdict import UsedShortcut
from tests.support.graphs import Sketch, single


def verdict(case, arithmetic, values):
    (name,) = case.graph.outputs
    tensor = case.graph.tensors[name]
    actual = np.broadcast_to(np.array(values, tensor.dtype), (1, *tensor.shape))
    return Judge(case, ARITHMETICS[arithmetic]).whole({name: actual})


def legal(case, arithmetic, candidates):
    return [value for value in candidates if not verdict(case, arithmetic, value).violations]


def excuses(case, arithmetic, values):
    found = verdict(case, arithmetic, values)
    assert not found.violations
    return [each.shortcut for each in found.excused]


def fused_add(x=14, reader="add", transposed=False):
    """1.4 is rounded to 1, and then read in steps of 0.1."""
    sketch = Sketch()
    y = sketch.op("fully_connected", [sketch.input([[x]], 0.1), sketch.constant([[1]], 1.0)], 1.0)
    y = sketch.op("transpose", [y], 1.0, permutation=(1, 0)) if transposed else y
    sketch.op(reader, [y, sketch.constant([0], 1.0)], 0.1)
    return sketch.case()


def test_a_verdict_names_the_shortcut_that_it_needed_and_the_distance():
    case, excused = fused_add(), (UsedShortcut(SKIPPED_ROUNDING, "t4", 4),)
    assert verdict(case, "openvino", 10).excused == ()
    assert verdict(case, "openvino", 14).excused == excused
    assert verdict(case, "openvino", 15).excused == ()
    recorded = {**case.inputs, "t2": np.array([[[1]]], np.int8), "t4": np.array([[[14]]], np.int8)}
    assert judge_piece(case.graph, case.graph.nodes[1:], recorded, ARITHMETICS["openvino"]).excused == excused


def test_a_value_that_no_choice_of_shortcuts_gives_is_never_a_pass():
    """One element in twenty would not make the bounds loose."""
    sketch = Sketch()
    y = sketch.op("fully_connected", [sketch.input([[14]] + [[10]] * 19, 0.1), sketch.constant([[1]], 1.0)], 1.0)
    sketch.op("add", [y, sketch.constant([0], 1.0)], 0.1)
    found = {first: verdict(sketch.case(), "openvino", [[first]] + [[10]] * 19) for first in (10, 12, 14)}
    assert {first: each.tight for first, each in found.items()} == {10: True, 12: False, 14: True}


def pairs(first, second, dtype="int8", second_dtype=None, x=0.4):
    """Quantizes x twice, and adds 0 to it in steps of 0.01."""
    sketch = Sketch()
    y = sketch.op("quantize", [sketch.input([x], None)], first, 0, dtype)
    y = sketch.op("quantize", [y], second, 0, second_dtype or dtype)
    sketch.op("add", [y, sketch.constant([0], 0.01, 0, second_dtype or dtype)], 0.01, 0, second_dtype or dtype)
    return sketch.case()


@pytest.mark.parametrize("arithmetic", ["onnxruntime", "widest"])
def test_pairs_on_grids_that_are_alike_may_merge(arithmetic):
    """0.4 is 0.42 after the first rounding, and 0.44 after the second."""
    case = pairs(0.06, 0.11)
    assert legal(case, "float32", range(60)) == [44]
    assert excuses(case, arithmetic, 42) == [MERGED_PAIRS]
    assert legal(case, arithmetic, [33, 50]) == []


@pytest.mark.parametrize("arithmetic", ["onnxruntime", "openvino", "widest"])
@pytest.mark.parametrize("scales", [(1.0, 1 / 256), (1 / 256, 1.0)])
def test_a_much_coarser_rounding_may_not_be_lost(arithmetic, scales):
    assert max(legal(pairs(*scales), arithmetic, range(60))) <= 1


@pytest.mark.parametrize("arithmetic", ["onnxruntime", "widest"])
@pytest.mark.parametrize("scales", [(1.0, 1 / 256), (1 / 256, 1.0)])
def test_a_coarser_rounding_may_not_be_lost_in_sixteen_bits_or_before_a_float_output(arithmetic, scales):
    assert legal(pairs(*scales, "int16", x=0.45), arithmetic, [0, 45]) == [0]
    sketch = Sketch()
    y = sketch.op("quantize", [sketch.op("quantize", [sketch.input([0.4], None)], scales[0])], scales[1])
    sketch.op("dequantize", [y], None)
    assert legal(sketch.case(), arithmetic, [0.0, 0.4]) == [0.0]


def test_a_much_finer_pair_may_merge_where_the_coarse_rounding_comes_again():
    """Converters requantize before a concatenation. 0.497 is 0.5 after the first pair, but 0.496 on the merged grid."""
    sketch = Sketch()
    y = sketch.op("quantize", [sketch.op("quantize", [sketch.input([0.497], None)], 0.01)], 0.995)
    sketch.op("concatenation", [y, y], 0.995, axis=0)
    assert legal(sketch.case(), "float32", range(-3, 4)) == [1]
    assert legal(sketch.case(), "onnxruntime", range(-3, 4)) == [0, 1]


def test_pairs_of_two_types_do_not_merge():
    assert legal(pairs(0.06, 0.11, "int8", "uint8"), "onnxruntime", range(60)) == [44]


def test_pairs_merge_across_a_float_pool():
    sketch = Sketch()
    rounded = sketch.op("quantize", [sketch.input([[[[-8]]]], 0.049)], 0.02)
    sketch.op("quantize", [sketch.op("max_pool_2d", [sketch.op("dequantize", [rounded], None)], None)], 1 / 128)
    assert legal(sketch.case(), "float32", range(-60, 0)) == [-51]
    assert legal(sketch.case(), "onnxruntime", range(-60, 0)) == [-51, -50]


@pytest.mark.parametrize(("zero_point", "values"), [(-128, [1.2, 1.4]), (0, [1.2])])
def test_pairs_merge_across_an_activation_only_if_it_clamps_in_vain(zero_point, values):
    sketch = Sketch()
    rounded = sketch.op("quantize", [sketch.input([14], 0.1)], 1.0)
    sketch.op("dequantize", [sketch.op("relu", [rounded], 0.6, zero_point)], None)
    assert legal(sketch.case(), "onnxruntime", [1.2, 1.4, 1.8]) == values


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


def float_weights(*after, dequantized=True):
    """With steps of 0.01 the second weight becomes 0.01, and the bias 0.02. So the result moves from 1.417 to 1.02."""
    sketch = Sketch()
    x = (
        sketch.op("dequantize", [sketch.input([[0, 100]], 1.0)], None)
        if dequantized
        else sketch.input([[0, 100]], None)
    )
    y = sketch.op("fully_connected", [x, sketch.constant([[2.55, 0.014]], None), sketch.constant([0.017], None)], None)
    for op in after:
        y = sketch.op(op, [y], 0.001 if op == "quantize" else None, dtype="int16")
    return sketch.case()


@pytest.mark.parametrize("arithmetic", ["onnxruntime", "widest"])
def test_float_weights_may_be_rounded_between_a_dequantize_and_a_quantize(arithmetic):
    for case in (float_weights("quantize"), float_weights("relu", "quantize")):
        assert excuses(case, arithmetic, 1020) == [ROUNDED_WEIGHTS]
        assert verdict(case, arithmetic, 1020).tight
        assert legal(case, arithmetic, [990, 1417, 1430, 2020]) == [1417]


@pytest.mark.parametrize("arithmetic", ["onnxruntime", "widest"])
def test_float_weights_may_not_be_rounded_elsewhere(arithmetic):
    assert legal(float_weights(), arithmetic, [1.02, 1.417]) == [1.417]
    assert legal(float_weights("abs", "quantize"), arithmetic, [1020, 1417]) == [1417]
    assert legal(float_weights("quantize", dequantized=False), arithmetic, [1020, 1417]) == [1417]


def test_a_piece_may_take_the_shortcuts_that_the_nodes_after_it_allow():
    def piece(case):
        recorded = {**case.inputs, "t1": np.array([[[0, 100]]], np.float32), "t4": np.array([[[1.02]]], np.float32)}
        return judge_piece(case.graph, [case.graph.producers["t4"]], recorded, ARITHMETICS["onnxruntime"])

    assert [each.shortcut for each in piece(float_weights("relu", "quantize")).excused] == [ROUNDED_WEIGHTS]
    assert piece(float_weights("relu")).violations


@pytest.mark.parametrize("transposed", [False, True])
def test_a_rounding_may_be_skipped_between_fused_nodes(transposed):
    case = fused_add(transposed=transposed)
    assert legal(case, "float32", range(20)) == [10]
    assert legal(case, "openvino", range(20)) == [10, 11, 12, 13, 14]


def test_a_rounding_may_not_be_skipped_before_other_nodes_nor_as_far_on_an_unknown_runtime():
    assert legal(fused_add(reader="maximum"), "openvino", range(20)) == [10]
    assert legal(fused_add(), "widest", range(20)) == [10, 11]


@pytest.mark.parametrize(("dtype", "reader"), [("int8", "add"), ("int16", "maximum")])
def test_a_skipped_rounding_keeps_its_clamp(dtype, reader):
    sketch, highest = Sketch(), np.iinfo(dtype).max
    x, weights = sketch.input([[100]], 1.0, 0, dtype), sketch.constant([[1]], 1.0)
    y = sketch.op("fully_connected", [x, weights], 50 / highest, 0, dtype)
    sketch.op(reader, [y, sketch.constant([0], 1.0, 0, dtype)], 1.0, 0, dtype)
    assert legal(sketch.case(), "openvino", [50, 100]) == [50]


def test_a_rounding_may_be_skipped_before_a_requantize():
    """0.41 is 0.48 after the first rounding."""
    case = pairs(0.16, 0.1, x=0.41)
    assert excuses(case, "openvino", 40) == [UNROUNDED_REQUANTIZE]
    assert legal(case, "openvino", [30, 50, 60]) == [50]


@pytest.mark.parametrize(("dtype", "values"), [("int16", [0, 40]), ("int8", [0])])
def test_only_a_sixteen_bit_pair_may_be_stripped(dtype, values):
    sketch = Sketch()
    sketch.op("abs", [sketch.op("quantize", [sketch.input([0.4], None)], 1.0, 0, dtype)], 0.01, 0, dtype)
    assert legal(sketch.case(), "openvino", [0, 40, 50]) == values


def average(op="average_pool_2d", scale=None, **attrs):
    """Of 0, 0 and 4 in steps of 3, which is 4 as written and 3 when it is rounded to those steps."""
    sketch = Sketch()
    x = sketch.input([[[[0], [0], [4]]]], 3.0)
    sketch.op(op, [x if scale else sketch.op("dequantize", [x], None)], scale, **attrs)
    return sketch.case()


def test_an_average_may_round_to_the_steps_of_its_input():
    assert excuses(average(kernel=(1, 3)), "openvino", 3.0) == [ROUNDED_AVERAGE]
    assert legal(average(kernel=(1, 3), activation="relu6"), "openvino", [0.0, 2.9, 3.0, 4.0, 4.1, 6.0]) == [3.0, 4.0]
    assert legal(average(scale=0.1, kernel=(1, 3), activation="relu6"), "openvino", [29, 30, 40, 41]) == [30, 40]


def test_a_mean_or_an_average_that_is_quantized_at_once_may_not_round_to_its_input():
    assert legal(average("mean", axes=(1, 2), keep_dims=True), "openvino", [3.0, 4.0]) == [4.0]
    assert legal(average(scale=0.1, kernel=(1, 3)), "openvino", [30, 40]) == [40]


def test_a_requantize_may_be_dropped_only_when_it_moves_less_than_a_step():
    assert excuses(single("quantize", [100], 0.993, 1.0), "openvino", 100) == [DROPPED_REQUANTIZE]
    assert legal(single("quantize", [100], 0.993, 1.0), "float32", range(95, 105)) == [99]
    assert legal(single("quantize", [100], 0.99, 1.0), "openvino", range(95, 105)) == [99]


def test_a_dropped_requantize_leaves_the_stored_values_as_they_are():
    assert legal(single("quantize", [100], 0.993, 1.0), "openvino", range(95, 105)) == [99, 100]
    assert legal(single("quantize", [10], 0.993, 1.0), "openvino", range(20)) == [10]


@pytest.mark.parametrize(("out_scale", "values"), [(0.503, [120]), (0.51, [])])
def test_a_product_with_one_number_may_be_dropped_with_it(out_scale, values):
    sketch = Sketch()
    sketch.op("mul", [sketch.input([120], 1.0), sketch.constant([50], 0.01)], out_scale)
    assert legal(sketch.case(), "openvino", [120]) == values
