"""Delegates, execution providers, Arm NN, and adapters from other packages."""

import shutil
import subprocess

import onnxruntime
import pytest
from ai_edge_litert import schema_py_generated as schema

from difftest.adapters.titles import stored_titles
from difftest.execution.prepared import PreparedCase
from difftest.formats import encode
from difftest.formats.tflite.writer import serialized
from tests.support.graphs import Sketch, single
from tests.support.paths import SUPPORT

FUZZ = (
    "fuzz",
    "--targets=device",
    "--profile=ordinary",
    "--types=int8",
    "--size=1-3",
    "--cases=40",
    "--seed=1",
    "--jobs=1",
)


@pytest.fixture
def delegate(workspace):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    source = SUPPORT / "delegate.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", workspace.path / "delegate.so"], check=True)


def test_what_a_delegate_prints_does_not_excuse_its_failure(workspace, delegate, tester):
    workspace.define("device", 'adapter = "litert"\ndelegate = "./delegate.so"\ndelegate_options = { fails = 1 }')
    sketch, device = Sketch(), tester("device")
    sketch.op("reshape", [sketch.op("relu", [sketch.input([[1, 2]], 0.1)], 0.1)], 0.1, shape=(2, 1))
    warned = device.run_and_judge(PreparedCase(sketch.case()))
    alone = device.run_and_judge(PreparedCase(single("reshape", [[1, 2]], 0.1, 0.1, shape=(2, 1))))
    assert "unsupported op" in warned.outcome.log and "unsupported op" not in alone.outcome.log
    assert warned.kind == alone.kind == "run-error" and warned.title == alone.title
    assert warned.title.endswith("the driver that compiled it")
    with_the_whole_log = (
        "RuntimeError: Node number … (test) failed to invoke.: ERROR: unsupported op … stays on the CPU"
        " ERROR: the graph is not supported by the driver that compiled it"
    )
    assert with_the_whole_log in stored_titles(warned.outcome)


def test_a_dynamic_tensor_is_refused_each_time_and_a_silent_failure_is_not(workspace, delegate, tester):
    sketch = Sketch()
    sketch.op("relu", [sketch.op("reshape", [sketch.input([[1, 2]], 0.1)], 0.1, shape=(2, 1))], 0.1)
    case = sketch.case()
    model = schema.ModelT.InitFromPackedBuf(encode(case.graph, "tflite"), 0)
    model.subgraphs[0].tensors[model.subgraphs[0].operators[0].inputs[1]].buffer = 0  # the new shape is not constant
    dynamic = PreparedCase(case, {"tflite": serialized(model)})
    keys = 'adapter = "litert"\ndelegate = "./delegate.so"\n'
    workspace.define("device", keys)
    device = tester("device")
    assert [device.run(dynamic).outcome.status for _ in range(2)] == ["unsupported"] * 2
    workspace.define("device", keys + "delegate_options = { cannot_prepare = 1 }")
    assert tester("device").run(PreparedCase(case)).kind == "compile-error"


def test_an_external_delegate(workspace, delegate):
    workspace.define("device", 'adapter = "litert"\ndelegate = "./delegate.so"')
    code, result = workspace.json(*FUZZ, "--ops=reshape,relu")
    counts = result["targets"]["device"]
    assert code == 0 and counts["passed"] > counts["on_cpu"]["relu"] > 0 and counts["unsupported"] > 0
    result = workspace.run(*FUZZ, "--ops=relu")
    assert result.returncode == 3 and "it all falls back to the CPU: relu" in result.stdout
    workspace.define("device", 'adapter = "litert"\ndelegate = "./delegate.so"\ndelegate_options = { fault = 1 }')
    code, result = workspace.json(*FUZZ, "--ops=reshape")
    assert code == 1 and {tuple(f["diagnosis"]["vanishes"]) for f in result["findings"]} == {("without the delegate",)}
    assert workspace.repro(result["findings"][0]).returncode == 1


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('adapter = "litert"\ndelegate = "libnothing.so"', "cannot load the delegate"),
        ('adapter = "onnxruntime"\nprovider = "NothingExecutionProvider"', "has no NothingExecutionProvider"),
    ],
)
def test_a_device_that_is_not_there_is_no_finding(workspace, keys, cause):
    workspace.define("device", keys)
    code, result = workspace.json(*FUZZ)
    assert (code, result["findings"]) == (3, []) and cause in result["targets"]["device"]["error"]


@pytest.mark.skipif("AzureExecutionProvider" not in onnxruntime.get_available_providers(), reason="no second provider")
def test_a_provider_that_takes_nothing_passes_nothing(workspace):
    """This one is in the CPU's wheel, and has no kernel for any operator of ONNX."""
    workspace.define("device", 'adapter = "onnxruntime"\nprovider = "AzureExecutionProvider"')
    code, result = workspace.json(*FUZZ, "--ops=relu,add")
    counts = result["targets"]["device"]
    assert counts["passed"] == 0 and "falls back to the CPU" in next(iter(counts["declined"]))
    assert (code, result["findings"]) == (3, [])


