"""Hardware profiles, the verify stage, and the commands around the reference emulator."""

import re
from collections import Counter

import msgspec
import numpy as np
import pytest

from difftest.formats import encode
from difftest.fuzzing.feedback import Feedback
from difftest.fuzzing.guide import Guide
from difftest.fuzzing.profiles import load_profile
from difftest.fuzzing.target_limits import TargetLimits
from difftest.npu.compiler import compile_graph
from difftest.npu.faults import FAULTS
from difftest.npu.fixed_point import exponential, quantize_multiplier, rescale
from difftest.npu.hardware import Hardware, shipped_profiles
from difftest.npu.verify import verify
from difftest.ops import evaluate
from tests.support.graphs import Sketch, small_network
from tests.support.paths import ROOT

EDGE = msgspec.convert(shipped_profiles()["edge"], Hardware)


def wide_kernel():
    sketch = Sketch()
    x = sketch.input(np.ones((1, 9, 9, 1)), 0.1)
    x = sketch.op("conv_2d", [x, sketch.constant(np.ones((1, 7, 7, 1)), 0.1)], 0.1, stride=(3, 3))
    sketch.op("gather", [sketch.op("relu", [x], 0.22)], 0.22, axis=0, indices=(0,))
    return sketch.case()


@pytest.mark.parametrize(
    ("rounding", "wanted"),
    [("double", [-2, 1, 2]), ("single", [-2, 0, 2]), ("natural", [-1, 0, 2]), ("truncate", [-2, 0, 1])],
)
def test_the_roundings_differ_as_described(rounding, wanted):
    for wide in (False, True):
        assert rescale(np.array([-6, 1, 6]), *quantize_multiplier(0.25, 32), rounding, wide).tolist() == wanted


def test_the_fixed_point_exponential_is_good_to_a_millionth():
    x = np.linspace(-31 * 2**26, 0, 5000).astype(np.int64)
    assert np.abs(exponential(x) / 2**31 - np.exp(x / 2**26)).max() < 1e-6


def test_every_violation_is_reported_by_node():
    problems = verify(wide_kernel().graph, msgspec.structs.replace(EDGE, cpu_fallback=False))
    assert [(problem.op, problem.severity) for problem in problems] == [("conv_2d", "error")] * 2 + [
        ("gather", "error")
    ]
    assert "kernel of 7" in problems[0].message and "stride of 3" in problems[1].message


@pytest.mark.parametrize(
    ("limit", "reason"),
    [({"accumulator_bits": 20}, "bits"), ({"memory_bytes": 500}, "bytes"), ({"max_dimension": 99}, "dimension")],
)
def test_each_limit_is_enforced(limit, reason):
    sketch = Sketch()
    sketch.op("fully_connected", [sketch.input(np.ones((1, 300)), 0.1), sketch.constant([[99] * 300], 0.1)], 9)
    (problem,) = verify(sketch.case().graph, Hardware(**limit))
    assert reason in problem.message and verify(sketch.case().graph, Hardware()) == []


def test_what_falls_back_still_runs():
    case = wide_kernel()
    program = compile_graph(case.graph, EDGE)
    assert {problem.op for problem in program.fallbacks} == {"conv_2d", "gather"}
    ((name, result),) = program.run({name: x[0] for name, x in case.inputs.items()}).items()
    assert np.array_equal(result, evaluate(case)[name][0])


def test_the_generator_keeps_to_the_profile():
    strict = msgspec.structs.replace(EDGE, cpu_fallback=False, max_kernel=2, max_dimension=40)
    guide, limits = Guide(load_profile(ROOT, "npu"), 1, feedback=False), TargetLimits("graph", hardware=strict)
    problems = (verify(guide.draw(n, limits, Feedback()).case.graph, strict) for n in range(300))
    assert Counter(any(problem.severity == "error" for problem in found) for found in problems)[True] < 10


