"""Telling failures apart, diagnosing them, and comparing a target with a baseline."""

import json

import numpy as np
import pytest

from difftest.adapters.arithmetics import ARITHMETICS
from difftest.features import node_features
from difftest.generators import CaseStream, cases
from difftest.graph import Case
from difftest.ops import evaluate, validate
from difftest.oracle.judge import Judge
from difftest.oracle.patterns import STOPS_SHORT, TRUNCATES, WrongValues
from difftest.reduce.operators import equivalents
from difftest.store import findings
from difftest.triage.worked_example import worked_example
from tests.support.graphs import Sketch, single
from tests.support.models import save

FUZZ = ("fuzz", "--targets", "chip", "--profile", "ordinary", "--types", "int8", "--size", "1-2")
FAULTY_OPTIMIZER = """
import onnxruntime

class Faulty(onnxruntime.InferenceSession):
    def __init__(self, model, settings, disabled_optimizers=None, **others):
        super().__init__(model, settings, disabled_optimizers=disabled_optimizers, **others)
        optimizes = settings.graph_optimization_level != onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.is_wrong = optimizes and "QDQPropagationTransformer" not in (disabled_optimizers or ())

    def run(self, *arguments):
        return [y ^ 64 if self.is_wrong else y for y in super().run(*arguments)]

onnxruntime.InferenceSession = Faulty
"""


def errors_of(case, spoil):
    (name,) = case.graph.outputs
    outputs = {name: spoil(evaluate(case)[name].copy())}
    return WrongValues.of(case, Judge(case, ARITHMETICS["float32"]).whole(outputs), outputs)


def ramp(out_scale):
    return single("quantize", np.arange(-128, 128), 0.5, out_scale)


def test_error_patterns_are_told_from_each_other():
    floored = errors_of(ramp(1.7), lambda y: np.floor(np.arange(-128, 128) / 3.4)[None].astype(y.dtype))
    capped = errors_of(ramp(0.25), lambda y: np.minimum(y, 126))
    assert [floored.has_pattern(TRUNCATES), floored.has_pattern(STOPS_SHORT)] == [True, False]
    assert [capped.has_pattern(TRUNCATES), capped.has_pattern(STOPS_SHORT)] == [False, True]


def test_one_element_that_fits_an_error_pattern_proves_none():
    errors = errors_of(ramp(1.7), lambda y: y - (np.arange(256) == 130).astype(y.dtype))
    assert errors.kinds == [TRUNCATES] and not errors.has_pattern(TRUNCATES)


def test_wrapping_is_named():
    wrapped = errors_of(ramp(0.25), lambda y: (np.arange(-128, 128) * 2)[None].astype(y.dtype))
    assert list(wrapped.patterns()) == ["wraps around"]


@pytest.mark.parametrize(("where", "pattern"), [(np.s_[:, :, 0], "borders only"), (np.s_[..., 2], "channel 2 only")])
def test_places_are_named(where, pattern):
    def spoil(y):
        y[where] += 9
        return y

    image = np.random.default_rng(0).integers(-90, 90, (1, 6, 6, 3))
    assert list(errors_of(single("max_pool_2d", image, 0.1, 0.1, kernel=(1, 1)), spoil).patterns()) == [pattern]


def test_the_arithmetic_names_only_what_takes_part():
    sketch = Sketch()
    sketch.op("fully_connected", [sketch.input([[3, 5]], 0.5, 1), sketch.constant([[1, 1], [4, -1]], 0.25)], 0.125, 10)
    assert worked_example(errors_of(sketch.case(), lambda y: y + np.array([0, 7], y.dtype))).splitlines() == [
        "t0[0, 0] = (3 - 1) * 0.5 = 1",
        "t0[0, 1] = (5 - 1) * 0.5 = 2",
        "t1[1, 0] = (4 - 0) * 0.25 = 1",
        "t1[1, 1] = (-1 - 0) * 0.25 = -0.25",
        "fully_connected gives 0.5",
        "0.5 / 0.125 + 10 = 14, which rounds to 14",
        "t2[0, 1] should be 14, and is 21",
    ]


@pytest.mark.parametrize("op", ["conv_2d", "depthwise_conv_2d", "transpose_conv", "sub", "batch_matmul"])
def test_an_equivalent_computes_the_same(op):
    stream, compared = CaseStream(cases(size=(1, 1), ops=[op]), 1), 0
    for case in map(stream.case, range(200 if op == "batch_matmul" else 30)):
        case = Case(case.graph, {name: values[:1] for name, values in case.inputs.items()})
        wanted = evaluate(case)[case.graph.outputs[0]].astype(float).ravel()
        for other in equivalents(case) if len(case.graph.nodes) == 1 else ():
            assert not validate(other.graph)
            assert np.abs(evaluate(other)[other.graph.outputs[0]].ravel() - wanted).max() <= 1
            compared += 1
    assert compared >= 5


