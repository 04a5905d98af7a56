"""The real runtimes. Nothing here depends on the CPU's instruction set, or on a bug staying unfixed."""

import os
import signal
from collections import Counter

import numpy as np
import psutil
import pytest

from difftest.adapters.registry import known_targets
from difftest.execution.prepared import PreparedCase
from difftest.execution.tester import PlannedTest
from difftest.generators import CaseStream, cases
from difftest.ops import OPERATORS, evaluate
from tests.support.graphs import Sketch, amplified_tie, single, small_network
from tests.support.x86 import for_any_x86

# Even plain kernels have real bugs in these, which a run of the fuzzer reports.
PLAIN_OPS = sorted(OPERATORS.keys() - {"softmax", "log_softmax", "hard_swish", "exp"})


@pytest.mark.parametrize("name", [name for name, target in known_targets(None).items() if target.runs_by_default])
def test_every_target_runs_a_small_network(tester, name):
    target, case = tester(name), small_network()
    if "int8" in target.target.capabilities.unsupported_dtypes:
        pytest.skip("this network is int8")
    assert target.test(PreparedCase(case), by_layers=True).status == "passed"
    (actual,) = target.run_and_judge(PreparedCase(case)).outcome.outputs.values()
    assert len(np.unique(actual)) > 8
    assert np.abs(actual.astype(int) - evaluate(case)[case.graph.outputs[0]]).max() <= 1
    assert target.target.installed_version() in (target.version, "unknown") and target.version[0].isdigit()


@pytest.mark.parametrize(("name", "portable"), [("npu", 1), ("ort-noopt", 0.5), ("litert-ref", 1)])
def test_plain_kernels_raise_no_alarm(tester, name, portable):
    target, stream = tester(name), CaseStream(cases((1, 6), PLAIN_OPS, portable), 5)
    drawn = map(stream.case, range(400))
    if name == "ort-noopt":  # its QLinear kernels saturate without VNNI
        drawn = map(for_any_x86, drawn)
    counts = Counter(target.test(PreparedCase(case), by_layers=True).status for case in drawn)
    assert counts["failed"] == 0 and counts["undecided"] < 8 and counts["passed"] > 360


@pytest.mark.parametrize("name", ["ort-noopt", "litert-ref"])
def test_sixteen_bits_raise_no_alarm(tester, name):
    target, stream = tester(name), CaseStream(cases((1, 1), portable=1, dtypes=["int16"]), 5)
    counts = Counter(target.test(PreparedCase(stream.case(n)), by_layers=False).status for n in range(600))
    assert counts["failed"] == 0 and counts["passed"] > 520


def test_loose_bounds_call_for_the_layer_check(tester, monkeypatch):
    target, exposed = tester("litert-ref"), []  # which breaks the tie another way than exact rounding does
    run = target.supervisor.run
    monkeypatch.setattr(target.supervisor, "run", lambda *a: exposed.append(a[0][0].case.graph.outputs) or run(*a))
    assert target.test(PreparedCase(amplified_tie()), by_layers=False).status == "passed"
    assert exposed == [("t2",), ("t1", "t2")]


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGABRT])
def test_a_worker_that_dies_is_a_crash_and_is_replaced(tester, number):
    target, prepared = tester("litert-ref"), PreparedCase(small_network())
    before = set(psutil.Process().children())
    target.supervisor.start()
    (worker,) = set(psutil.Process().children()) - before
    assert target.test(prepared, by_layers=False).status == "passed"
    os.kill(worker.children()[0].pid, number)
    outcome = target.run_and_judge(prepared).outcome
    assert (outcome.status, outcome.message) == ("crash", f"killed by {number.name}")
    assert target.test(prepared, by_layers=False).status == "passed"


def test_tensors_larger_than_a_pipe_get_through(tester):
    sketch = Sketch()
    sketch.op("relu", [sketch.input(np.arange(1 << 20) % 200 - 100, 1.0)], 1.0)
    assert tester("litert-builtin").test(PreparedCase(sketch.case()), by_layers=False).status == "passed"


def test_refusing_a_value_outside_the_domain_is_no_finding(tester):
    assert tester("litert-ref").test(PreparedCase(single("rsqrt", [-1], 2.0, 0.1)), False).status == "unsupported"


def test_cases_that_run_ahead_together_keep_their_own_results_and_logs(workspace, tester):
    workspace.board(
        "if b'Sigmoid' in model: print('no tile fits'); sys.exit(11)\n"
        "if b'Tanh' in model: os.kill(os.getppid(), 11); sys.exit()\n"
        "open('runs', 'a').write('.')",
        "canary = false",
    )
    ops = ["relu", "logistic", "abs", "tanh", "tanh", "logistic", "relu"]
    target, prepared_cases = tester("board"), [PreparedCase(single(op, [-3, 5], 0.1, 0.1)) for op in ops]
    target.run_ahead([PlannedTest(prepared) for prepared in prepared_cases])
    assert (workspace.path / "runs").read_text() == "..."
    for op, prepared in zip(ops, prepared_cases):
        found = target.test(prepared, by_layers=False)
        kind = {"logistic": "compile-error", "tanh": "crash"}.get(op)
        assert found.failure.kind == kind if kind else found.status == "passed"
        assert not kind or ("no tile fits" in found.failure.outcome.log) == (op == "logistic")
    assert (workspace.path / "runs").read_text() == "..."


def test_the_bias_that_the_exporter_adds_is_held_to_the_same_rule_as_any(tester):
    """LiteRT would refuse its scale, which float32 rounds by more than it allows."""
    sketch = Sketch()
    x, weights = sketch.input([[[[0]]]], 2000.1, 0, "uint8"), sketch.constant([[[[0]]]], 3.3e-4, 0, "uint8")
    sketch.op("conv_2d", [x, weights], 1.2e-7, 0, "uint8")
    assert tester("litert-ref").test(PreparedCase(sketch.case()), False).status == "unsupported"
