"""A failure that does not repeat is a finding with a rate. An alarm that proves nothing is none."""

import json
from dataclasses import replace

import numpy as np
import pytest

from difftest.execution.history import History, Preceding
from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.fuzzing.jobs.one_case import process_case
from difftest.graph import Case, Graph
from difftest.runs.stats import RunStats
from difftest.store import findings
from difftest.store.finding import MOST_PRECEDING, RANKS, Rate
from difftest.store.findings import FindingStore
from difftest.triage import filer
from difftest.triage.filer import Filer
from difftest.triage.intermittent import replay
from difftest.triage.modes import MinimizeNew
from difftest.triage.pipeline import Triage
from difftest.triage.registry import FindingRegistry
from tests.support.graphs import single
from tests.support.workspace import chip

FUZZ = ("fuzz", "--targets=board", "--profile=ordinary", "--types=int8", "--size=1", "--seed=1", "--jobs=1")
PATCHED_RUNTIME = """
import os
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
Session, seen = onnxruntime.InferenceSession, []

class Patched(Session):
    def __init__(self, model, *arguments, **options):
        super().__init__(model, *arguments, **options)
        self.model = model
        seen.append(model)

    def run(self, outputs, inputs):
        results = Session.run(self, outputs, inputs)
        {}
        return results

onnxruntime.InferenceSession = Patched
"""


def runtime(workspace, behaviour):
    """Define `board` as ONNX Runtime itself, with a line of Python that sees its `results` and all models `seen`."""
    (workspace.path / "patch").mkdir(exist_ok=True)
    (workspace.path / "patch/sitecustomize.py").write_text(PATCHED_RUNTIME.format(behaviour))
    env = f'env = {{ PYTHONPATH = "{workspace.path}/patch" }}'
    workspace.define("board", f'adapter = "onnxruntime"\noptimize = false\n{env}')


def triage_in(workspace, private=False, seconds=5.0):
    registry = FindingRegistry(FindingStore(workspace.path / "reports"))
    return Triage(Filer(registry, RunStats.empty(["board"]), private), TesterPool(), MinimizeNew(seconds))


def lone(op):
    return PreparedCase(single(op, [-3, 5], 0.1, 0.1))


def two_relus():
    case = single("relu", [5], 0.125, 0.25)
    graph, (y,) = case.graph, case.graph.outputs
    nodes = (*graph.nodes, replace(graph.nodes[0], inputs=(y,), outputs=("z",)))
    tensors = {**graph.tensors, "z": replace(graph.tensors[y], name="z")}
    return PreparedCase(Case(Graph(tensors, nodes, graph.inputs, ("z",), graph.spelling), case.inputs))


def test_a_board_that_fails_at_random_gives_one_finding_with_its_rate(workspace, tester):
    chip(workspace, fate={"chance": 0.05})
    code, result = workspace.json(*FUZZ, "--ops=relu,abs,add", "--cases=60")
    (finding,), counts = result["findings"], result["targets"]["board"]
    stored = findings.load(workspace.path / finding["path"])
    assert (code, RANKS[stored.finding.rank], counts["unconfirmed"]) == (1, "intermittent", 0)
    assert finding["hits"] == counts["failed"] > 3
    assert 0.02 < finding["rate"]["failures"] / finding["rate"]["runs"] < 0.4
    assert not (workspace.path / finding["path"] / "before").exists()
    assert workspace.repro(finding).returncode == 1
    assert replay(tester("board"), PreparedCase(stored.case, stored.models), stored.finding).kind == "mismatch"
    chip(workspace)
    assert replay(tester("board"), PreparedCase(stored.case, stored.models), stored.finding).kind is None


