"""The regression corpus, from the command and from pytest."""

import tomllib
from xml.etree import ElementTree

import pytest
from onnx import TensorProto, helper

from difftest.commands.corpus.replay import state_of
from difftest.models.opening import open_model
from difftest.results.status import Status
from difftest.store import entries
from difftest.store.entries import Expectation, Expected
from difftest.store.observation import Observation

FUZZ = ("fuzz", "--targets=chip", "--ops=pad,arg_max", "--types=int8", "--profile=ordinary", "--cases=60", "--seed=2")


@pytest.fixture
def corpus(workspace, found):
    assert workspace.run("corpus", "add", *found.values(), "--targets", "npu", "--ticket", "T-1").returncode == 0
    return {op: workspace.path / "corpus" / folder.name for op, folder in found.items()}


def states(workspace, *words):
    code, result = workspace.json("corpus", "run", *words)
    return code, {row["entry"].split("-")[2]: row["state"] for row in result["results"] if row["target"] == "chip"}


def test_an_entry_is_two_text_files(corpus):
    assert {file.name for file in corpus["pad"].iterdir()} == {"case.json", "expected.toml"}
    expected = tomllib.loads((corpus["pad"] / "expected.toml").read_text())
    assert expected["ticket"] == "T-1"
    assert [(row["target"], row["result"]) for row in expected["expect"]] == [("chip", "mismatch"), ("npu", "pass")]


def test_a_bug_is_known_then_fixed_then_back(workspace, corpus):
    assert states(workspace) == (0, {"pad": "known", "arg_max": "known"})
    workspace.chip("arg-max-takes-last")
    assert states(workspace) == (0, {"pad": "fixed", "arg_max": "known"})
    assert states(workspace, "--strict")[0] == 1
    path = corpus["pad"] / "expected.toml"
    path.write_text("# Ours.\n" + path.read_text())
    assert workspace.json("corpus", "accept")[1]["accepted"] == 1 and path.read_text().startswith("# Ours.\n")
    assert states(workspace) == (0, {"pad": "passing", "arg_max": "known"})
    workspace.chip("arg-max-takes-last", "pad-with-zero")
    assert states(workspace) == (1, {"pad": "regressed", "arg_max": "known"})
    assert workspace.run(*FUZZ).returncode == 1


@pytest.mark.parametrize("behaviour", ["sys.exit(11)", "sys.exit(10)"])
def test_a_known_case_hides_no_other_result(workspace, corpus, behaviour):
    workspace.board(behaviour, "canary = false", name="chip")
    assert states(workspace) == (1, {"pad": "regressed", "arg_max": "regressed"})


def test_a_device_that_is_down_is_no_regression(workspace, corpus):
    workspace.board("sys.exit(12)", name="chip")
    assert states(workspace) == (3, {})


def test_fuzz_exits_1_only_for_what_the_corpus_lacks(workspace, found):
    workspace.run("corpus", "add", found["pad"])
    code, result = workspace.json(*FUZZ)
    assert (code, [(*f["ops"], f["standing"]) for f in result["findings"]]) == (
        1,
        [("arg_max", "new"), ("pad", "known")],
    )
    workspace.run("corpus", "add", found["arg_max"])
    assert workspace.run(*FUZZ).returncode == 0


def test_a_row_can_be_for_some_versions(workspace, corpus):
    path = corpus["pad"] / "expected.toml"
    text = path.read_text() + '\n[[expect]]\ntarget = "chip"\nresult = "pass"\nversions = "{}"\n'
    for versions, state in ((">=99", "known"), ("<99", "regressed")):
        path.write_bytes(b"\xef\xbb\xbf" + text.format(versions).replace("\n", "\r\n").encode())
        assert states(workspace)[1]["pad"] == state
    workspace.run("corpus", "accept")
    assert states(workspace)[1]["pad"] == "known" and '"<99"' in path.read_text()


@pytest.mark.parametrize(("file", "text"), [("case.json", "{"), ("expected.toml", "reslt = 1"), ("expected.toml", "")])
def test_a_damaged_entry_is_named_and_the_rest_run(workspace, corpus, file, text):
    (corpus["pad"] / file).write_text(text)
    code, result = workspace.json("corpus", "run")
    assert code == 2 and len(result["results"]) == 2 and f"{corpus['pad'].name}/{file}" in result["damaged"][0]


def test_pytest_runs_each_entry_on_each_target(workspace, corpus):
    (corpus["arg_max"] / "expected.toml").unlink()
    workspace.run("corpus", "-n2", "--junitxml=junit.xml", module="pytest")
    tests = ElementTree.parse(workspace.path / "junit.xml").iter("testcase")
    outcomes = {test.get("name"): [child.tag for child in test if child.tag != "properties"] for test in tests}
    assert outcomes == {"chip": ["skipped"], "npu": [], "readable": ["failure"]}
    workspace.chip()
    codes = [workspace.run(corpus["pad"], *more, module="pytest").returncode for more in ([], ["--difftest-strict"])]
    assert codes == [0, 1]