@pytest.mark.parametrize(("rounding", "failed"), [("double", False), ("single", True)])
def test_a_target_can_be_held_to_the_emulators_bits(workspace, rounding, failed):
    workspace.define("chip", f'adapter = "npu"\nhardware = {{ base = "litert", rounding = "{rounding}" }}')
    words = ("fuzz", "--targets", "board", "--ops", "conv_2d,mul", "--profile", "ordinary", "--cases", 60, "--seed", 1)
    workspace.define("board", 'adapter = "litert"\nkernels = "reference"\narithmetic = "chip"\nbit_exact = true')
    code, result = workspace.json(*words)
    assert (code, {finding["max_error"] for finding in result["findings"]}) == ((1, {1}) if failed else (0, set()))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('adapter = "npu"\nhardware = "lite"', "Did you mean 'litert'?"),
        ('adapter = "npu"\nhardware = "gone.toml"', "gone.toml: No such file"),
        ('adapter = "npu"\n[hardware]\nmax_kernal = 3', "Did you mean 'max_kernel'?"),
        ('adapter = "npu"\n[hardware]\nmissing_ops = ["soft_max"]', "Did you mean 'softmax'?"),
        ('adapter = "litert"\nbit_exact = true', "names an npu target"),
        ('adapter = "ethos-u"\naccelerator = "ethos-u65-512"', "unknown accelerator"),
    ],
)
def test_a_bad_profile_gets_one_message(workspace, text, cause):
    workspace.define("chip", text)
    result = workspace.run("fuzz", "--targets", "chip", "--cases", 1)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and "adapters/chip.toml" in line and cause in line


def test_lower_prints_the_program_and_dumps_each_step(workspace):
    case = small_network()
    (workspace.path / "m.tflite").write_bytes(encode(case.graph, "tflite"))
    np.savez(workspace.path / "x.npz", **{name: x[0] for name, x in case.inputs.items()})
    result = workspace.run("lower", "m.tflite", "--inputs", "x.npz", "--dump", "steps")
    steps = sorted((workspace.path / "steps").glob("0*.npy"))
    assert result.returncode == 0 and len(steps) == result.stdout.count(" = ") > 10
    assert np.abs(np.load(steps[-1]) - evaluate(case)[case.graph.outputs[0]][0]).max() <= 1
    assert "not empty" in workspace.run("lower", "m.tflite", "--dump", "steps").stderr


def test_lower_and_check_say_what_falls_back_and_why(workspace):
    (workspace.path / "m.tflite").write_bytes(encode(wide_kernel().graph, "tflite"))
    (workspace.path / "chip.toml").write_text('base = "edge"\ncpu_fallback = false')
    workspace.define("lenient", 'adapter = "npu"\nhardware = "edge"')
    workspace.define("strict", 'adapter = "npu"\nhardware = "chip.toml"')
    refused, checked = (
        workspace.run("lower", "m.tflite", "--target", "strict"),
        workspace.run("check", "m.tflite", "--targets", "lenient"),
    )
    assert (refused.returncode, refused.stdout.count("cannot run")) == (1, 3)
    assert (checked.returncode, checked.stdout.count("On the CPU")) == (0, 3)


def test_selftest_finds_the_faults_of_the_field_reports(workspace):
    code, result = workspace.json("selftest", "--faults", "int8-clip-on-int32,copy-below-minimum", "--seed", 1)
    assert code == 0 and [hunt["ops"] for hunt in result["faults"]][:2] == [None, ["softmax"]]


def test_selftest_fails_when_it_misses(workspace):
    assert workspace.run("selftest", "--faults", "sum-16-bit", "--time", "0.1s").returncode == 3


def test_the_manual_lists_every_fault():
    rows = dict(re.findall(r"^\| `([\w-]+)` \| (.*) \|$", (ROOT / "docs/emulators.md").read_text(), re.MULTILINE))
    assert all(rows[name] == fault.effect for name, fault in FAULTS.items())