def test_a_board_that_fails_after_a_certain_case_keeps_just_that_case(workspace):
    chip(workspace, fate={"after": "abs"})
    code, result = workspace.json(*FUZZ, "--ops=relu,abs", "--cases=20")
    (finding,) = result["findings"]
    folder = workspace.path / finding["path"]
    (before,) = folder.glob("before/*/case.json")
    assert (code, finding["ops"], [node["op"] for node in json.loads(before.read_text())["nodes"]]) == (
        1,
        ["relu"],
        ["abs"],
    )
    assert finding["rate"]["failures"] == finding["rate"]["runs"] > 1
    assert "after the case in `before/`" in (folder / "report.md").read_text()
    assert workspace.repro(finding).returncode == 1
    code, again = workspace.json("check", folder)
    assert (code, [each["id"] for each in again["findings"]]) == (1, [finding["id"]])
    assert workspace.run("export", folder, "--as=pytest", "--out=exported").returncode == 0
    assert workspace.run("exported", module="pytest").returncode == 1
    assert workspace.run("file", "--command=sh -c 'cat > ticket.json'", "--submit").returncode == 0
    assert "before/01" in json.loads((workspace.path / "ticket.json").read_text())["body"]
    chip(workspace)
    assert workspace.run("check", folder).returncode == 0
    assert workspace.repro(finding).returncode == 0


def test_a_steady_bug_on_a_flaky_board_is_still_reduced(workspace):
    chip(workspace, faults=["pad-with-zero"], fate={"chance": 0.03})
    _, result = workspace.json(*FUZZ, "--ops=pad,relu", "--cases=150")
    steady, intermittent = result["findings"]
    assert (steady["ops"], steady["reduced"], steady["rate"]) == (["pad"], True, None) and intermittent["rate"]


@pytest.mark.parametrize(
    ("action", "kind"),
    [("results[0] ^= 64", "mismatch"), ("os.abort()", "crash"), ("raise OSError('stale arena')", "run-error")],
)
def test_a_runtime_that_an_earlier_case_has_damaged(workspace, tester, action, kind):
    runtime(workspace, f"if b'Sigmoid' in b''.join(seen[:-6]): {action}")
    board, triage = tester("board"), triage_in(workspace, private=True)
    for op in ("abs", "tanh", "abs", "logistic", *["abs"] * 5, "relu"):
        process_case(board, lone(op), triage, "a test", by_layers=False)
    (finding,) = triage.stats.findings
    kept = sorted(workspace.path.glob("reports/findings/*/before/*/model.onnx"))
    assert (finding.kind, finding.rate, finding.private, triage.stats.harness_errors) == (kind, Rate(10, 10), True, {})
    assert [b"Sigmoid" in path.read_bytes() for path in kept] == [True, *[False] * 5]
    assert workspace.repro({"path": finding.path}).returncode == 1


def test_a_failure_that_never_comes_back_keeps_all_the_cases_before_it(workspace, tester):
    runtime(
        workspace,
        f"if len(seen) == 4 and not os.path.exists('{workspace.path}/once'): "
        f"os.mkdir('{workspace.path}/once'); os.abort()",
    )
    board, triage = tester("board"), triage_in(workspace)
    for op in ("abs", "tanh", "logistic", "relu"):
        process_case(board, lone(op), triage, "a test", by_layers=False)
    (finding,) = triage.stats.findings
    assert (finding.kind, finding.rate.failures) == ("crash", 1) and finding.rate.runs > 10
    assert len(list(workspace.path.glob("reports/findings/*/before/*"))) == 3


@pytest.mark.parametrize(("condition", "found"), [("True", 0), ("len(seen) == 2", 1)])
def test_an_alarm_that_needs_exposed_values_is_intermittent_only_if_it_is(workspace, tester, condition, found):
    """The first relu meets a tie, and the second reads it rounded the other way. As a whole that is legal."""
    runtime(workspace, f"if len(results) > 1 and {condition}: results[1] = 5 - results[0]")
    board, triage = tester("board"), triage_in(workspace)
    case_result, _ = process_case(board, two_relus(), triage, "a test", by_layers=True)
    counts = triage.stats.targets["board"].counts
    assert case_result.failure.layered and [bool(finding.rate) for finding in triage.stats.findings] == [True] * found
    assert counts["unconfirmed"] == counts["undecided"] == 1 - found


