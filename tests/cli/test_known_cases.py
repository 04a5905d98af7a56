"""The verdicts on public bug reports and real models. They are kept in ../shared, without which these tests skip."""

import json
import shutil
from importlib.util import find_spec

import pytest

from difftest import api
from difftest.graph import stored
from tests.support.models import needs_shared
from tests.support.paths import SHARED

pytestmark = needs_shared
CASES = sorted(SHARED.glob("cases/*/"))


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_a_known_case_gets_its_verdict(folder, tester):
    about = json.loads((folder / "about.json").read_text())

    def kinds(version):
        installed = tester(about["target"]).target.installed_version()
        try:
            summary = api.check(folder, targets=[about["target"] + f"@{version}" * (version != installed)])
        except api.TargetUnavailable as error:
            assert "needs Python" in str(error)
            pytest.skip(str(error))
        assert summary.exit_code == bool(summary.findings)
        return {finding.kind for finding in summary.findings} or {"legal"}

    assert api.check(folder, outputs=folder / "expected.npz").exit_code == 0
    assert kinds(about["version"]) == {about["verdict"]}
    assert about["correct_in"] is None or kinds(about["correct_in"]) == {"legal"}


MODELS = [
    *SHARED.glob("models/*.tflite"),
    *SHARED.glob("models/*.onnx"),
    *SHARED.glob("models/*.xml"),
    *SHARED.glob("logs/*"),
]


@pytest.mark.parametrize("path", sorted(MODELS), ids=lambda path: path.name)
def test_a_real_model_raises_no_alarm_on_plain_kernels(path):
    if path.suffix == ".xml" and not find_spec("openvino"):
        pytest.skip("reading an IR needs OpenVINO")
    summary = api.check(path, targets=["litert-ref", "ort-noopt"])
    assert summary.findings == []
    if api.lint(path).errors:
        assert summary.exit_code == 2
        return
    coverages = [target.coverage for target in summary.targets.values()]
    own = next((coverage for coverage in coverages if coverage.ran_the_file), coverages[1])
    assert own.status == ("undecided" if own.unjudged else "passed") and not own.loose
    assert summary.exit_code == (0 if all(coverage.status == "passed" for coverage in coverages) else 3)


@pytest.mark.parametrize("folder", sorted(SHARED.glob("reports/*/")), ids=lambda folder: folder.name)
def test_a_reported_bug_never_passes_and_a_legal_result_is_no_finding(folder, tester, tmp_path):
    about = json.loads((folder / "about.json").read_text())
    if (folder / "adapters").is_dir():
        shutil.copytree(folder / "adapters", tmp_path / "adapters")
    installed = tester(about["target"]).target.installed_version()
    summary = api.check(folder, targets=[about["target"] + f"@{about['version']}" * (about["version"] != installed)])
    assert not summary.stats.harness_errors
    assert summary.exit_code in ((0, 3) if about["verdict"] == "legal" else (1,))


def test_a_bad_axis_is_the_models_fault():
    assert all(
        "axis 3" in problem.message for problem in api.lint(SHARED / "models/person_detect.tflite").errors or [None]
    )


def test_only_the_log_has_a_placeholder_range():
    def suspect(path):
        return any("placeholder" in problem.message for problem in api.lint(path).problems)

    assert [path.name for path in MODELS if path.suffix != ".xml" and suspect(path)] == ["timvx_mobilenet_v2.log"]


def test_a_fault_in_mobilenet_reduces_to_one_small_node(workspace):
    workspace.define("chip", 'adapter = "npu"\nfaults = ["pad-with-zero"]')
    summary = api.check(SHARED / "models/mobilenet_v2_uint8.tflite", targets=["chip"])
    (finding,) = summary.findings
    case = stored.loads((workspace.path / finding.path / "case.json").read_bytes())
    assert len(case.graph.nodes) == 1 and sum(values.size for values in case.inputs.values()) < 100