def test_armnn_is_right_to_refuse_three_tensors_without_a_scale(workspace, tester):
    tester("armnn")
    sketch = Sketch()
    names = [sketch.input([[1, 200]], 0.1, 128, "uint8")]
    for _ in range(4):
        names.append(sketch.op("add", names[-1:] * 2, 0.2, 128, "uint8"))
    model = schema.ModelT.InitFromPackedBuf(encode(sketch.case().graph, "tflite"), 0)
    for tensor in model.subgraphs[0].tensors:
        tensor.quantization = None if tensor.name.decode() in names[1:4] else tensor.quantization
    (workspace.path / "m.tflite").write_bytes(serialized(model))
    code, result = workspace.json("lint", "m.tflite")
    assert (code, sorted(p["tensor"] for p in result["problems"] if p["message"] == "has no scale")) == (1, names[1:4])
    result = workspace.run("check", "m.tflite", "--targets=armnn")
    assert result.returncode == 2 and "armnn: refused it, which is correct" in result.stdout


def test_armnn_is_judged_on_16_bits(tester):
    sketch = Sketch()
    sketch.op("relu", [sketch.input([[-300, 9000]], 0.1, 0, "int16")], 0.1, 0, "int16")
    result = tester("armnn").run_and_judge(PreparedCase(sketch.case()))
    assert (result.outcome.status, result.kind) == ("ran", None)


def test_armnn_pads_with_stored_zero(workspace, tester):
    """Debian 12's Arm NN is frozen at 20.08, which has this bug."""
    (armnn := tester("armnn")).start()
    if armnn.version != "22.0.0":
        pytest.skip("another Arm NN")
    words = ("--ops=pad,add,logistic,softmax", "--types=uint8", "--profile=ordinary", "--cases=60", "--seed=1")
    code, result = workspace.json("fuzz", "--targets=armnn", *words)
    wrong = [finding for finding in result["findings"] if finding["kind"] == "mismatch"]
    assert code == 1 and {tuple(f["ops"]) for f in wrong} == {("pad",)} and result["targets"]["armnn"]["passed"] > 10
    folder = workspace.path / wrong[0]["path"]
    assert "`/usr/bin/python3 repro.py`" in (folder / "report.md").read_text()
    assert subprocess.run(["/usr/bin/python3", folder / "repro.py"]).returncode == 1


def test_another_package_adds_an_adapter(workspace, monkeypatch):
    site = workspace.path / "site"
    (site / "acme-1.0.dist-info").mkdir(parents=True)
    (site / "acme-1.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    (site / "acme-1.0.dist-info/entry_points.txt").write_text(
        "[difftest.adapters]\nacme = acme:Acme\nbad = acme:Path\n"
    )
    (site / "acme.py").write_text(
        "from pathlib import Path\nfrom difftest.adapters.base import Definition\n"
        "class Acme(Definition, tag='acme', kw_only=True, frozen=True):\n"
        "    packages, runner = ('acme',), str(Path(__file__).with_name('acme_runner.py'))\n"
        "    format: str = 'onnx'\n    offset: int = 0\n"
    )
    (site / "acme_runner.py").write_text(
        "import onnxruntime\ndef load(model, options, outputs):\n    session = onnxruntime.InferenceSession(model)\n"
        "    return lambda inputs: [y + options['offset'] for y in session.run(outputs, inputs)]\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(site))
    for offset, status in ((0, 0), (9, 1)):
        workspace.define("device", f'adapter = "acme"\noffset = {offset}')
        code, result = workspace.json(*FUZZ, "--ops=abs", "--size=1", "--cases=5")
        assert (code, result["targets"]["device"]["version"]) == (status, "1.0")
    assert workspace.repro(result["findings"][0]).returncode == 1
    workspace.define("device", 'adapter = "bad"')
    assert "must be a Definition" in workspace.run("targets").stderr


def test_a_crash_while_the_runtime_cleans_up_is_reproduced(workspace):
    (workspace.path / "onnxruntime.py").write_text(
        "import os\n__version__ = '1'\nclass SessionOptions:\n    def add_session_config_entry(self, *_): pass\n"
        "class InferenceSession:\n    def __init__(self, model, *_, **__): self.fails = b'Sigmoid' in model\n"
        "    def run(self, *_): raise RuntimeError('[ONNXRuntimeError] : 9 : NOT_IMPLEMENTED')\n"
        "    def __del__(self): self.fails and os.kill(os.getpid(), 11)\n"
    )
    workspace.define("device", f'adapter = "onnxruntime"\nenv = {{ PYTHONPATH = "{workspace.path}" }}')
    (finding,) = workspace.json(*FUZZ, "--ops=logistic", "--size=1", "--cases=1", "--no-reduce")[1]["findings"]
    assert finding["kind"] == "crash" and workspace.repro(finding).returncode == 1