def test_an_alarm_whose_rerun_finds_the_device_down_is_not_intermittent(workspace, tester):
    workspace.board("if os.path.exists('down'): sys.exit(12)\nos.mkdir('down'); os.abort()", "canary = false")
    board, triage = tester("board"), triage_in(workspace)
    process_case(board, lone("relu"), triage, "a test", by_layers=False)
    assert (triage.stats.findings, triage.stats.targets["board"].counts["unconfirmed"]) == ([], 1)


def test_a_worker_that_is_killed_from_outside_is_no_finding(workspace, tester):
    runtime(workspace, "if len(seen) == 2 and b'Abs' in seen[0]: os.kill(os.getpid(), 9)")
    board, triage = tester("board"), triage_in(workspace)
    for op in ("abs", "relu"):
        process_case(board, lone(op), triage, "a test", by_layers=False)
    assert (triage.stats.findings, triage.stats.targets["board"].counts["unconfirmed"]) == ([], 1)


def test_a_users_canary_among_the_preceding_cases_makes_the_finding_private(workspace, tester):
    (workspace.path / "mine.onnx").write_bytes(lone("abs").model("onnx"))
    fails_once = "if b'Relu' in model and not os.path.exists('once'): os.mkdir('once'); os.abort()"
    workspace.board(fails_once, 'canary = "mine.onnx"')
    board, triage = tester("board"), triage_in(workspace, seconds=0.1)
    process_case(board, lone("relu"), triage, "a test", by_layers=False)
    (finding,), (kept,) = triage.stats.findings, workspace.path.glob("reports/findings/*/before/*/model.onnx")
    assert finding.private and kept.read_bytes() == (workspace.path / "mine.onnx").read_bytes()


def test_a_failure_whose_filing_raises_is_filed_when_it_is_next_met(workspace, tester, monkeypatch):
    runtime(workspace, "if b'Sigmoid' in self.model: os.abort()")
    board, triage = tester("board"), triage_in(workspace)
    with monkeypatch.context() as patch:
        patch.setattr(filer, "render", lambda *_: 1 / 0)
        process_case(board, lone("logistic"), triage, "a test", by_layers=False)
    assert (triage.stats.harness_errors.total(), triage.stats.findings) == (1, [])
    process_case(board, lone("logistic"), triage, "a test", by_layers=False)
    assert [(finding.kind, finding.hits) for finding in triage.stats.findings] == [("crash", 1)]


def test_the_history_is_bounded_by_count_and_by_size():
    history, case = History(), lone("relu").case
    for number in range(100):
        before = history.add(Preceding("onnx", bytes([number]), case))
    assert [each.model[0] for each in before] == list(range(99 - MOST_PRECEDING, 99))
    for _ in range(3):
        before = history.add(Preceding("onnx", bytes(5 << 20), case))
    assert len(before) == 1


@pytest.mark.parametrize("rate", [Rate(1, 1), Rate(1, 2), Rate(8, 150), Rate(1, 100)])
def test_the_replays_suffice_for_the_rate(rate):
    assert np.power(1 - rate.failures / rate.runs, rate.replays(preceding=0)) < 1e-3


def test_check_files_a_failure_that_comes_once(workspace):
    (workspace.path / "model.onnx").write_bytes(lone("abs").model("onnx"))
    runtime(workspace, f"if not os.path.exists('{workspace.path}/once'): os.mkdir('{workspace.path}/once'); os.abort()")
    code, result = workspace.json("check", "model.onnx", "--targets=board")
    assert (code, [(f["kind"], f["rate"]["failures"], f["private"]) for f in result["findings"]]) == (
        1,
        [("crash", 1, True)],
    )
