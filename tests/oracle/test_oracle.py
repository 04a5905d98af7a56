from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from difftest.adapters.arithmetics import ARITHMETICS, on_processor
from difftest.adapters.npu.arithmetic import of_hardware
from difftest.generators import cases
from difftest.graph import Case, Quantization
from difftest.npu.hardware import Hardware
from difftest.ops import OPERATORS, evaluate
from difftest.ops.evaluate import exact_of
from difftest.oracle.intervals import result_range
from difftest.oracle.judge import Judge
from tests.support.graphs import Sketch, amplified_tie, single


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


def test_float_noise_at_a_jump_is_legal():
    assert legal(single("ceil", [0], 0.1, 1.0), "float32", 1)
    assert not legal(single("ceil", [-3], 0.1, 1.0), "float32", 1)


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


def test_a_clamped_value_is_still_divided_in_float16():
    """1 / 0.004684448 is 213.47, which is 213.5 in float16."""
    sketch = Sketch()
    sketch.op("add", [sketch.input([61], 1)] * 2, 0.0046844482, -128, activation="relu_n1_to_1")
    case = sketch.case()
    halves = (replace(t, quantization=replace(t.quantization, half=True)) for t in case.graph.tensors.values())
    graphs = case.graph, case.graph.with_tensors(*halves)
    legal = [Judge(replace(case, graph=graph), ARITHMETICS["float32"]).envelope()["t1"] for graph in graphs]
    assert [(each.lo.item(), each.hi.item()) for each in legal] == [(85, 85), (85, 86)]


@pytest.mark.parametrize(("op", "weights_shape"), [("conv_2d", (8, 1, 1, 4)), ("depthwise_conv_2d", (1, 1, 1, 8))])
def test_a_sixteen_bit_requantization_is_legal_only_on_arm(op, weights_shape):
    """The result is computed as XNNPACK does on a Cortex-A53."""
    rng, sketch = np.random.default_rng(0), Sketch()
    x = sketch.input(rng.integers(0, 256, (1, 8, 8, 4)), 1.0, 128, "uint8")
    weights = sketch.constant(rng.integers(0, 256, weights_shape), 1.0, 128, "uint8")
    y = sketch.op(op, [x, weights], 170.0, 128, "uint8")
    case, (mantissa, exponent) = sketch.case(), np.frexp(1 / 170)
    (sums,) = exact_of(case.graph, case.graph.nodes[0], case.inputs)
    shifted = np.floor(np.ldexp(sums, exponent) + 0.5).astype(int)
    actual = {y: np.clip(128 + ((shifted * round(mantissa * 2**15) + 2**14) >> 15), 0, 255)}
    truncated = {y: np.clip(128 + np.floor(sums / 170), 0, 255)}
    for machine, is_legal in (("aarch64", True), ("arm64", True), (None, True), ("x86_64", False)):
        judge = Judge(case, on_processor("xnnpack", machine))
        verdict = judge.whole(actual)
        assert (not verdict.violations, verdict.tight) == (is_legal, True)
        assert judge.whole(truncated).violations


@pytest.mark.parametrize(
    ("dtype", "multiplier", "widened"), [("uint8", 2, True), ("uint8", 1, False), ("int8", 2, False)]
)
def test_other_kernels_on_arm_get_no_such_slack(dtype, multiplier, widened):
    sketch = Sketch()
    x, weights = sketch.input([[[[100]]]], 1.0, 0, dtype), sketch.constant([[[[19] * multiplier]]], 1.0, 0, dtype)
    sketch.op("depthwise_conv_2d", [x, weights], 168.0, 0, dtype)  # 11.31
    assert legal(sketch.case(), "xnnpack-arm", 12) == widened


@pytest.mark.parametrize("name", ["litert-optimized", "xnnpack"])
def test_a_softmax_from_a_sixteen_bit_table_is_legal_on_arm(name):
    """The result is computed as LiteRT does on aarch64. With a table of 12 bits it is wrong everywhere."""
    x = np.random.default_rng(0).integers(-128, 128, (400, 200))
    case = single("softmax", x, 0.2, 1 / 256, -128, axis=1)

    def is_legal(machine, largest_entry):
        powers = np.rint(largest_entry * np.exp(0.2 * (x - x.max(1, keepdims=True))))
        actual = np.minimum(np.floor(256 * powers / powers.sum(1, keepdims=True) + 0.5) - 128, 127)
        return not Judge(case, on_processor(name, machine)).whole({"t1": actual[None]}).violations

    assert [is_legal(None, 65535), is_legal("aarch64", 65535), is_legal("aarch64", 4095)] == [True, True, False]


def test_the_slack_of_the_table_is_not_granted_on_x86():
    """The first probability is 69.5013 steps, which the table's double rounding may take either way."""
    case = single("softmax", [[0, 100]], np.log(256 / 69.5013 - 1) / 100, 1 / 256, -128, axis=1)
    lowest = [Judge(case, on_processor("xnnpack", m)).envelope()["t1"].lo.flat[0] + 128 for m in ("x86_64", "aarch64")]
    assert lowest == [70, 69]


def test_a_table_operator_with_a_scale_per_channel_is_judged_as_the_cpu_computes_it():
    sketch = Sketch()
    y = sketch.op("tanh", [sketch.input([[500, 500]], 0.001, 0, "int16")], 0.001, 0, "int16")
    sketch.tensors[y] = replace(sketch.tensors[y], quantization=Quantization((0.001, 0.002), (0, 0), axis=1))
    judge = Judge(sketch.case(), of_hardware(Hardware()))
    assert not judge.whole({y: np.array([[[462, 231]]], "int16")}).violations
    assert judge.whole({y: np.array([[[462, 233]]], "int16")}).violations
