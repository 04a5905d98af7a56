"""Explanations of wrong values. Each stand-in target here has its bug written in plain NumPy, apart from the edits."""

import random

import numpy as np
import pytest

from difftest.adapters.arithmetics import ARITHMETICS
from difftest.explain.edits import edits_of
from difftest.explain.evidence import Evidence
from difftest.explain.fitted_edits import fitted_edits
from difftest.explain.replay import predicts
from difftest.explain.search import study
from difftest.explain.simulate import Edit, simulate, step_of
from difftest.generators import CaseStream, cases
from difftest.ops import evaluate
from difftest.oracle.judge import Judge
from tests.support.graphs import Sketch, single


def runner(target):
    """`target(x, y, stored)` gives the stored result of a case with one input and one output."""

    def run(case):
        (x,), (y,) = (map(case.graph.tensors.get, names) for names in (case.graph.inputs, case.graph.outputs))
        outputs = {y.name: target(x, y, case.inputs[x.name]).astype(y.storage)}
        return Evidence(case, outputs, Judge(case, ARITHMETICS["float32"]).whole(outputs).bounds)

    return run


def explained(case, target):
    run = runner(target)
    assert run(case).fails
    return next(map(str, study(run(case), run).hypotheses), None)


@pytest.mark.parametrize(
    ("target", "text"),
    [
        (lambda x, y, v: y.store(x.real(v)), "abs did nothing"),
        (lambda x, y, v: y.store(np.abs(v * x.scale)), "abs ignored the zero point of its input"),
        (lambda x, y, v: y.store(8 * np.abs(x.real(v))), "abs multiplied its result by 8"),
        (lambda x, y, v: y.clamp(np.floor(np.abs(x.real(v)) / y.scale) + y.zero_point), "abs rounded its result down"),
        (lambda x, y, v: np.rint(y.steps(np.abs(x.real(v)))).astype(int), "abs let its result wrap around"),
    ],
)
def test_a_bug_gets_its_own_explanation(target, text):
    sketch = Sketch()
    sketch.op("abs", [sketch.input([-100, -9, 2, 6], 0.13, 5)], 0.07, -20)
    assert explained(sketch.case(), target).startswith(text)


def test_an_edit_that_fits_the_case_by_chance_is_not_believed():
    """On these inputs alone, the node seems to have been left out."""

    def odd_inputs_pass_through(x, y, values):
        return y.store(np.where(values % 2, x.real(values), np.abs(x.real(values))))

    assert explained(single("abs", [-7, -21, -33], 0.1, 0.1), odd_inputs_pass_through) is None


def test_an_edit_that_fits_only_these_parameters_is_not_believed():
    """With this output scale the error is a factor of 2, on any input. With another it is not."""
    assert (
        explained(single("abs", [-7, 30], 0.1, 0.125), lambda x, y, v: y.store(np.abs(x.real(v)) / (4 * y.scale)))
        is None
    )


def test_every_edit_applies_to_every_case_or_says_that_it_does_not():
    stream, unchanged = CaseStream(cases((1, 2), exotic=0.3, extreme=0.2), 3), Edit("", lambda step: step)
    applied, rng = 0, random.Random(0)
    for case in (stream.case(number).sample(0) for number in range(60)):
        node, exact = case.graph.nodes[-1], evaluate(case)
        for name, values in simulate(case, {node.name: unchanged}, {}).items():
            assert np.allclose(values, exact[name].astype(float), equal_nan=True)
        step = step_of(case.graph, node, node.name, exact, exact)
        edits = [*edits_of(step, is_inner=True), *fitted_edits(step)]
        pairs = [rng.choice(edits).and_also(rng.choice(edits)) for _ in range(30)]
        applied += sum(simulate(case, {node.name: edit}, exact) is not None for edit in edits + pairs)
    assert applied > 2000


def test_a_finding_shows_its_explanation_with_the_values_that_it_predicts(found):
    report = (found["pad"] / "report.md").read_text()
    assert "It behaves as if pad padded with stored 0, not with the zero point." in report
    assert ", predicted 0, got 0" in report


def test_a_gross_error_is_explained_beside_a_slight_one():
    def floors_and_doubles(x, y, values):
        return y.clamp(np.floor(2 * np.abs(x.real(values)) / y.scale) + y.zero_point)

    assert explained(single("abs", [-7, 30, 11], 0.13, 0.17), floors_and_doubles) == "abs multiplied its result by 2"


def test_known_edits_predict_a_failure_alone_or_together_and_no_other():
    def failure(factor, zero_point):
        sketch = Sketch()
        sketch.op("abs", [sketch.input(np.arange(-20, 20), 0.13, 9)], 0.17)
        return runner(lambda x, y, v: y.store(factor * np.abs((v - zero_point) * x.scale)))(sketch.case())

    doubled, uncentred = "multiplied its result by 2", "ignored the zero point of its input"
    assert predicts([doubled], failure(2, 9)) and not predicts([doubled], failure(8, 9))
    assert predicts([doubled, uncentred], failure(2, 0)) and not predicts([doubled], failure(2, 0))
