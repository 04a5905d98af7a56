"""A known bug that starts to give other values is `changed`, and fails the run."""

import numpy as np
import tomlkit

from difftest.results.status import Kind
from difftest.store.entries import Expectation
from difftest.store.observation import Observation
from difftest.store.wrong_values import WrongOutputs

FUZZ = (
    "fuzz",
    "--targets=acme",
    "--ops=abs",
    "--size=1",
    "--types=int8",
    "--profile=ordinary",
    "--cases=6",
    "--seed=1",
)
RUNTIME = """
import numpy as np, onnx
from onnx.reference import ReferenceEvaluator
from onnx.version_converter import convert_version
__version__ = "1"
class SessionOptions:
    def add_session_config_entry(self, *_): pass
class InferenceSession:
    def __init__(self, model, *_, **__):
        self.evaluator = ReferenceEvaluator(convert_version(onnx.load_from_string(model), 23))
    def run(self, names, inputs):
        results = self.evaluator.run(names, inputs)
        return [np.minimum(y, 127 - {steps}) + {steps} if y.dtype == np.int8 else y for y in results]
"""


def acme_adds(workspace, steps, name="acme"):
    (workspace.path / name).mkdir(exist_ok=True)
    (workspace.path / name / "onnxruntime.py").write_text(RUNTIME.format(steps=steps))
    variables = f'{{ PYTHONPATH = "{workspace.path / name}", PYTHONDONTWRITEBYTECODE = "1" }}'
    workspace.define(name, f'adapter = "onnxruntime"\nenv = {variables}')


def standings(workspace, *options):
    code, result = workspace.json(*FUZZ, "--jobs=1", *options)
    return code, {finding["standing"] for finding in result["findings"]}


def test_a_small_known_error_does_not_hide_a_larger_one(workspace):
    acme_adds(workspace, 8)
    assert standings(workspace) == (1, {"new"})
    workspace.run("corpus", "add", *workspace.path.glob("reports/findings/*"))
    assert standings(workspace) == (0, {"known"})

    acme_adds(workspace, 16)
    acme_adds(workspace, 16, "before")
    assert standings(workspace) == standings(workspace, "--baseline=before") == (1, {"changed"})
    assert [bug["status"] for bug in workspace.json("bugs")[1]["bugs"]] == ["changed"]
    assert workspace.run("merge", "reports", "--out=merged").returncode == 1
    ran = workspace.run("corpus", "run")
    assert ran.returncode == 1 and "changed on acme" in ran.stdout and ", and was " in ran.stdout

    workspace.run("corpus", "accept")
    assert workspace.run("bugs").returncode == 0
    assert standings(workspace) == (0, {"known"})


def test_an_entry_without_values_or_clues_notices_a_much_larger_error(workspace):
    acme_adds(workspace, 4)
    standings(workspace)
    workspace.run("corpus", "add", *workspace.path.glob("reports/findings/*"))
    for path in workspace.path.glob("corpus/*/expected.toml"):
        table = tomlkit.parse(path.read_text())
        del table["clues"], table["bug"], table["expect"][0]["values"]
        path.write_text(tomlkit.dumps(table))
    assert standings(workspace, "--out=again") == (0, {"known"})
    acme_adds(workspace, 64)
    assert standings(workspace, "--out=later") == (1, {"changed"})


def wrong(*values, cpu="A"):
    outputs = {"y": np.array([values], "int8")}
    return WrongOutputs(cpu, outputs, "y", np.flatnonzero(values).tolist(), max(values))


def change(recorded, now):
    return Expectation("t", "mismatch", values=recorded).change_in(Observation(Kind.MISMATCH, "1", wrong=now))


def test_values_that_vary_from_run_to_run_are_not_recorded():
    recorded = [wrong(40, 50, 0).record(rerun=wrong(40, 90, 0))]
    assert not change(recorded, wrong(40, 7, 3))
    assert change(recorded, wrong(80, 50, 0)) == "element 0 of 'y' is 80, and was 40"


def test_only_a_large_error_may_move_by_a_step_and_more_wrong_elements_are_a_change():
    large, small = [wrong(40, 0).record(wrong(40, 0))], [wrong(1, 0).record(wrong(1, 0))]
    assert not change(large, wrong(41, 0))
    assert change(small, wrong(2, 0)) and change(large, wrong(40, 9))


def test_a_processor_is_held_to_its_own_record_and_a_new_one_to_any():
    first = wrong(40).record(wrong(40))
    recorded = [first, wrong(90, cpu="B").record(wrong(90))]
    assert change(recorded, wrong(90, cpu="A")) and not change(recorded, wrong(90, cpu="C"))
    assert change(recorded, wrong(10, cpu="C")).endswith("and was 40 on A")
