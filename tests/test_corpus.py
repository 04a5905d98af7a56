"""The regression corpus, from the command and from pytest."""

import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

from difftest.reports.catalogue import catalogue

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


def test_the_catalogue_has_a_row_for_each_cause_that_is_not_fixed(workspace, corpus, found):
    assert workspace.json("corpus", "catalogue")[1]["causes"] == {"wrong result": 2}
    workspace.run("corpus", "add", *found.values(), "--cause", "one | <b>bug</b>")
    assert workspace.json("corpus", "catalogue")[1]["causes"] == {"wrong result": 1}
    (row,) = [line for line in (workspace.path / "reports/catalogue.md").read_text().splitlines() if "bug" in line]
    assert "one `\\|` `<b>bug</b>`" in row and all(f"](../corpus/{entry.name})" in row for entry in corpus.values())
    code, result = workspace.json("check", corpus["pad"], "--out=again")
    assert (code, list(result["targets"])) == (1, ["chip", "npu"]) and workspace.repro(
        result["findings"][0]
    ).returncode == 1
    workspace.chip()
    workspace.run("corpus", "accept")
    assert workspace.json("corpus", "catalogue")[1]["causes"] == {}


def test_a_target_that_is_not_installed_is_left_out_only_on_request(workspace, corpus):
    workspace.define("chip", 'adapter = "tengine"\nlibrary = "nowhere.so"')
    assert workspace.run("corpus", "run").returncode == 3
    code, result = workspace.json("corpus", "run", "--installed")
    assert (code, result["left_out"], list(result["targets"])) == (0, ["chip"], ["npu"])


def test_our_own_catalogue_is_current():
    root = Path(__file__).parents[1]
    assert catalogue(root, Path("reports/catalogue.md")).text == (root / "reports/catalogue.md").read_text()
