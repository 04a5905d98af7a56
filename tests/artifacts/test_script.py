"""The short scripts of tickets and exported tests, on the real runtimes."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from difftest.artifacts.script import script
from difftest.commands.submit import tickets
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import RunResult
from difftest.store.finding import Diagnosis
from difftest.triage import evidence
from difftest.triage.identity import signature_of
from tests.support.graphs import Sketch


def as_if_wrong(target):
    """A finding whose case the target gets right, and its evidence."""
    sketch = Sketch()
    sketch.op("add", [sketch.input([[-90, 7]], 0.5), sketch.constant([[3, 4]], 0.5)], 0.5)
    right = target.run(PreparedCase(sketch.case()))
    right.outcome.outputs.update({name: values + 9 for name, values in right.outcome.outputs.items()})
    failure = target.judge(RunResult(right.prepared, right.outcome))
    proof = evidence.gather(target, failure)
    return evidence.describe(target, failure, proof, signature_of(target.target, failure), "a test", True), proof


@pytest.mark.parametrize("name", ["ort", "litert-ref", "openvino", "tflite-micro", "tvm", "ethos-u55", "armnn"])
def test_a_script_is_short_and_tells_right_from_wrong(tester, tmp_path, name):
    target = tester(name)
    source = script(*as_if_wrong(target), as_test=True)
    assert len(source.splitlines()) < 50

    def run(text):
        (tmp_path / "repro.py").write_text(text)
        python = target.target.python if name == "armnn" else sys.executable
        return subprocess.run([python, "repro.py"], cwd=tmp_path, capture_output=True, text=True)

    right = run(source)
    assert right.returncode == 0 and "actual   int8[[-87, 11]]" in right.stdout, right.stderr
    if name == "ort":
        assert run(source.replace("[[-90, 7]]", "[[-80, 7]]")).returncode == 1


@pytest.mark.parametrize(
    ("name", "package", "operator"), [("ort", "onnxruntime", " = Add ("), ("litert-ref", "ai-edge-litert", " = ADD(")]
)
def test_a_ticket_speaks_the_runtimes_words(tester, name, package, operator):
    finding, proof = as_if_wrong(tester(name))
    finding = replace(finding, diagnosis=Diagnosis(vanishes=["without SomePass"]))
    title, body = tickets.issue(finding, proof, tickets.Mark.of("id", "failing", "1", ""), [], ["abc"])
    assert title.startswith(f"{package} {finding.version}: ") and title.endswith("(correct without SomePass)")
    assert operator in body and tickets.further_keys(body) == ["abc"]
