"""Profiles, invalid cases and --around, through the command."""

import pytest

from difftest.execution.prepared import PreparedCase
from difftest.formats import FORMATS
from difftest.formats.defects import DEFECTS, defect_of
from difftest.fuzzing.profiles import load_profile
from difftest.generators import CaseStream, cases
from difftest.graph import Case, stored
from tests.support.paths import ROOT

INVALID = ("fuzz", "--targets", "board", "--cases", 4, "--seed", 1, "--jobs", 1, "--ops", "add", "--size", 1)


def profile(workspace, text):
    (workspace.path / "generators").mkdir(exist_ok=True)
    (workspace.path / "generators/mine.toml").write_text(text)


@pytest.mark.parametrize("name", ["nightly", "ordinary", "npu", "16x8", "extremes", "invalid", "transformer"])
def test_every_shipped_profile_loads(name):
    assert load_profile(ROOT, name) != load_profile(ROOT, "default")


def test_a_profile_sets_what_options_do_not(workspace):
    profile(workspace, 'size = 2\nops = ["relu"]\ninvalid = 0')
    words = ("fuzz", "--targets", "litert-ref", "--cases", 40, "--profile", "mine", "--types", "int8")
    result = workspace.json(*words)[1]
    assert result["mean_ops"] == 2
    assert {kernel.split()[0] for kernel in result["targets"]["litert-ref"]["kernels"]} == {"RELU"}
    assert workspace.json(*words, "--size", 3)[1]["mean_ops"] == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("extremes = 0.5", "Did you mean 'extreme'?"),
        ("extreme = 50", "<= 1"),
        ('ops = ["conv2d"]', "Did you mean 'conv_2d'?"),
        ("size = [5, 2]", "smaller number first"),
        ('types = ["int9"]', "int9"),
        ("size = ", "line 1"),
    ],
)
def test_a_bad_profile_gets_one_message(workspace, text, cause):
    profile(workspace, text + "\n")
    result = workspace.run("fuzz", "--profile", "mine")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and "generators/mine.toml" in line and cause in line


@pytest.mark.parametrize(
    ("name", "kernel"), [("ort", "QLinearConv"), ("litert-xnnpack", "delegated"), ("openvino", "Conv")]
)
def test_a_runtime_says_what_it_ran(tester, name, kernel):
    target, stream = tester(name), CaseStream(cases((1, 1), ["conv_2d"], 1, ["uint8"]), 1)
    seen = {k for n in range(5) for k in target.test(PreparedCase(stream.case(n)), False, watch=True).kernels}
    assert any(kernel in each for each in seen)


def test_every_defect_spoils_the_file_and_onnx_runtime_refuses_it(tester):
    stream = CaseStream(cases((1, 2), ["conv_2d", "add"], 1, invalid=1), 1)
    target, planted = tester("ort-noopt"), set()
    for case in (case for case in map(stream.case, range(150)) if defect_of(case.graph)):
        node, name = defect_of(case.graph)
        valid = PreparedCase(
            Case(case.graph.with_node(node, type(node)(node.op, node.inputs, node.outputs, node.attrs)), {})
        )
        planted.add(name)
        assert PreparedCase(case).model("tflite") != valid.model("tflite")
        if name in FORMATS["onnx"].defects:
            assert target.run(PreparedCase(case)).outcome.status == "refused"
    assert planted == DEFECTS.keys()


def test_a_crash_on_an_invalid_case_is_a_finding_that_says_so(workspace):
    workspace.board()
    script = workspace.path / "board.py"
    refusing = script.read_text()
    script.write_text(f"import os\ntry:\n    exec({refusing!r})\nexcept Exception:\n    os.abort()")
    profile(workspace, "invalid = 1\nportable = 0\nexotic = 0")
    code, result = workspace.json(*INVALID[:4], 1, *INVALID[5:], "--profile", "mine")
    (finding,) = result["findings"]
    assert (code, finding["kind"], bool(finding["defect"])) == (1, "crash", True)
    assert "invalid on purpose" in (workspace.path / finding["path"] / "report.md").read_text()
    assert (workspace.repro(finding).returncode, workspace.run("check", finding["path"]).returncode) == (1, 1)
    script.write_text(refusing)
    assert (workspace.repro(finding).returncode, workspace.run("check", finding["path"]).returncode) == (0, 0)


def test_silent_acceptance_is_reported_only_on_request(workspace):
    words = ("fuzz", "--targets", "litert-ref", "--cases", 30, "--seed", 1, "--ops", "relu", "--profile")
    profile(workspace, "invalid = 1\nextreme = 0")
    quiet = workspace.json(*words, "mine")[1]
    assert quiet["targets"]["litert-ref"]["undecided"] > 0
    assert "accepted-invalid" not in {finding["kind"] for finding in quiet["findings"]}
    finding, *_ = (f for f in workspace.json(*words, "invalid")[1]["findings"] if f["kind"] == "accepted-invalid")
    assert (workspace.repro(finding).returncode, workspace.run("check", finding["path"]).returncode) == (1, 1)


def test_around_tests_a_fix(workspace):
    workspace.define("chip", 'adapter = "npu"\nfaults = ["pad-with-zero"]')
    first = workspace.json("fuzz", "--targets", "chip", "--ops", "pad", "--cases", 10, "--seed", 1)[1]["findings"][0]
    words = ("fuzz", "--around", first["path"], "--cases", 150, "--seed", 1)
    code, result = workspace.json(*words)
    assert (code, list(result["targets"])) == (1, ["chip"]) and result["targets"]["chip"]["failed"] > 50
    workspace.define("chip", 'adapter = "npu"')
    assert workspace.run(*words).returncode == 0


def test_two_causes_in_one_operator_are_two_findings(workspace):
    workspace.define("chip", 'adapter = "npu"\nfaults = ["pad-with-zero", "channel-0-scale"]')
    words = ("--ops", "conv_2d", "--size", 1, "--types", "int8", "--profile", "ordinary", "--cases", 80, "--seed", 1)
    findings = workspace.json("fuzz", "--targets", "chip", *words)[1]["findings"]
    assert {("per-channel",), ("padding",)} <= {tuple(finding["needs"]) for finding in findings}
    for finding in findings:
        assert len(stored.loads((workspace.path / finding["path"] / "case.json").read_bytes()).graph.nodes) == 1