def test_init_overwrites_nothing_and_its_example_runs(workspace):
    workspace.run("init")
    assert workspace.run("fuzz", "--targets=npu", "--profile=example", "--cases=5").returncode == 0
    (workspace.path / "generators/example.toml").write_text("size = 2")
    assert workspace.run("init").returncode == 0
    assert (workspace.path / "generators/example.toml").read_text() == "size = 2"


def test_a_target_that_is_not_installed_is_left_out_only_on_request(workspace, corpus):
    workspace.define("chip", 'adapter = "tengine"\nlibrary = "nowhere.so"')
    assert workspace.run("corpus", "run").returncode == 3
    code, result = workspace.json("corpus", "run", "--installed")
    assert (code, result["left_out"], list(result["targets"])) == (0, ["chip"], ["npu"])


@pytest.mark.parametrize(
    ("expected", "observed", "state"),
    [
        ("crash", Observation("accepted-invalid", "2"), "fixed"),
        ("timeout", Observation("accepted-invalid", "2"), "fixed"),
        ("pass", Observation("accepted-invalid", "2"), "regressed"),
        ("accepted-invalid", Observation("crash", "2"), "regressed"),
        ("crash", Observation("undecided", "2", unknown_ops=("LSTM",)), "fixed"),
        ("mismatch", Observation("undecided", "2", unknown_ops=("LSTM",)), "skipped"),
        ("crash", Observation("unsupported", "2"), "regressed"),
    ],
)
def test_a_case_that_stops_crashing_has_not_regressed(expected, observed, state):
    assert state_of(Expected(), Expectation("ort", expected), observed) == state


def test_what_gets_no_verdict_is_red_until_it_is_recorded(workspace, corpus):
    workspace.board("sys.exit(10)", "canary = false")
    result = workspace.run("corpus", "run", "--targets=npu,board")
    assert result.returncode == 3 and "board was named, but judged nothing" in result.stdout
    assert workspace.run("corpus", "--difftest-targets=board", module="pytest").returncode == 1
    workspace.run("corpus", "accept", "--targets=board")
    assert [workspace.run("corpus", "run", *more).returncode for more in ([], ["--targets=npu,board"])] == [0, 3]


def test_a_case_with_an_unknown_operator_is_never_a_pass(workspace, corpus):
    x, y = (helper.make_tensor_value_info(name, TensorProto.INT8, [4]) for name in "xy")
    graph = helper.make_graph([helper.make_node("BitwiseNot", ["x"], ["y"])], "not", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10).SerializeToString()
    (workspace.path / "m.onnx").write_bytes(model)
    case = open_model(workspace.path / "m.onnx", None, {}, 0).case(0)
    entries.create(
        workspace.path / "corpus/unknown", None, case, {"onnx": model}, {"ort": Observation(Status.PASSED, "1")}
    )
    result = workspace.run("corpus", "run")
    assert result.returncode == 3 and "cannot judge BitwiseNot" in result.stdout
    workspace.run("corpus", "accept")
    result = workspace.run("corpus", "run")
    assert result.returncode == 0 and "corpus/unknown" in result.stdout


def test_add_starts_a_command_in_the_workspace(workspace, found):
    workspace.board()
    assert "pass on board" in workspace.run("corpus", "add", found["arg_max"], "--targets=board").stdout


def test_an_entry_can_be_exported(workspace, corpus):
    code, result = workspace.json("export", corpus["pad"], "--as=finding", "--out=again")
    assert (code, result["fails"], result["private"]) == (0, True, True)
    assert workspace.repro({"path": "again"}).returncode == 1
    assert not workspace.json("export", corpus["pad"], "--as=c", "--target=npu")[1]["fails"]


def test_a_clean_night_is_green_in_a_new_workspace(workspace):
    assert workspace.run("corpus", "run").returncode == 2
    workspace.run("init")
    assert sorted(path.name for path in workspace.path.glob(".github/workflows/*")) == [
        "difftest-corpus.yml",
        "difftest-nightly.yml",
    ]
    for words in (
        "fuzz --targets=npu --profile=example --cases=5 --shard=1/1 --out=shard",
        "merge shard --out=nightly",
        "report nightly",
        "file --out=nightly --command=false --submit",
        "corpus run",
    ):
        assert workspace.run(*words.split()).returncode == 0, words


def test_the_suffix_of_a_definition_may_be_in_capitals(workspace):
    for name, text in (("adapters/chip.TOML", 'adapter = "npu"'), ("generators/tiny.Toml", "size = 1")):
        (workspace.path / name).parent.mkdir()
        (workspace.path / name).write_text(text)
    code, result = workspace.json("fuzz", "--targets=chip", "--profile=tiny", "--ops=relu", "--cases=3", "--seed=1")
    assert (code, result["mean_ops"]) == (0, 1)


def test_a_failure_that_does_not_come_again_is_named(workspace, found):
    workspace.board("if os.path.exists('once'): os.rmdir('once'); os.abort()", "canary = false")
    workspace.run("corpus", "add", found["arg_max"], "--targets=board")
    (workspace.path / "once").mkdir()
    result = workspace.run("corpus", "run", "--targets=board")
    assert result.returncode == 0 and "failed once on board" in result.stdout
