"""What is drawn beyond ordinary graphs, and how feedback steers it."""

import runpy
from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import given
from msgspec.structs import replace

from difftest.adapters.arithmetics import ARITHMETICS
from difftest.features import features, required_features
from difftest.formats import FORMATS, encode
from difftest.fuzzing.feedback import Feedback
from difftest.fuzzing.guide import Guide
from difftest.fuzzing.learning import TestedCase, learn
from difftest.fuzzing.profiles import load_profile
from difftest.fuzzing.target_limits import TargetLimits
from difftest.generators import CaseStream, cases
from difftest.generators.networks import BLOCKS
from difftest.graph import stored
from difftest.ops import evaluate, validate
from difftest.oracle.judge import Judge
from difftest.reduce import FEATURE_PASSES, Reducer
from difftest.results.errors import Unsupported
from difftest.results.status import Kind
from difftest.store.finding import Signature
from tests.support.graphs import single
from tests.support.paths import ROOT

DEFAULT = replace(load_profile(ROOT, "default"), invalid=0)
ONNX, TFLITE = TargetLimits("onnx"), TargetLimits("tflite")
WILD = {"dtypes": ["int8", "uint8", "int16", "uint16"], "extreme": 0.4, "large": 0.2, "exotic": 0.5, "networks": 0.3}


def assert_sound(case):
    assert validate(case.graph) == []
    with suppress(Unsupported):
        FORMATS["onnx"].validate(encode(case.graph, "onnx"))
    values = evaluate(case)
    outputs = {name: values[name] for name in case.graph.outputs}
    assert Judge(case, ARITHMETICS["float32"]).whole(outputs).violations == []


@given(cases(portable=0.3, **WILD))
def test_wild_cases_are_valid_and_survive_storage(case):
    assert_sound(case)
    assert stored.dumps(stored.loads(stored.dumps(case))) == stored.dumps(case)


def test_the_default_profile_reaches_the_features_of_reported_bugs():
    guide, seen = Guide(DEFAULT, 1, feedback=True), Counter()
    for number in range(4000):
        seen.update(guide.draw(number, ONNX, Feedback()).features)
    wanted = {
        *("16-bit", "4-bit", "float16", "blocked", "per-axis", "bias-scale", "negative-scale", "weight-zero-point"),
        *("huge-multiplier", "extreme-scale", "rank-0", "mul:rank-5", "softmax:long-axis", "sum:long-axis"),
        *("conv_2d:groups", "conv_2d:qlinear", "conv_2d:integer", "contrib", "pad>conv_2d", "quantize>dequantize"),
    }
    assert {feature for feature in wanted if seen[feature] < 2} == set()


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_a_block_appears_whole(block):
    size = len(block.ops)
    stream = CaseStream(cases((size, size), block.ops, networks=1), 0)
    assert any(tuple(stream.case(number).graph.ops) == block.ops for number in range(20))


def test_siblings_are_valid_differ_and_stay_near():
    stream, kept, distinct = CaseStream(cases((1, 2), portable=0.5, **WILD), 2), 0, set()
    for original in map(stream.case, range(60)):
        guide = Guide(DEFAULT, 1, feedback=True, around=original)
        assert guide.draw(0, ONNX, Feedback()).case is original
        for sibling in (guide.draw(number, ONNX, Feedback()).case for number in range(1, 11)):
            assert_sound(sibling)
            kept += set(original.graph.ops) <= set(sibling.graph.ops)
            distinct.add(stored.dumps(sibling))
    assert 350 < kept < 590 and len(distinct) == 600


def test_a_format_that_lacks_one_operator_only_loses_that_one(monkeypatch):
    monkeypatch.setattr(FORMATS["tflite"], "operators", set(FORMATS["tflite"].operators) - {"conv_2d"})
    guide = Guide(DEFAULT, 1, feedback=True)
    drawn = {op for number in range(150) for op in guide.draw(number, TFLITE, Feedback()).case.graph.ops}
    assert "depthwise_conv_2d" in drawn and "conv_2d" not in drawn
    assert not TFLITE.has_narrow_format and TargetLimits("tmfile").has_narrow_format


def late_share(is_bad, outcome_of, feedback):
    """The share of bad cases among those that are drawn after 400 have been observed."""
    guide, known, late = Guide(DEFAULT, 3, feedback), Feedback(), 0
    for number in range(900):
        drawn = guide.draw(number, TFLITE, known)
        bad = is_bad(drawn.features)
        outcome = outcome_of(drawn.case) if bad else {}
        learn(TestedCase(number, drawn.case, drawn.features, **outcome), known, known)
        late += bad and number >= 400
    return late / 500


@pytest.mark.parametrize(
    ("outcome_of", "left"),
    [
        (lambda case: {"refusal": "no"}, 0.2),
        (lambda case: {"cause": Signature("t", Kind.CRASH, "", ()), "reduced": case}, 0.7),
    ],
    ids=["declined", "failing"],
)
def test_less_is_drawn_of_what_goes_badly(outcome_of, left):
    def is_bad(found):
        return "16-bit" in found or "reshape" in found

    assert late_share(is_bad, outcome_of, feedback=True) < left * late_share(is_bad, outcome_of, feedback=False)


@pytest.mark.parametrize(
    "feature", ["16-bit", "4-bit", "float16", "blocked", "negative-scale", "bias-scale", "huge-multiplier", "long-axis"]
)
def test_a_feature_is_reduced_away_unless_the_failure_needs_it(feature):
    stream = CaseStream(cases((1, 1), ["fully_connected", "add"], portable=0, **WILD), 1)
    having_it = [case for case in map(stream.case, range(400)) if feature in features(case.graph)][:5]
    assert len(having_it) == 5
    for case in having_it:
        indifferent, dependent = Reducer(case, lambda _: True), Reducer(case, lambda c: feature in features(c.graph))
        for reducer in (indifferent, dependent):
            reducer.run(FEATURE_PASSES)
        assert feature not in required_features(indifferent.best.graph) and feature in required_features(
            dependent.best.graph
        )


def test_an_ordinary_node_needs_nothing():
    assert required_features(single("relu", [1], 0.1, 0.2).graph) == ()


def test_the_support_matrix_is_current():
    assert runpy.run_path(ROOT / "benchmarks/support_matrix.py")["page"]() == (ROOT / "docs/support.md").read_text()