def test_a_fault_of_many_operators_has_one_id_whatever_the_seed(workspace):
    workspace.chip("truncate")
    words = (*FUZZ, "--ops", "conv_2d,mul,add,fully_connected", "--cases", 40)
    (first,), (second,) = (workspace.json(*words, "--seed", s, "--out", s)[1]["findings"] for s in (1, 2))
    assert first["id"] == second["id"] and first["ops"] == ["quantize"] and {"conv_2d", "mul"} <= {*first["also_in"]}
    assert first["diagnosis"]["patterns"] == ["truncates"]
    assert first["diagnosis"]["others"] == {"ort-noopt": "legal", "litert-ref": "legal"}


def test_a_frequent_fault_hides_no_other_in_its_operator(workspace):
    workspace.chip("truncate", "channel-0-scale", "dilation-ignored")
    _, result = workspace.json(*FUZZ, "--ops", "conv_2d", "--cases", 250, "--seed", 1)
    causes = {(*f["needs"], *f["diagnosis"]["patterns"][:1] * (not f["needs"])) for f in result["findings"]}
    assert causes >= {("truncates",), ("per-channel",), ("dilation",)}


def test_the_guilty_optimizer_is_named(workspace):
    """On the installed ONNX Runtime, with a bug planted that goes away when one optimizer is switched off."""
    site = workspace.path / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(FAULTY_OPTIMIZER)
    workspace.define("faulty", f'adapter = "onnxruntime"\nenv = {{ PYTHONPATH = "{site}" }}')
    save(workspace.path / "m.onnx", single("abs", [[-90, 7]], 0.5, 0.7))
    (finding,) = workspace.json("check", "m.onnx", "--targets", "faulty")[1]["findings"]
    assert finding["diagnosis"]["vanishes"] == ["without QDQPropagationTransformer"] and finding["private"]


def test_a_baseline_sorts_failures_and_only_new_ones_count(workspace):
    workspace.chip("pad-with-zero", "arg-max-takes-last")
    workspace.chip("pad-with-zero", "table-off-by-one", name="old")
    words = (*FUZZ, "--baseline", "old", "--cases", 90, "--seed", 1, "--ops")
    code, result = workspace.json(*words, "pad,arg_max,tanh")
    standings = {(f["target"], *f["ops"], f["standing"]) for f in result["findings"]}
    assert (code, standings) == (
        1,
        {("chip", "arg_max", "new"), ("chip", "pad", "unchanged"), ("old", "tanh", "fixed")},
    )
    assert workspace.json(*words, "pad,tanh")[0] == 0


def test_a_new_failure_is_not_excused_by_an_old_one_in_its_operator(workspace):
    workspace.chip("dilation-ignored", "channel-0-scale")
    workspace.chip("channel-0-scale", name="old")
    code, result = workspace.json(*FUZZ, "--baseline", "old", "--ops", "conv_2d", "--cases", 150, "--seed", 1)
    new = [f for f in result["findings"] if f["standing"] == "new"]
    assert code == 1 and new and all("dilation" in f["needs"] for f in new)


def test_check_takes_a_baseline(workspace, found):
    workspace.chip("pad-with-zero", name="old")
    assert [workspace.run("check", found[op], "--baseline", "old").returncode for op in ("pad", "arg_max")] == [0, 1]
    assert workspace.run("fuzz", "--baseline", "ort").returncode == 2


def test_a_folder_without_the_later_fields_opens_as_private(found):
    path = found["pad"] / "finding.json"
    record = json.loads(path.read_text())
    for key in ("private", "diagnosis", "also_in", "standing", "needs", "defect"):
        del record["finding"][key]
    path.write_text(json.dumps(record))
    assert findings.load(found["pad"]).finding.private and not findings.load(found["arg_max"]).finding.private


def test_reduction_does_not_slide_into_a_fault_of_all_small_tensors(workspace):
    workspace.chip("copy-below-minimum", "arg-max-takes-last")
    _, result = workspace.json(*FUZZ, "--ops", "arg_max,abs,neg,add", "--cases", 120, "--seed", 1)
    mended = {(*f["ops"], *f["diagnosis"]["vanishes"]) for f in result["findings"]}
    assert mended == {
        ("reshape", "without the fault copy-below-minimum"),
        ("arg_max", "without the fault arg-max-takes-last"),
    }


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize(("depth", "is_grouped"), [(2, True), (4, False)])
def test_groups_are_seen_whatever_the_size_of_the_kernel(channels_first, depth, is_grouped):
    sketch = Sketch()
    weights = sketch.constant(np.ones((2, depth, 4, 4) if channels_first else (2, 4, 4, depth)), 0.1)
    sketch.op("conv_2d", [sketch.input(np.ones((1, 4, 4, 4)), 0.1), weights], 0.1, channels_first=channels_first)
    graph = sketch.case().graph
    assert ("groups" in node_features(graph, graph.nodes[0])) == is_grouped
