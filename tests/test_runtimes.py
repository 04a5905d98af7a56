"""The real runtimes. Nothing here depends on the CPU's instruction set, or on a bug staying unfixed."""

import os
import signal
from collections import Counter

import numpy as np
import psutil
import pytest
from graphs import Sketch, single, small_network
from test_oracle import amplified_tie
from x86 import for_any_x86

from difftest.adapters.registry import known_targets
from difftest.campaign.subject import Subject
from difftest.generators import CaseStream, cases
from difftest.ops import OPERATORS, evaluate

# Even plain kernels have real bugs in these, which a run of the fuzzer reports.
PLAIN_OPS = sorted(OPERATORS.keys() - {"softmax", "log_softmax", "hard_swish", "exp"})


@pytest.mark.parametrize("name", [name for name, target in known_targets(None).items() if target.runs_by_default])
def test_every_target_runs_a_small_network(bench, name):
    target, case = bench(name), small_network()
    if "int8" in target.target.definition.lacks:
        pytest.skip("this network is int8")
    assert target.examine(Subject(case), by_layers=True).status == "passed"
    (actual,) = target.attempt(Subject(case)).outcome.outputs.values()
    assert len(np.unique(actual)) > 8
    assert np.abs(actual.astype(int) - evaluate(case)[case.graph.outputs[0]]).max() <= 1
    assert (
        target.target.installed_version() in (target.supervisor.version, "unknown")
        and target.supervisor.version[0].isdigit()
    )


@pytest.mark.parametrize(("name", "portable"), [("npu", 1), ("ort-noopt", 0.5), ("litert-ref", 1)])
def test_plain_kernels_raise_no_alarm(bench, name, portable):
    target, stream = bench(name), CaseStream(cases((1, 6), PLAIN_OPS, portable), 5)
    drawn = map(stream.case, range(400))
    if name == "ort-noopt":  # its QLinear kernels saturate without VNNI
        drawn = map(for_any_x86, drawn)
    counts = Counter(target.examine(Subject(case), by_layers=True).status for case in drawn)
    assert counts["failed"] == 0 and counts["undecided"] < 8 and counts["passed"] > 360


@pytest.mark.parametrize("name", ["ort-noopt", "litert-ref"])
def test_sixteen_bits_raise_no_alarm(bench, name):
    target, stream = bench(name), CaseStream(cases((1, 1), portable=1, dtypes=["int16"]), 5)
    counts = Counter(target.examine(Subject(stream.case(n)), by_layers=False).status for n in range(600))
    assert counts["failed"] == 0 and counts["passed"] > 520


def test_loose_bounds_call_for_the_layer_check(bench, monkeypatch):
    target, exposed = bench("litert-ref"), []  # which breaks the tie another way than exact rounding does
    run = target.supervisor.run
    monkeypatch.setattr(target.supervisor, "run", lambda *a: exposed.append(a[0][0].case.graph.outputs) or run(*a))
    assert target.examine(Subject(amplified_tie()), by_layers=False).status == "passed"
    assert exposed == [("t2",), ("t1", "t2")]


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGABRT])
def test_a_worker_that_dies_is_a_crash_and_is_replaced(bench, number):
    target, subject = bench("litert-ref"), Subject(small_network())
    before = set(psutil.Process().children())
    target.supervisor.start()
    (worker,) = set(psutil.Process().children()) - before
    assert target.examine(subject, by_layers=False).status == "passed"
    os.kill(worker.children()[0].pid, number)
    outcome = target.attempt(subject).outcome
    assert (outcome.status, outcome.message) == ("crash", f"killed by {number.name}")
    assert target.examine(subject, by_layers=False).status == "passed"


def test_tensors_larger_than_a_pipe_get_through(bench):
    sketch = Sketch()
    sketch.op("relu", [sketch.input(np.arange(1 << 20) % 200 - 100, 1.0)], 1.0)
    assert bench("litert-builtin").examine(Subject(sketch.case()), by_layers=False).status == "passed"


def test_refusing_a_value_outside_the_domain_is_no_finding(bench):
    assert bench("litert-ref").examine(Subject(single("rsqrt", [-1], 2.0, 0.1)), False).status == "unsupported"


def test_cases_that_run_ahead_together_keep_their_own_results_and_logs(workspace, bench):
    workspace.board(
        "if b'Sigmoid' in model: print('no tile fits'); sys.exit(11)\n"
        "if b'Tanh' in model: os.kill(os.getppid(), 11); sys.exit()\n"
        "open('runs', 'a').write('.')"
    )
    ops = ["relu", "logistic", "abs", "tanh", "tanh", "logistic", "relu"]
    target, subjects = bench("board"), [Subject(single(op, [-3, 5], 0.1, 0.1)) for op in ops]
    target.run_ahead([(subject, False, False) for subject in subjects])
    assert (workspace.path / "runs").read_text() == "..."
    for op, subject in zip(ops, subjects):
        found = target.examine(subject, by_layers=False)
        kind = {"logistic": "compile-error", "tanh": "crash"}.get(op)
        assert found.alarm.kind == kind if kind else found.status == "passed"
        assert not kind or ("no tile fits" in found.alarm.outcome.log) == (op == "logistic")
    assert (workspace.path / "runs").read_text() == "..."


def test_the_bias_that_the_exporter_adds_is_held_to_the_same_rule_as_any(bench):
    """LiteRT would refuse its scale, which float32 rounds by more than it allows."""
    sketch = Sketch()
    x, weights = sketch.input([[[[0]]]], 2000.1, 0, "uint8"), sketch.constant([[[[0]]]], 3.3e-4, 0, "uint8")
    sketch.op("conv_2d", [x, weights], 1.2e-7, 0, "uint8")
    assert bench("litert-ref").examine(Subject(sketch.case()), False).status == "unsupported"
